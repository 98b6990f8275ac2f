"""OpenAI's Responses."""

import time
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from prober.sandbox.protocols.base import Answer, Call, Json
from prober.sandbox.protocols.openai_common import CachingBody, OpenAIEndpoint
from prober_providers.exchange import Message, Request, Usage

_DEFAULT_CAP = 256
_INCOMPLETE = {"length": "max_output_tokens", "filter": "content_filter", "recitation": "content_filter"}


class _Part(BaseModel):
    type: Literal["input_text", "output_text"]
    text: str
    prompt_cache_breakpoint: dict[str, str] | None = None


class _Item(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]

    def to_message(self) -> Message:
        text = self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)
        return Message(role="system" if self.role == "developer" else self.role, content=text)


class _Body(CachingBody):
    input: str | list[_Item] = Field(min_length=1)
    instructions: str | None = None
    max_output_tokens: int | None = Field(default=None, ge=16)
    temperature: float | None = Field(default=None, ge=0, le=2)


class OpenAIResponses(OpenAIEndpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        items = [_Item(role="user", content=fields.input)] if isinstance(fields.input, str) else fields.input
        if fields.instructions:
            items = [_Item(role="system", content=fields.instructions), *items]
        request = Request(
            messages=tuple(item.to_message() for item in items),
            max_tokens=fields.max_output_tokens or _DEFAULT_CAP,
            temperature=1.0 if fields.temperature is None else fields.temperature,
        )
        breakpoints = fields.breakpoints([item.content for item in items])
        return Call(model=fields.model, request=request, breakpoints=breakpoints)

    def reply(self, call: Call, answer: Answer) -> Json:
        reason = _INCOMPLETE.get(answer.finish)
        status = "incomplete" if reason else "completed"
        part: Json = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.finish == "refusal":
            part = {"type": "refusal", "refusal": answer.text or "The model declined."}
        output: list[Json] = []
        if answer.usage.reasoning_tokens:
            output.append({"id": "rs_sandbox", "type": "reasoning", "summary": []})
        if answer.text or not reason:
            output.append(
                {"id": "msg_sandbox", "type": "message", "role": "assistant", "status": status, "content": [part]}
            )
        details = {"reason": reason} if reason else None
        return _response(answer.model, answer.usage) | {
            "status": status,
            "incomplete_details": details,
            "output": output,
        }

    def empty(self, call: Call) -> Json:
        return _response(call.model, Usage())


def _response(model: str, usage: Usage) -> Json:
    return {
        "id": "resp_sandbox",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "completed",
        "error": None,
        "output": [],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }
