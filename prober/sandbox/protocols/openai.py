"""OpenAI's chat completions, plain completions and Responses, and Azure's variant of each."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from prober.sandbox.protocols.base import (
    Answer,
    Body,
    Breakpoints,
    Call,
    Json,
    Meter,
    Part,
    Rejection,
    TextPart,
    WireProtocol,
    marked_turns,
    plain_text,
)
from prober_providers.exchange import Finish, Message, Request, Usage

_FINISH_REASONS: dict[Finish, str] = {
    "stop": "stop",
    "length": "length",
    "refusal": "content_filter",
    "filter": "content_filter",
    "recitation": "content_filter",
}
_P = TypeVar("_P", bound=Part)
_CACHES_BY_ITSELF = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_ERROR_CODES = {404: "model_not_found", 429: "rate_limit_exceeded"}
_ERROR_TYPES = {400: "invalid_request_error", 404: "invalid_request_error", 429: "rate_limit_error"}
_DEFAULT_CAP, _DEFAULT_COMPLETION_CAP = 256, 16
_INCOMPLETE = {"length": "max_output_tokens", "filter": "content_filter", "recitation": "content_filter"}


class _ItemPart(Part):
    type: Literal["input_text", "output_text"]


class _Turn(BaseModel, Generic[_P]):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_P]

    def to_message(self) -> Message:
        return Message(role="system" if self.role == "developer" else self.role, content=plain_text(self.content))


class _Body(Body):
    prompt_cache_options: dict[str, str] = Field(default_factory=dict)
    prompt_cache_key: str = ""
    temperature: float | None = Field(default=None, ge=0, le=2)

    @property
    def sampling_temperature(self) -> float:
        return 1.0 if self.temperature is None else self.temperature

    def breakpoints(self, turns: Sequence[_Turn[_P]]) -> Breakpoints | None:
        """Recent models cache up to the marks in the explicit mode, and otherwise the whole prompt."""
        if self.prompt_cache_options.get("mode") == "explicit":
            after = marked_turns([turn.content for turn in turns], "prompt_cache_breakpoint")
        elif _CACHES_BY_ITSELF.match(self.model):
            after = [len(turns)]
        else:
            return None
        return Breakpoints(after=after, lifetime=1800, key=self.prompt_cache_key)


class _SamplingBody(_Body):
    seed: int | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None

    def stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(stops) > 4:
            raise Rejection(400, "stop: At most 4 sequences are allowed", param="stop")
        return stops


class _Endpoint(WireProtocol):
    """What the endpoints share: errors and rate limits."""

    def error(self, rejection: Rejection) -> Json:
        return {
            "error": {
                "message": str(rejection),
                "type": _ERROR_TYPES.get(rejection.status, "server_error"),
                "param": rejection.param,
                "code": _ERROR_CODES.get(rejection.status),
            }
        }

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        return max(estimated_input, call.request.max_tokens)

    def rate_headers(self, meter: Meter) -> dict[str, str]:
        return {
            f"x-ratelimit-limit-{meter.unit}": str(meter.per_minute),
            f"x-ratelimit-remaining-{meter.unit}": str(meter.remaining),
            f"x-ratelimit-reset-{meter.unit}": _duration(meter.full_in),
        }


class _ChatBody(_SamplingBody):
    messages: list[_Turn[TextPart]] = Field(min_length=1)
    max_completion_tokens: PositiveInt | None = None
    max_tokens: PositiveInt | None = None


class OpenAIChat(_Endpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _ChatBody.read(body)
        request = Request(
            messages=tuple(turn.to_message() for turn in fields.messages),
            max_tokens=fields.max_completion_tokens or fields.max_tokens or _DEFAULT_CAP,
            temperature=fields.sampling_temperature,
            seed=fields.seed or 0,
        )
        breakpoints = fields.breakpoints(fields.messages)
        return Call(model=fields.model, request=request, stop=fields.stops(), breakpoints=breakpoints)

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
            "finish_reason": "stop" if refused else _FINISH_REASONS[answer.finish],
        }
        return _completion("chat.completion", answer.model, [choice], answer.usage)

    def empty(self, call: Call) -> Json:
        return _completion("chat.completion", call.model, [], Usage())


class _CompletionBody(_SamplingBody):
    prompt: str | list[str]
    max_tokens: NonNegativeInt | None = None
    echo: bool | None = None
    logprobs: NonNegativeInt | None = None


class OpenAICompletions(_Endpoint):
    """It gives the prompt's log-probabilities as vLLM does."""

    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _CompletionBody.read(body)
        prompts = [fields.prompt] if isinstance(fields.prompt, str) else fields.prompt
        if len(prompts) != 1 and not (prompts and fields.echo and fields.max_tokens == 0):
            raise Rejection(400, "prompt: A list needs texts, with echo and max_tokens 0", param="prompt")
        request = Request(
            prompt="".join(prompts),
            max_tokens=_DEFAULT_COMPLETION_CAP if fields.max_tokens is None else fields.max_tokens,
            temperature=fields.sampling_temperature,
            seed=fields.seed or 0,
        )
        return Call(
            model=fields.model,
            request=request,
            stop=fields.stops(),
            echo=bool(fields.echo),
            log_probs=bool(fields.echo) and fields.logprobs is not None,
            prompts=prompts if len(prompts) > 1 else (),
        )

    def reply(self, call: Call, answer: Answer) -> Json:
        if call.prompts:
            echoes = zip_longest(call.prompts, answer.echoes)
            parts = [replace(answer, text=text, log_probs=scored) for text, scored in echoes]
        else:
            parts = [replace(answer, text=f"{call.request.prompt}{answer.text}") if call.echo else answer]
        choices = [
            {
                "index": index,
                "text": part.text,
                "logprobs": _log_probs(part.log_probs) if part.log_probs else None,
                "finish_reason": _FINISH_REASONS[part.finish],
            }
            for index, part in enumerate(parts)
        ]
        return _completion("text_completion", answer.model, choices, answer.usage)

    def empty(self, call: Call) -> Json:
        return _completion("text_completion", call.model, [], Usage())


_Item = _Turn[_ItemPart]


class _ResponsesBody(_Body):
    input: str | list[_Item] = Field(min_length=1)
    instructions: str | None = None
    max_output_tokens: int | None = Field(default=None, ge=16)


class OpenAIResponses(_Endpoint):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        fields = _ResponsesBody.read(body)
        items = [_Item(role="user", content=fields.input)] if isinstance(fields.input, str) else fields.input
        if fields.instructions:
            items = [_Item(role="system", content=fields.instructions), *items]
        request = Request(
            messages=tuple(item.to_message() for item in items),
            max_tokens=fields.max_output_tokens or _DEFAULT_CAP,
            temperature=fields.sampling_temperature,
        )
        return Call(model=fields.model, request=request, breakpoints=fields.breakpoints(items))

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


class Azure(_Endpoint):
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


def _completion(kind: str, model: str, choices: list[Json], usage: Usage) -> Json:
    return {
        "id": "cmpl-sandbox",
        "object": kind,
        "created": int(time.time()),
        "model": model,
        "choices": choices,
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }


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


def _log_probs(scored: Sequence[tuple[str, float]]) -> Json:
    """Parallel lists. vLLM gives the first token no log-probability, since nothing precedes it."""
    tokens = [token for token, _ in scored]
    return {
        "tokens": tokens,
        "token_logprobs": [None, *(log_prob for _, log_prob in scored[1:])],
        "top_logprobs": [None, *({token: log_prob} for token, log_prob in scored[1:])],
        "text_offset": list(accumulate(map(len, tokens[:-1]), initial=0)),
    }


def _duration(seconds: float) -> str:
    """As OpenAI writes one: 250ms, 1.5s, 6m0s."""
    minutes, milliseconds = divmod(math.ceil(round(seconds * 1000, 3)), 60_000)
    if minutes:
        return f"{minutes}m{milliseconds / 1000:g}s"
    return f"{milliseconds}ms" if milliseconds < 1000 else f"{milliseconds / 1000:g}s"
