"""One kept-alive HTTP/1.1 connection that carries one exchange at a time. llhttp does the parsing."""

import asyncio
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict

from prober_providers.transports.common import MAX_REPLY_BYTES, Response

_MOST_FRAMING_BYTES = 2**20


class Oversized(Exception):
    """The reply would fill the memory."""


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.reusable = False
        self.idle_since = 0.0
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._reply: asyncio.Future[Response] | None = None
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._parts: list[bytes] = []
        self._status = self._received = 0

    def exchange(self, request: bytes) -> asyncio.Future[Response]:
        self.reusable, self._received = False, 0
        reply = self._reply = asyncio.get_running_loop().create_future()
        if self._transport.is_closing():
            self._fail(ConnectionResetError())
        else:
            self._transport.write(request)
        return reply

    def close(self) -> None:
        self.reusable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._reply is None or self._parser is None:
            self.close()  # Nobody asked, so it must not be taken for the next request's reply.
        elif self._received > MAX_REPLY_BYTES + _MOST_FRAMING_BYTES:
            self._fail(Oversized())
        else:
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade) as error:
                self._fail(error)

    def eof_received(self) -> None:
        self.reusable = False
        framed = "content-length" in self._headers or "transfer-encoding" in self._headers
        if self._status and not framed:
            self._finish()

    def connection_lost(self, error: Exception | None) -> None:
        self._parser = None  # It refers back to this object.
        self._fail(error or ConnectionResetError())

    def on_message_begin(self) -> None:
        if self._reply is None:
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.add(name.decode("latin-1"), value.decode("latin-1").strip())

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code() if self._parser else 0

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self._status < 200:  # An interim reply: the real one follows.
            self._status, self._headers = 0, CIMultiDict()
            return
        request_sent = not self._transport.is_closing() and not self._transport.get_write_buffer_size()
        self.reusable = request_sent and self._parser is not None and self._parser.should_keep_alive()
        self._finish()

    def _finish(self) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_result(Response(self._status, self._headers, b"".join(self._parts)))
        self._status, self._headers = 0, CIMultiDict()
        self._parts.clear()

    def _fail(self, error: Exception) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_exception(error)
        self.close()
