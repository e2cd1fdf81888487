"""The controller's HTTP server."""

import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from vacate.errors import ConfigError


def parse_address(text: str) -> tuple[str, int]:
    """An empty host means every address."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise ConfigError(f"--listen takes HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    return host.strip("[]"), int(port)


def serving_tls(certificate: str, key: str) -> ssl.SSLContext | None:
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise ConfigError("--tls-cert-file and --tls-key-file go together: give both")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password=lambda: b"")
    except OSError:
        raise ConfigError(f"cannot use {certificate} and {key}: they must be a readable, matching PEM pair") from None
    return context


@asynccontextmanager
async def serve(
    address: tuple[str, int], tls: ssl.SSLContext | None, why_not_ready: Callable[[], str], alerts: Handler
) -> AsyncIterator[int]:
    """Yield the port."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        reason = why_not_ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)])
    # The last two are where Prometheus posts when it takes us for an Alertmanager.
    app.add_routes(web.post(path, alerts) for path in ("/v1/alerts", "/api/v1/alerts", "/api/v2/alerts"))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        host, port = address
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError(f"cannot listen on {host}:{port}: {cause}. Choose another --listen") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
