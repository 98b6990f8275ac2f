"""A chat endpoint that does almost nothing but wait, so that a client's own cost is what gets measured."""

import asyncio
import json
import re
import sys

LATENCY = 0.2
REPLY = "4821,17.25,0.431,north,63,yes,2019-04-11,8.5,kelp,302"
_TEMPLATE = json.dumps(
    {
        "id": "bench",
        "object": "chat.completion",
        "created": 0,
        "model": "bench",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "%s"}}],
        "usage": {"prompt_tokens": 2500, "completion_tokens": 30, "total_tokens": 2530},
    }
).encode()
_ANSWER = b'"role":"assistant","content":"'
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def answer(request):
    """A model named `guesser...` repeats its last worked example, which is a real attempt at any table."""
    if b'"model":"guesser' in request and (at := request.rfind(_ANSWER)) >= 0:
        return request[at + len(_ANSWER) : request.index(b'"},{"role"', at)]
    return REPLY.encode()


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if (head_end := self.received.find(b"\r\n\r\n")) >= 0:
            length = _LENGTH.search(self.received, 0, head_end)
            if len(self.received) >= head_end + 4 + (int(length[1]) if length else 0):
                asyncio.get_running_loop().call_later(LATENCY, self.reply, _TEMPLATE % answer(self.received))
                self.received = b""

    def reply(self, body):
        if not self.transport.is_closing():
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
            self.transport.write(head + body)


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=8192)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
