"""What OpenAI's endpoints share: sampling fields, errors, usage and rate limits."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from prober.sandbox.cache import Breakpoints
from prober.sandbox.protocols.base import Body, Call, Json, Meter, Rejection, marked_turns
from prober_providers.exchange import Finish, Request, Usage

FINISH_REASONS: dict[Finish, str] = {
    "stop": "stop",
    "length": "length",
    "refusal": "content_filter",
    "filter": "content_filter",
    "recitation": "content_filter",
}
_CACHES_BY_ITSELF = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_ERROR_CODES = {404: "model_not_found", 429: "rate_limit_exceeded"}
_ERROR_TYPES = {400: "invalid_request_error", 404: "invalid_request_error", 429: "rate_limit_error"}


class CachingBody(Body):
    prompt_cache_options: dict[str, str] = Field(default_factory=dict)
    prompt_cache_key: str = ""

    def breakpoints(self, contents: Sequence[Any]) -> Breakpoints | None:
        """Recent models cache up to the marks in the explicit mode, and otherwise the whole prompt."""
        if self.prompt_cache_options.get("mode") == "explicit":
            after = marked_turns(contents, "prompt_cache_breakpoint")
        elif _CACHES_BY_ITSELF.match(self.model):
            after = [len(contents)]
        else:
            return None
        return Breakpoints(after=after, lifetime=1800, key=self.prompt_cache_key)


class SamplingBody(CachingBody):
    temperature: float | None = Field(default=None, ge=0, le=2)
    seed: int | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None

    def to_call(self, request: Request, *, echo: bool = False, log_probs: bool = False) -> Call:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if len(stop) > 4:
            raise Rejection(400, "stop: At most 4 sequences are allowed", param="stop")
        return Call(model=self.model, request=request, stop=stop, echo=echo, log_probs=log_probs)

    @property
    def sampling_temperature(self) -> float:
        return 1.0 if self.temperature is None else self.temperature


class OpenAIEndpoint:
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


def completion(kind: str, model: str, choices: list[Json], usage: Usage) -> Json:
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


def _duration(seconds: float) -> str:
    """As OpenAI writes one: 250ms, 1.5s, 6m0s."""
    minutes, milliseconds = divmod(math.ceil(round(seconds * 1000, 3)), 60_000)
    if minutes:
        return f"{minutes}m{milliseconds / 1000:g}s"
    return f"{milliseconds}ms" if milliseconds < 1000 else f"{milliseconds / 1000:g}s"
