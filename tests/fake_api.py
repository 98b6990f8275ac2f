"""An OpenAI-style API as an httpx transport, for tests in virtual time, where no socket can take part."""

import asyncio
import json
from collections import deque

import httpx

from prober import Audit, Prober
from tests.virtual_time import run_virtually


def completion(text="1,2,red\n", finish="stop", usage=(100, 10), headers=None, **extra):
    body = {"choices": [{"message": {"content": text}, "finish_reason": finish}], **extra}
    if usage:
        body.setdefault("usage", {"prompt_tokens": usage[0], "completion_tokens": usage[1]})
    return httpx.Response(200, json=body, headers=headers)


def failure(status, message="It went wrong.", headers=None, **error):
    return httpx.Response(status, json={"error": {"message": message, **error}}, headers=headers)


class FakeApi:
    """`respond(call)` gives each response, `latency` seconds later unless it is an error. None never answers."""

    error_latency = 0.01

    def __init__(self, respond=lambda call: completion(), latency=0.2):
        self.respond, self.latency, self.calls = respond, latency, []
        self.in_flight = self.peak_in_flight = 0

    async def __call__(self, request):
        call = Call(len(self.calls), asyncio.get_running_loop().time(), request)
        self.calls.append(call)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            response = self.respond(call)
            if response is None:
                await asyncio.Event().wait()
            call.status = response.status_code
            await asyncio.sleep(self.latency if response.is_success else self.error_latency)
            return response
        finally:
            self.in_flight -= 1

    def prober(self):
        keys = {"OPENAI_API_KEY": "sk-test", "COMPATIBLE_BASE_URL": "http://127.0.0.1:1/v1"}
        return Prober(transport=httpx.MockTransport(self), environ={**keys, "OPENAI_BASE_URL": "http://127.0.0.1:2/v1"})

    def run(self, tables, **settings):
        return run_virtually(self.prober().run(row_audit(tables, **settings)))


def row_audit(tables, **settings):
    defaults = {"models": ["compatible/m"], "probes": ["row-completion"], "queries": 40, "examples": 0}
    return Audit(tables=tables, **{**defaults, **settings})


class Call:
    def __init__(self, number, time, request):
        self.number, self.time, self.body, self.status = number, time, json.loads(request.content), None
        self.model = self.body["model"]
        self.text = self.body["messages"][-1]["content"]
        self.cap = self.body.get("max_tokens") or self.body.get("max_completion_tokens")
        self.input_tokens = sum(len(turn["content"]) for turn in self.body["messages"]) // 2


def sliding_window(limit, *, seconds=60, weigh=lambda call: 1, headers=None, retry_after=True):
    recent = deque()

    def respond(call):
        while recent and recent[0].time <= call.time - seconds:
            recent.popleft()
        if sum(map(weigh, recent)) + weigh(call) > limit:
            wait = {"retry-after": f"{recent[0].time + seconds - call.time + 0.001:.3f}"} if retry_after else {}
            return failure(429, "Slow down.", headers={**wait, **(headers or {})})
        recent.append(call)
        return completion(usage=(call.input_tokens, 10), headers=headers)

    return respond
