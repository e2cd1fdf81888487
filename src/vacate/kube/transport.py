"""One HTTP exchange with the API server: credentials, proxy, TLS and error mapping. No retries."""

import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from vacate.errors import ConfigError, ForbiddenError
from vacate.kube.credentials import Credentials
from vacate.kube.kubeconfig import Endpoint
from vacate.kube.objects import FIELD_MANAGER
from vacate.kube.proxies import Route, proxy_for
from vacate.kube.replies import api_error, network_error

log = logging.getLogger("vacate.requests")
warnings = logging.getLogger("vacate.warnings.server")
_CONNECT_SECONDS = 15
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_MOST_WARNINGS = 1000  # that are remembered, so that each is shown once


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        cluster = endpoint.cluster
        self.server = cluster.server
        try:
            self._base = str(URL(cluster.server)).rstrip("/")
        except ValueError:
            raise ConfigError(f"the server {cluster.server!r} is not a valid URL: correct it") from None
        self._credentials = Credentials(endpoint)
        self._warned: set[str] = set()
        self._route = Route(proxy_for(cluster.server, os.environ, cluster.proxy_url))
        self._session = aiohttp.ClientSession(
            connector=self._route.connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "User-Agent": FIELD_MANAGER,
                "Accept": "application/json",
                "Accept-Encoding": "identity" if cluster.disable_compression else "gzip",
            },
        )

    async def close(self) -> None:
        await self._session.close()

    def _warn(self, header: str) -> None:
        for text in _WARNING.findall(header):
            if text not in self._warned:
                self._warned = {text} if len(self._warned) >= _MOST_WARNINGS else self._warned | {text}
                warnings.warning("%s", re.sub(r"\\(.)", r"\1", text))

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int],
        *,
        seconds: float,
        body: bytes | None = None,
        content_type: str = "",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a 2xx response, which must be read within `seconds`. Anything else raises a VacateError."""
        given = {key: value for key, value in query.items() if value}
        target = f"{path}?{urlencode(given, quote_via=quote)}" if given else path
        renewed = False
        while True:
            proof = await self._credentials.current()
            try:
                async with self._session.request(
                    method,
                    URL(self._base + target, encoded=True),
                    data=body,
                    headers=(*proof.headers, ("Content-Type", content_type)) if body else proof.headers,
                    ssl=proof.tls or True,
                    timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
                    allow_redirects=False,
                    proxy=self._route.http_proxy,
                ) as response:
                    log.debug("%s %s %d", method, target, response.status)
                    for header in response.headers.getall("Warning", ()):
                        self._warn(header)
                    if response.status < 300:
                        yield response
                        return
                    reply = await response.read()
            except self._route.failures as error:
                raise network_error(error, self.server, self._route.proxied) from None
            if response.status != 401:
                raise api_error(response.status, reply, response.headers.get("Retry-After", ""))
            # The request was not acted on, so it is safe to send once more with fresh credentials.
            self._credentials.rejected(proof)
            if renewed:
                advice = self._credentials.advice
                raise ForbiddenError(f"{self.server} rejected the credentials (401). {advice}", code=401)
            renewed = True
