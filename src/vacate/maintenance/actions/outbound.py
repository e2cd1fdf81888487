"""One request to a server other than Kubernetes', for an action or a notification. No error repeats its URL."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import aiohttp

from vacate.errors import VacateError
from vacate.files import read_bytes
from vacate.kube.proxies import Route, proxy_for
from vacate.kube.replies import describe_failure, root_cause
from vacate.kube.tls import trusting


class RequestError(VacateError):
    """No answer came. `sent` is whether the server may have had the request."""

    def __init__(self, cause: str, *, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent


@asynccontextmanager
async def request(
    method: str, url: str, *, ca_file: str = "", seconds: float | None = None, **content: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send it once, through the environment's proxy, and follow no redirect."""
    trust = trusting(read_bytes(ca_file, "caFile"), f"caFile {ca_file}") if ca_file else _system_trust()
    try:
        route = Route(proxy_for(url, os.environ))
    except ValueError:
        raise RequestError("the URL is not valid", sent=False) from None
    connected = False

    async def note_connection(*_: object) -> None:
        nonlocal connected
        connected = True

    async def once(asked: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """aiohttp would send a GET or PUT again after these errors. The caller decides that."""
        try:
            return await send(asked)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            raise RequestError(_cause(error, route), sent=connected) from None

    failures: tuple[type[Exception], ...] = (*route.failures, ValueError)
    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(note_connection)
    try:
        async with (
            aiohttp.ClientSession(
                connector=route.connector,
                timeout=aiohttp.ClientTimeout(seconds),
                middlewares=[once],
                trace_configs=[trace],
            ) as session,
            session.request(method, url, ssl=trust, proxy=route.http_proxy, allow_redirects=False, **content) as reply,
        ):
            yield reply
    except failures as error:
        raise RequestError(_cause(error, route), sent=connected) from None


@cache
def _system_trust() -> ssl.SSLContext:
    return trusting(None, "")


def _cause(error: Exception, route: Route) -> str:
    if isinstance(inner := root_cause(error), ssl.SSLCertVerificationError):
        reason = inner.verify_message.partition(",")[0]  # the rest can name the host
        return f"cannot trust the server's certificate: {reason}"
    return describe_failure(inner) + (", through the proxy" if route.proxied else "")
