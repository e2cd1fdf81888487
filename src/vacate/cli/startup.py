"""Imports a command quickly. Start-up is most of a `cordon`, and a good part of an easy drain."""

import gc
import os
from importlib import import_module
from types import ModuleType

# These call other servers. The rest talk to the API server alone, and always with a TLS context of their own.
_SYSTEM_TRUST = ("controller", "demo")
_BUNDLE = "SSL_CERT_FILE"


def import_command(module: str) -> ModuleType:
    bundle = os.environ.get(_BUNDLE)
    if module not in _SYSTEM_TRUST:
        # aiohttp parses the system's whole CA bundle as it is imported, for a default context.
        os.environ[_BUNDLE] = os.devnull
    gc.disable()  # imports make many objects and no garbage
    try:
        return import_module(f"vacate.cli.{module}")
    finally:
        gc.freeze()  # nor need later collections, or the one at exit, walk them
        gc.enable()
        if bundle is None:
            os.environ.pop(_BUNDLE, None)
        else:
            os.environ[_BUNDLE] = bundle
