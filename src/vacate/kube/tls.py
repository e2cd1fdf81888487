"""Builds TLS contexts that verify what kubectl verifies."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vacate.errors import ConfigError
from vacate.files import read_bytes
from vacate.kube.kubeconfig import ClusterEntry, decode_data


class _Context(ssl.SSLContext):
    """Carries `tls-server-name` itself, because the SOCKS connector drops a name given with the request."""

    server_name = ""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def tls_context(cluster: ClusterEntry, identity: bytes) -> ssl.SSLContext:
    """`identity` is a client certificate and its key in PEM, or empty."""
    # Not create_default_context: from Python 3.13 it turns on strict X.509, which older cluster CAs fail.
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = cluster.tls_server_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, any listed certificate is an anchor
    context.hostname_checks_common_name = False
    if cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif (authority := authority_pem(cluster)) is not None:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            where = cluster.certificate_authority or "certificate-authority-data"
            raise ConfigError(f"{where} holds no PEM certificate: fetch the cluster's CA again") from None
    else:
        context.load_default_certs()
    if identity:
        try:
            with _as_file(identity) as path:
                context.load_cert_chain(path, password=lambda: b"")  # never prompt
        except ssl.SSLError:
            raise ConfigError(
                "the client certificate and key cannot be used: they must be a matching pair, "
                "in PEM, with the key not encrypted"
            ) from None
    return context


def authority_pem(cluster: ClusterEntry) -> bytes | None:
    if cluster.certificate_authority:
        return read_bytes(cluster.certificate_authority, "certificate authority")
    return decode_data(cluster.certificate_authority_data, "certificate-authority-data") or None


@contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """`ssl` reads keys only from files. On Linux this one is in memory; elsewhere it is private and brief."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("identity"), "wb", buffering=0) as memory:
            memory.write(secret)
            yield f"/proc/self/fd/{memory.fileno()}"
        return
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "identity.pem")
        with open(path, "wb") as file:
            file.write(secret)
        yield path
