"""Posts to one URL over a pool of connections.

This is the path of every query. A general client spends more on each request than all the rest of an audit, and its
objects lengthen the garbage collector's pauses. Whatever is unusual, such as a proxy, goes through aiohttp.
"""

import asyncio
import math
import socket
import ssl
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any

from aiohappyeyeballs import start_connection
from yarl import URL

from prober_providers.backend import Failure, Remedy
from prober_providers.transports.common import (
    CONNECT_SECONDS,
    KEEP_ALIVE_SECONDS,
    MAX_REPLY_BYTES,
    Response,
    broke_off,
    in_thread,
    not_connected,
    too_large,
)
from prober_providers.transports.connection import Connection, Oversized

_ADDRESS_SECONDS = 10.0
_SECONDS_PER_ADDRESS = 0.25
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Pool:
    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        self._url, self._target, self._tls = url, URL(url), tls
        self._start = (
            f"POST {self._target.raw_path_qs} HTTP/1.1\r\nhost: {self._target.host_port_subcomponent}\r\n"
            "accept: */*\r\naccept-encoding: gzip\r\n"
        )
        self._idle: deque[Connection] = deque()
        self._sweeper: asyncio.TimerHandle | None = None
        self._resolving = asyncio.Lock()
        self._addresses: list[Any] = []
        self._resolved_at = -math.inf
        self._unresolved: OSError = socket.gaierror()
        self._closed = False

    async def post(self, headers: Mapping[str, str], body: bytes) -> Response:
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if not fields.count("\n") == fields.count("\r") == len(headers):
            raise Failure(Remedy.STOP_MODEL, "A key or header holds a line break. Check the provider's variables.")
        head = f"{self._start}{fields}content-length: {len(body)}\r\n\r\n".encode(errors="replace")
        connection = self._take_idle() or await self._connect()
        try:
            response = await connection.exchange(head + body)
            return _unpacked(response) if "content-encoding" in response.headers else response
        except Oversized:
            raise too_large(self._url, MAX_REPLY_BYTES) from None
        except Exception as error:  # The socket's, the parser's or zlib's.
            raise broke_off(self._url, error) from None
        finally:
            self._put_back(connection)

    async def aclose(self) -> None:
        self._closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        while self._idle:
            self._idle.pop().close()
        await asyncio.sleep(0)  # Transports close their sockets on the loop's next turn.

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).reusable:
                return connection
        return None

    def _put_back(self, connection: Connection) -> None:
        if self._closed or not connection.reusable:
            return connection.close()
        loop = asyncio.get_running_loop()
        connection.idle_since = loop.time()
        self._sweeper = self._sweeper or loop.call_later(KEEP_ALIVE_SECONDS, self._sweep)
        return self._idle.append(connection)

    def _sweep(self) -> None:
        loop, idle = asyncio.get_running_loop(), self._idle
        while idle and idle[0].idle_since + KEEP_ALIVE_SECONDS <= loop.time() + 0.1:
            idle.popleft().close()
        self._sweeper = loop.call_at(idle[0].idle_since + KEEP_ALIVE_SECONDS, self._sweep) if idle else None

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                opened = await start_connection(await self._resolve(), happy_eyeballs_delay=_SECONDS_PER_ADDRESS)
                _, connection = await asyncio.get_running_loop().create_connection(
                    Connection, sock=opened, ssl=self._tls, server_hostname=self._target.raw_host if self._tls else None
                )
        except (OSError, UnicodeError) as error:
            raise not_connected(self._url, error) from None
        return connection

    async def _resolve(self) -> list[Any]:
        """All who wait share one look-up. If it fails, the last addresses known still serve."""
        clock, host, port = asyncio.get_running_loop().time, self._target.raw_host, self._target.port
        stale_before = clock() - (_ADDRESS_SECONDS if self._addresses else 0)
        async with self._resolving:
            if self._resolved_at <= stale_before:
                try:
                    self._addresses = await in_thread(lambda: socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM))
                except OSError as error:
                    self._unresolved = error
                self._resolved_at = clock()
        if not self._addresses:
            raise self._unresolved.with_traceback(None)
        return self._addresses


def _unpacked(response: Response) -> Response:
    if response.headers["content-encoding"].lower() not in ("gzip", "x-gzip", "deflate") or not response.body:
        return response
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    body = inflater.decompress(response.body, MAX_REPLY_BYTES + 1)
    if len(body) > MAX_REPLY_BYTES:
        raise Oversized
    if not inflater.eof:
        raise zlib.error("The compressed reply is cut short.")
    return Response(response.status, response.headers, body)
