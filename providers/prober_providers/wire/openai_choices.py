"""What OpenAI's protocols share."""

from collections.abc import Mapping, Sequence
from typing import Any

from prober_providers.backend import fingerprint
from prober_providers.exchange import Finish, Reply, Request, Usage
from prober_providers.text import well_formed
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoReplyError,
    are_counts,
    as_finish,
    as_name,
    as_object,
    credible,
)

_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
_MOST_USD = 10**6
EFFORTS = ("none", "minimal", "low", "medium", "high")


def with_cache_marks(request: Request, dialect: Dialect, part_type: str) -> tuple[Sequence[Mapping[str, Any]], Json]:
    """The turns, and the body's fields. With no breakpoint, the explicit mode spares the fee for a useless write."""
    turns = request.messages or ()
    if not dialect.marks_cache:
        return turns, {}
    fields: Json = {"prompt_cache_options": {"mode": "explicit"}}
    # An assistant's turn cannot carry a breakpoint.
    places = [at for at, turn in enumerate(turns[:-1]) if turn["role"] != "assistant"] if request.cache else []
    if not places:
        return turns, fields
    at = places[-1]
    part = {"type": part_type, "text": turns[at]["content"], "prompt_cache_breakpoint": {"mode": "explicit"}}
    fields["prompt_cache_key"] = fingerprint(turns[: at + 1])[:32]
    return [*turns[:at], {"role": turns[at]["role"], "content": [part]}, *turns[at + 1 :]], fields


def first_choice(body: Json) -> Json:
    choices = body.get("choices")
    if body.get("error") or not choices or not isinstance(choices, list):
        raise NoReplyError
    choice = as_object(choices[0])
    if choice.get("error") or choice.get("finish_reason") in _BROKEN_OFF:
        raise NoReplyError
    return choice


def finish_of(choice: Json) -> Finish:
    finish = as_finish(choice.get("finish_reason"))
    if finish == "filter":
        for name, result in as_object(choice.get("content_filter_results")).items():
            if name.startswith("protected_material") and as_object(result).get("filtered"):
                return "recitation"
    return finish


def reply_of(body: Json, text: str, finish: Finish) -> Reply:
    usage = read_usage(as_object(body.get("usage")), text, "prompt_tokens", "completion_tokens")
    return Reply(text=well_formed(text), finish=finish, usage=usage, model=as_name(body.get("model")))


def tier(body: Json) -> str | None:
    return as_name(body.get("service_tier"))


def stated_cost(body: Json) -> float | None:
    """OpenRouter's charge. With the user's own key for the upstream provider, that provider bills apart."""
    usage = as_object(body.get("usage"))
    upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
    costs: list[Any] = [usage.get("cost"), upstream]
    return float(sum(costs)) if all(type(cost) in (int, float) and 0 <= cost < _MOST_USD for cost in costs) else None


def read_usage(usage: Json, text: str, input_name: str, output_name: str) -> Usage | None:
    prompt, output = usage.get(input_name, -1), usage.get(output_name, -1)
    total = usage.get("total_tokens") or 0
    cache = as_object(usage.get(f"{input_name}_details"))
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    details = as_object(usage.get(f"{output_name}_details"))
    reasoning = details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0
    if not are_counts(prompt, output, total, read, written, reasoning):
        return None
    # OpenAI counts reasoning within the completion. Others count it apart, or only in the total.
    if reasoning > output:
        output += reasoning
    counted = Usage(
        input_tokens=prompt,
        output_tokens=max(output, total - prompt),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )
    return credible(counted, text)
