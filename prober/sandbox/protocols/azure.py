"""Azure's variant of OpenAI's endpoints."""

import json
from collections.abc import Mapping
from contextlib import suppress

from prober.sandbox.protocols.base import Answer, Call, Json, WireProtocol
from prober.sandbox.protocols.openai_common import OpenAIEndpoint
from prober_providers.exchange import Usage


class Azure(OpenAIEndpoint):
    """A dated path names the `deployment`, which then overrides the body's model."""

    def __init__(self, openai: WireProtocol, deployment: str | None) -> None:
        self._openai = openai
        self._deployment = deployment

    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        if self._deployment:
            with suppress(ValueError, TypeError, RecursionError):  # The endpoint says what is wrong with it.
                body = json.dumps({**json.loads(body), "model": self._deployment}).encode()
        return self._openai.parse(body, headers)

    def reply(self, call: Call, answer: Answer) -> Json:
        body = self._openai.reply(call, answer)
        if answer.finish == "recitation":
            for choice in body.get("choices", ()):
                choice["content_filter_results"] = {"protected_material_text": {"filtered": True, "detected": True}}
        return body

    def empty(self, call: Call) -> Json:
        return self._openai.empty(call)

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        return estimated_input + call.request.max_tokens
