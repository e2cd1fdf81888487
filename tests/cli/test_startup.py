import os
import ssl
import subprocess
import sys

import pytest

PROBE = """
import gc, os, ssl, sys
from vacate.cli.startup import import_command
import_command(sys.argv[1])
from aiohttp.connector import _SSL_CONTEXT_VERIFIED as default
print(default.cert_store_stats()["x509"], default.verify_mode.value, os.environ["SSL_CERT_FILE"], gc.isenabled())
"""


@pytest.mark.parametrize(("module", "loaded"), [("cordon", 0), ("status", 0), ("controller", 1)])
def test_only_commands_with_their_own_trust_skip_the_systems_and_the_environment_is_restored(sandbox, module, loaded):
    bundle = str(sandbox.authority.certificate)
    env = os.environ | {"SSL_CERT_FILE": bundle}

    out = subprocess.run([sys.executable, "-c", PROBE, module], env=env, capture_output=True, text=True, check=True)

    assert out.stdout.split() == [str(loaded), str(ssl.CERT_REQUIRED.value), bundle, "True"]
