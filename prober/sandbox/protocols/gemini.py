"""Gemini's generateContent, which names the model in the path."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from pydantic.alias_generators import to_camel

from prober.sandbox.protocols.base import Answer, Call, Fields, Json, Rejection, WireProtocol
from prober_providers.exchange import Message, Request, Usage

_FINISH_REASONS = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "refusal": "PROHIBITED_CONTENT",
    "filter": "SAFETY",
    "recitation": "RECITATION",
}
_STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class _Camel(Fields):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _Part(BaseModel):
    text: str


class _Content(BaseModel):
    role: Literal["user", "model"] = "user"
    parts: list[_Part] = Field(min_length=1)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)


class _Config(_Camel):
    max_output_tokens: PositiveInt = 256
    temperature: float = Field(default=1.0, ge=0, le=2)
    stop_sequences: list[str] = Field(default_factory=list)
    seed: int = 0
    candidate_count: Literal[1] = 1


class _Body(_Camel):
    contents: list[_Content] = Field(min_length=1)
    system_instruction: _Content | None = None
    generation_config: _Config = Field(default_factory=_Config)


class Gemini(WireProtocol):
    def __init__(self, model: str) -> None:
        self._model = model

    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _Body.read(body)
        if fields.contents[-1].role == "model":
            raise Rejection(400, "Requests ending with a model turn are not supported.")
        turns = [
            Message(role="user" if each.role == "user" else "assistant", content=each.text) for each in fields.contents
        ]
        if fields.system_instruction:
            turns.insert(0, Message(role="system", content=fields.system_instruction.text))
        config = fields.generation_config
        request = Request(
            messages=tuple(turns), max_tokens=config.max_output_tokens, temperature=config.temperature, seed=config.seed
        )
        return Call(model=self._model, request=request, stop=config.stop_sequences)

    def reply(self, call: Call, answer: Answer) -> Json:
        candidate: Json = {"index": 0, "finishReason": _FINISH_REASONS[answer.finish]}
        if answer.text and answer.finish in ("stop", "length"):
            candidate["content"] = {"role": "model", "parts": [{"text": answer.text}]}
        usage = answer.usage
        counts = {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
            "thoughtsTokenCount": usage.reasoning_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        }
        metadata = {name: count for name, count in counts.items() if count}
        return {"candidates": [candidate], "usageMetadata": metadata, "modelVersion": answer.model}

    def empty(self, call: Call) -> Json:
        return {"modelVersion": call.model}

    def error(self, rejection: Rejection) -> Json:
        status = _STATUSES.get(rejection.status, "INTERNAL")
        error: Json = {"code": rejection.status, "message": str(rejection), "status": status}
        if rejection.retry_after is not None:
            delay = f"{rejection.retry_after:.3f}s"
            error["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return {"error": error}

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        return usage.input_tokens if usage else estimated_input
