"""Builds TLS contexts that verify what kubectl verifies."""

import os
import re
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


def trusting(authority: bytes | None, source: str) -> _Context:
    """Trusts these PEM certificates, or with None the system's. `source` is where they come from, for an error."""
    # Not create_default_context: from Python 3.13 it turns on strict X.509, which older CAs fail.
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, any listed certificate is an anchor
    if authority is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"{source} holds no PEM certificate: fetch the CA again") from None
    return context


def tls_context(cluster: ClusterEntry, identity: bytes) -> ssl.SSLContext:
    """`identity` is a client certificate and its key in PEM, or empty."""
    context = trusting(authority_pem(cluster), cluster.certificate_authority or "certificate-authority-data")
    context.server_name = cluster.tls_server_name
    context.hostname_checks_common_name = False
    if cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        try:
            with _as_file(identity) as path:
                context.load_cert_chain(path, password=lambda: b"")  # never prompt
        except ssl.SSLError as error:
            raise ConfigError(f"the client certificate and key cannot be used: {_cause(error, identity)}") from None
    return context


def _cause(error: ssl.SSLError, identity: bytes) -> str:
    reason = error.reason or ""
    label = re.search(rb"-----BEGIN ([A-Z ]*PRIVATE KEY)-----", identity)
    if "KEY_TOO_SMALL" in reason:
        return "the key is too short for OpenSSL. Issue a certificate with an RSA key of 2048 bits or more"
    if "MD_TOO_WEAK" in reason:
        return "the certificate is signed with a hash that OpenSSL refuses, such as SHA-1. Issue it again with SHA-256"
    if "MISMATCH" in reason or reason == "NO_CERTIFICATE_ASSIGNED":
        return "they are not a matching pair. Check client-certificate and client-key"
    if b"-----BEGIN CERTIFICATE-----" not in identity or not label:
        return "both must be in PEM"
    if b"ENCRYPTED" in identity:
        return "the key is encrypted. Decrypt it with `openssl pkey`"
    return (
        f"one of them is damaged, or the key is not of the kind that its label ({label[1].decode()}) says. "
        "Go ignores the label and OpenSSL does not: correct its BEGIN and END lines"
    )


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
