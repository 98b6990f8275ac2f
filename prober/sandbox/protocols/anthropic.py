"""Anthropic's messages."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt

from prober.sandbox.protocols.base import (
    Answer,
    Body,
    Breakpoints,
    Call,
    Json,
    Meter,
    Rejection,
    TextPart,
    WireProtocol,
    marked_turns,
    plain_text,
)
from prober_providers.exchange import Message, Request, Usage

_VERSION_WITHOUT_SAMPLING = "2026-10-21"
_SAMPLING_FIELDS = frozenset({"temperature", "top_p", "top_k"})
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    404: "not_found_error",
    408: "timeout_error",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class _Turn(BaseModel):
    role: Literal["user", "assistant"]
    content: str | list[TextPart]


class _Body(Body):
    messages: list[_Turn] = Field(min_length=1)
    max_tokens: NonNegativeInt
    system: str | list[TextPart] = ""
    stop_sequences: list[str] = Field(default_factory=list)
    temperature: float = Field(default=1.0, ge=0, le=1)
    top_p: float | None = None
    top_k: int | None = None


class AnthropicMessages(WireProtocol):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        version = headers.get("anthropic-version")
        if not version:
            raise Rejection(400, "anthropic-version: header is required")
        fields = _Body.read(body)
        if version >= _VERSION_WITHOUT_SAMPLING and (sampling := _SAMPLING_FIELDS & fields.model_fields_set):
            raise Rejection(400, f"{min(sampling)}: not supported in API version {version}")
        messages = [Message(role=turn.role, content=plain_text(turn.content)) for turn in fields.messages]
        if not all(message.content.strip() for message in messages):
            raise Rejection(400, "messages: text content blocks must contain non-whitespace text")
        if not all(stop.strip() for stop in fields.stop_sequences):
            raise Rejection(400, "stop_sequences: each stop sequence must contain non-whitespace")
        if system := plain_text(fields.system):
            messages.insert(0, Message(role="system", content=system))
        request = Request(messages=tuple(messages), max_tokens=fields.max_tokens, temperature=fields.temperature)
        contents = [*([fields.system] if system else []), *(turn.content for turn in fields.messages)]
        if len(marked := marked_turns(contents, "cache_control")) > 4:
            raise Rejection(400, "A maximum of 4 blocks with cache_control may be provided")
        breakpoints = Breakpoints(after=marked, lifetime=300, look_back=20)
        return Call(model=fields.model, request=request, stop=fields.stop_sequences, breakpoints=breakpoints)

    def reply(self, call: Call, answer: Answer) -> Json:
        if answer.finish not in _STOP_REASONS:
            raise Rejection(400, "Output blocked by content filtering policy")
        return _message(answer.model, answer.text, answer.usage) | {
            "stop_reason": "stop_sequence" if answer.stopped_by else _STOP_REASONS[answer.finish],
            "stop_sequence": answer.stopped_by,
        }

    def empty(self, call: Call) -> Json:
        return _message(call.model, "", Usage())

    def error(self, rejection: Rejection) -> Json:
        return {
            "type": "error",
            "error": {"type": _ERROR_TYPES.get(rejection.status, "api_error"), "message": str(rejection)},
            "request_id": "req_sandbox",
        }

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        if usage is None:
            return estimated_input
        return usage.input_tokens - usage.cache_read_tokens + usage.output_tokens

    def rate_headers(self, meter: Meter) -> dict[str, str]:
        prefix = f"anthropic-ratelimit-{meter.unit}"
        reset = datetime.now(UTC) + timedelta(seconds=meter.full_in)
        return {
            f"{prefix}-limit": str(meter.per_minute),
            f"{prefix}-remaining": str(round(meter.remaining, -3) if meter.unit == "tokens" else meter.remaining),
            f"{prefix}-reset": f"{reset:%Y-%m-%dT%H:%M:%SZ}",
        }


def _message(model: str, text: str, usage: Usage) -> Json:
    return {
        "id": "msg_sandbox",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}] if text else [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        },
    }
