"""The ways in which a server may frame, or fail to frame, its reply."""

import asyncio
import gzip
from contextlib import aclosing, asynccontextmanager

import pytest

from prober_providers.backend import Failure, Remedy
from prober_providers.http import Http

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


@asynccontextmanager
async def raw_server(reply, *, then_close):
    """Answers each request with `reply`, a few bytes at a time. Gives a way to post, and the connections seen."""
    connections = []

    async def handle(reader, writer):
        connections.append(writer)
        try:
            while await reader.readuntil(b"ping"):
                for at in range(0, len(reply), 7):
                    writer.write(reply[at : at + 7])
                    await asyncio.sleep(0)
                if then_close:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server, aclosing(Http(None, {})) as http:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        yield (lambda headers=None: http.send("POST", url, headers or {}, b"ping")), connections


@pytest.mark.parametrize(
    ("reply", "then_close", "connections_used"),
    [
        (HELLO, False, 1),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nX-Trailer: 1\r\n\r\n", False, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + HELLO, False, 1),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", False, 3),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True, 3),
    ],
    ids=["length", "chunked", "interim", "close", "until-eof"],
)
async def test_a_whole_reply_is_read_and_its_connection_reused_if_it_may_be(reply, then_close, connections_used):
    async with raw_server(reply, then_close=then_close) as (post, connections):
        responses = [await post() for _ in range(3)]
    assert [(response.status, response.body) for response in responses] == [(200, b"hello")] * 3
    assert len(connections) == connections_used


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        HELLO[:-2],
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n",
        OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"hello")[4:],
        b"SSH-2.0-something else\r\n",
    ],
    ids=["nothing", "short", "short-chunked", "broken-gzip", "not-http"],
)
async def test_a_broken_reply_is_retried_and_may_be_billed(reply):
    async with raw_server(reply, then_close=True) as (post, _):
        with pytest.raises(Failure) as caught:
            await post()
    assert (caught.value.remedy, caught.value.maybe_billed) == (Remedy.RETRY, True)


async def test_a_connection_that_the_server_closed_while_idle_is_not_used():
    async with raw_server(HELLO, then_close=False) as (post, connections):
        await post()
        connections[0].close()
        await connections[0].wait_closed()
        await asyncio.sleep(0.01)
        assert (await post()).body == b"hello"


async def test_a_header_with_a_line_break_is_refused():
    async with raw_server(HELLO, then_close=False) as (post, _):
        with pytest.raises(Failure):
            await post({"authorization": "key\r\nx-other: 1"})
        assert (await post()).body == b"hello"
