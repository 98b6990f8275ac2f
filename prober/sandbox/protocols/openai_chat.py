"""OpenAI's chat completions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from prober.sandbox.protocols.base import Answer, Call, Content, Json, plain_text
from prober.sandbox.protocols.openai_common import FINISH_REASONS, OpenAIEndpoint, SamplingBody, completion
from prober_providers.exchange import Message, Request, Usage

_DEFAULT_CAP = 256


class _Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class _Body(SamplingBody):
    messages: list[_Turn] = Field(min_length=1)
    max_completion_tokens: PositiveInt | None = None
    max_tokens: PositiveInt | None = None


class OpenAIChat(OpenAIEndpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        messages = tuple(
            Message(role="system" if turn.role == "developer" else turn.role, content=plain_text(turn.content))
            for turn in fields.messages
        )
        request = Request(
            messages=messages,
            max_tokens=fields.max_completion_tokens or fields.max_tokens or _DEFAULT_CAP,
            temperature=fields.sampling_temperature,
            seed=fields.seed or 0,
        )
        return replace(
            fields.to_call(request), breakpoints=fields.breakpoints([turn.content for turn in fields.messages])
        )

    def reply(self, call: Call, answer: Answer) -> Json:
        refused = answer.finish == "refusal"
        choice = {
            "index": 0,
            "message": {
                "role": "assistant",
                "content": None if refused else answer.text,
                "refusal": (answer.text or "The model declined.") if refused else None,
            },
            "logprobs": None,
            "finish_reason": "stop" if refused else FINISH_REASONS[answer.finish],
        }
        return completion("chat.completion", answer.model, [choice], answer.usage)

    def empty(self, call: Call) -> Json:
        return completion("chat.completion", call.model, [], Usage())
