"""Turns a kubeconfig user into request headers and a TLS identity, and keeps them fresh."""

import asyncio
import base64
import math
import ssl
from typing import NamedTuple
from urllib.parse import quote

from vacate.clock import unix_time
from vacate.errors import ConfigError
from vacate.files import read_bytes, read_text
from vacate.kube.kubeconfig import Endpoint, UserEntry, decode_data
from vacate.kube.tls import tls_context

REREAD_SECONDS = 60  # the kubelet rotates a projected token well before it expires


class Proof(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext | None

    def __repr__(self) -> str:
        return "Proof(...)"


class Credentials:
    def __init__(self, endpoint: Endpoint) -> None:
        self._cluster, self._user, self._kuberc = endpoint.cluster, endpoint.user, endpoint.kuberc
        self._proof: Proof | None = None
        self._identity = b""
        self._expires = -math.inf
        self._failure: ConfigError | None = None
        self._renewal = asyncio.Lock()  # a plugin may open a browser: one run at a time

    async def current(self) -> Proof:
        seen, earlier_failure = self._proof, self._failure
        if seen and unix_time() < self._expires:
            return seen
        async with self._renewal:
            # Requests that queued behind a run share its outcome, good or bad.
            if self._proof is not None and self._proof is not seen:
                return self._proof
            if self._failure and self._failure is not earlier_failure:
                raise ConfigError(str(self._failure))
            try:
                self._proof = await self._renew()
            except ConfigError as error:
                self._failure = error
                raise
            return self._proof

    def rejected(self, proof: Proof) -> None:
        """The server answered 401: get new credentials for the next request."""
        if proof is self._proof:
            self._expires = -math.inf

    @property
    def advice(self) -> str:
        """What to do about a 401."""
        if self._user.auth_provider:
            return (
                "The oidc ID token may have expired: run any kubectl command to refresh it, "
                "or use the kubelogin exec plugin"
            )
        if not self._cluster.server.startswith("https:"):
            return "Credentials are never sent over http://: give the server's https:// address"
        return "Log in again, or check the kubeconfig's user"

    async def _renew(self) -> Proof:
        user = self._user
        headers = _impersonation(user)
        if not self._cluster.server.startswith("https:"):
            self._expires = math.inf
            return Proof(_checked(headers), None)  # credentials never travel in the clear
        token, identity, expires = _token(user), _identity(user), unix_time() + REREAD_SECONDS
        if user.exec and not (token or identity or user.username):
            from vacate.kube.exec_plugin import run_plugin

            issued = await run_plugin(user.exec, self._cluster, self._kuberc)
            token = (issued.token or "").strip()
            if issued.client_certificate_data:
                identity = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
            expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
        if token:
            headers.append(("Authorization", f"Bearer {token}"))
        elif user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {pair}"))
        # Connections are pooled by context, so a new certificate gets new connections.
        unchanged = self._proof is not None and identity == self._identity
        tls = self._proof.tls if self._proof and unchanged else tls_context(self._cluster, identity)
        proof = Proof(_checked(headers), tls)
        self._identity, self._expires = identity, expires
        return proof


def _token(user: UserEntry) -> str:
    if user.token_file:
        try:
            if token := read_text(user.token_file, "token file").strip():
                return token
            raise ConfigError(f"token file {user.token_file} is empty: write the token into it")
        except ConfigError:
            if not user.token:
                raise
    if user.token or not user.auth_provider:
        return user.token.strip()
    if user.auth_provider.name != "oidc":
        raise ConfigError(
            f"the kubeconfig uses the auth-provider {user.auth_provider.name!r}, which Kubernetes has removed: "
            "switch to your provider's exec plugin"
        )
    if token := user.auth_provider.config.get("id-token", ""):
        return token
    raise ConfigError("the kubeconfig's oidc user has no id-token: run any kubectl command to fetch one")


def _identity(user: UserEntry) -> bytes:
    if not (user.client_certificate or user.client_certificate_data):
        return b""
    certificate = _pem(user.client_certificate, user.client_certificate_data, "client-certificate")
    return certificate + b"\n" + _pem(user.client_key, user.client_key_data, "client-key")


def _pem(path: str, data: str, field: str) -> bytes:
    return read_bytes(path, field) if path else decode_data(data, f"{field}-data")


def _impersonation(user: UserEntry) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _checked(headers: list[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    for name, value in headers:
        if not value.isprintable():
            what = "the token" if name == "Authorization" else "a name to impersonate"
            raise ConfigError(f"{what} holds a line break or control character: remove it")
    return tuple(headers)
