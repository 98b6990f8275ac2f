"""Ollama's /api/generate, without streaming."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, PositiveInt

from prober.sandbox.protocols.base import Answer, Call, Fields, Json, Rejection, WireProtocol
from prober_providers.exchange import Message, Request, Usage


class _Options(Fields):
    num_predict: PositiveInt = 256
    temperature: float = 0.8
    seed: int = 0
    stop: list[str] = Field(default_factory=list)


class _Body(Fields):
    model: str = Field(min_length=1)
    prompt: str
    stream: Literal[False]
    """Required, since Ollama streams unless it is told not to."""
    raw: bool = False
    options: _Options = Field(default_factory=_Options)


class OllamaGenerate(WireProtocol):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        request = Request(
            prompt=fields.prompt if fields.raw else None,
            messages=None if fields.raw else (Message(role="user", content=fields.prompt),),
            max_tokens=fields.options.num_predict,
            temperature=fields.options.temperature,
            seed=fields.options.seed,
        )
        return Call(model=fields.model, request=request, stop=fields.options.stop)

    def reply(self, call: Call, answer: Answer) -> Json:
        return {
            "model": answer.model,
            "created_at": datetime.now(UTC).isoformat(),
            "response": answer.text,
            "done": True,
            "done_reason": "length" if answer.finish == "length" else "stop",
            "prompt_eval_count": answer.usage.input_tokens,
            "eval_count": answer.usage.output_tokens,
        }

    def empty(self, call: Call) -> Json:
        return {"model": call.model, "response": "", "done": False}

    def error(self, rejection: Rejection) -> Json:
        return {"error": str(rejection)}

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        return usage.input_tokens + usage.output_tokens if usage else estimated_input
