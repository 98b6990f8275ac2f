"""Prober's own HTTP client: a lean pool for queries, and aiohttp for proxies, logins in URLs and batch files."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

from prober_providers.backend import Failure, Remedy
from prober_providers.transports.common import (
    CONNECT_SECONDS,
    KEEP_ALIVE_SECONDS,
    MAX_REPLY_BYTES,
    Response,
    broke_off,
    in_thread,
    not_connected,
    read_bounded,
)
from prober_providers.transports.environment import proxy_for, trusted_certificates

if TYPE_CHECKING:
    from aiohttp import ClientSession
    from aiohttp.abc import AbstractResolver, ResolveResult
    from yarl import URL

    from prober_providers.transports.pool import Pool


class _Route(NamedTuple):
    url: "URL"
    proxy: "URL | None"
    tls: ssl.SSLContext | bool
    pool: "Pool | None"


class DirectHttp:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._routes: dict[str, _Route] = {}
        self._planning = asyncio.Lock()
        self._tls: ssl.SSLContext | None = None
        self._session: ClientSession | None = None

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        most_bytes: int = MAX_REPLY_BYTES,
    ) -> Response:
        route = self._routes.get(url) or await self._route(url)
        if route.pool and method == "POST" and body is not None and most_bytes == MAX_REPLY_BYTES:
            return await route.pool.post(headers, body)
        if self._session is None:
            await in_thread(lambda: import_module("aiohttp"))
            self._session = self._session or _new_session()
        try:
            async with self._session.request(
                method,
                route.url,
                headers=headers,
                data=body,
                proxy=route.proxy,
                ssl=route.tls,
                allow_redirects=False,
            ) as response:
                content = await read_bounded(response.content.iter_any(), url, most_bytes)
        except Failure:
            raise
        except Exception as error:  # aiohttp lets errors of its parser and of the socket through.
            raise _translate(error, url, route) from None
        return Response(response.status, response.headers, content)

    async def warm_up(self, url: str) -> None:
        with suppress(Failure):  # The first send will meet it again, and report it.
            await self._route(url)

    async def aclose(self) -> None:
        for route in list(self._routes.values()):
            if route.pool:
                await route.pool.aclose()
        self._routes = {}
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def _route(self, url: str) -> _Route:
        async with self._planning:
            if url not in self._routes:
                self._routes[url] = await in_thread(lambda: self._plan(url))
        return self._routes[url]

    def _plan(self, url: str) -> _Route:
        """Runs off the loop, since imports and certificates are slow to load."""
        from yarl import URL

        from prober_providers.transports.pool import Pool

        address = proxy_for(url, self._environ)
        target, proxy = URL(url), URL(address) if address else None
        tls = None
        if "https" in (target.scheme, proxy and proxy.scheme):
            tls = self._tls = self._tls or trusted_certificates(self._environ)
        if proxy is None and target.user is None and target.password is None:
            return _Route(target, None, tls or True, Pool(url, tls))
        import_module("aiohttp")
        return _Route(target, proxy, tls or True, None)


class _Resolver:
    """Looks names up without the loop's shared executor, whose threads would outlive the client."""

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> "list[ResolveResult]":
        found = await in_thread(lambda: socket.getaddrinfo(host, port, family, socket.SOCK_STREAM))
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            {
                "hostname": host,
                "host": str(address[0]),
                "port": port,
                "family": address_family,
                "proto": protocol,
                "flags": numeric,
            }
            for address_family, _, protocol, _, address in found
        ]


def _new_session() -> "ClientSession":
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, resolver=cast("AbstractResolver", _Resolver())
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
    )


def _translate(error: Exception, url: str, route: _Route) -> Failure:
    import aiohttp

    proxy = str(route.proxy) if route.proxy else None
    if isinstance(error, aiohttp.ClientHttpProxyError) and error.status == 407:
        return Failure(Remedy.STOP_MODEL, "The proxy wants a login. Put user:password@ in HTTPS_PROXY.")
    never_sent = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
    return not_connected(url, error, proxy) if isinstance(error, never_sent) else broke_off(url, error)
