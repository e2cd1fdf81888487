"""The HTTP side of alerts. Senders retry on 5xx and never on 4xx, so the status says whether a retry can help."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from vacate.clock import utcnow
from vacate.errors import ConfigError, VacateError
from vacate.files import read_text
from vacate.kube.kubeconfig import ConnectOptions
from vacate.text import counted, printable
from vacate.triggers.alerts.clusters import Clusters
from vacate.triggers.alerts.delivery import deliver
from vacate.triggers.alerts.payload import MAX_BYTES, PayloadError, read_alerts

log = logging.getLogger("vacate.alerts")
_BODY_SECONDS = 10
_MOST_REQUESTS = 64
_MOST_BYTES = 4 * MAX_BYTES  # in their bodies together; decoded, they take several times that


@dataclass
class _InProgress:
    requests: int = 0
    size: int = 0


@asynccontextmanager
async def receiver(options: ConnectOptions, token_file: str, clusters_dir: str) -> AsyncIterator[Handler]:
    """The handler for `POST /v1/alerts`. It has a client of its own, which writes whether or not this replica leads."""
    if not token_file:
        if clusters_dir:
            raise ConfigError("--clusters-dir is for alerts, which are off: pass --alert-token-file too")
        yield _switched_off
        return
    _read_token(token_file)
    async with Clusters(options, clusters_dir) as clusters:
        yield partial(_handle, clusters, token_file, _InProgress())


async def _switched_off(_: web.Request) -> web.Response:
    return _refuse(404, "alerts are off: start the controller with --alert-token-file")


def _read_token(path: str) -> bytes:
    token = read_text(path, "alert token file").strip()
    if not token or not token.isprintable():
        raise ConfigError(f"alert token file {path} must hold one line: a long random string")
    return token.encode()


async def _handle(clusters: Clusters, token_file: str, load: _InProgress, request: web.Request) -> web.Response:
    try:
        token = _read_token(token_file)  # each time, so that a rotated Secret needs no restart
    except ConfigError as error:
        log.warning("%s", error)
        return _refuse(503, "the controller cannot read its alert token file")
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token):
        return _refuse(401, "send the header Authorization: Bearer TOKEN, with the token from --alert-token-file")
    if load.requests >= _MOST_REQUESTS:
        return _refuse(503, "too many requests at once")
    body = bytearray()
    load.requests += 1
    try:
        await _read_body(request, body, load)
        alerts = read_alerts(request.content_type.lower(), request.headers, bytes(body), utcnow())
        results = await deliver(clusters, alerts)
    except PayloadError as error:
        log.warning("refused a request with alerts: %s", printable(str(error)))
        return _refuse(error.status, str(error))
    except (VacateError, TimeoutError) as error:
        log.warning("cannot read the rules for an alert: %s", str(error) or "no answer")
        return _refuse(503, f"cannot read the rules: {str(error) or 'no answer'}")
    finally:
        load.requests -= 1
        load.size -= len(body)
    if unreadable := [result for result in results if result.outcome == "Unreadable"]:
        log.warning("left out %s: %s", counted(len(unreadable), "unreadable alert"), unreadable[0].message)
    if any(result.outcome == "NotStored" for result in results):
        return _reply(503, {"results": results})
    # Not if a part was used: Alertmanager never sends the resolution of a group that it has failed to deliver.
    matched = [result for result in results if result.outcome != "NoRule"]
    if matched and all(result.outcome in ("UnknownCluster", "Unreadable") for result in matched):
        return _reply(422, {"error": matched[0].message, "results": results})
    return _reply(200, {"results": results})


async def _read_body(request: web.Request, body: bytearray, load: _InProgress) -> None:
    too_large = PayloadError(f"the body is over {MAX_BYTES // 2**20} MiB: set max_alerts, or group alerts finer", 413)
    if (request.content_length or 0) > MAX_BYTES:
        raise too_large
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise PayloadError("send the body uncompressed", 415)
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                load.size += len(chunk)
                if len(body) > MAX_BYTES:
                    raise too_large
                if load.size > _MOST_BYTES:
                    raise PayloadError("too many large requests at once", 503)
    except TimeoutError:
        raise PayloadError(f"the body did not arrive within {_BODY_SECONDS}s", 408) from None
    except (web.RequestPayloadError, ConnectionError):
        raise PayloadError("the body was cut short") from None


def _refuse(status: int, why: str) -> web.Response:
    return _reply(status, {"error": printable(why)})


def _reply(status: int, body: object) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return web.Response(status=status, body=msgspec.json.encode(body), content_type="application/json", headers=headers)
