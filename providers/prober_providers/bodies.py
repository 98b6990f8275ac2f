"""A request's body: the protocol's own fields, then the catalogue's, then the user's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import orjson

from prober_providers.backend import ModelSpec
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Request
from prober_providers.wire.common import Dialect, Json, Wire, as_object, as_tier, system_and_turns

_SAMPLING_SECTIONS = ("generationConfig", "options")
# Every name under which some server takes the model, the prompt, the amount of output, or streaming.
_RESERVED_FIELDS = frozenset(
    {"model", "models", "messages", "prompt", "system", "input", "instructions", "stream", "echo"}
    | {"contents", "systemInstruction", "system_instruction", "raw", "previous_response_id", "conversation"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict"}
    | {"maxOutputTokens", "num_predict", "generation_config", "background", "fallbacks"}
    | {"n", "best_of", "candidateCount", "candidate_count"}
)
_REASONING_FIELD = re.compile("reasoning|thinking|output_config")


def build_body(model: str, request: Request, wire: Wire, dialect: Dialect, extra_body: Mapping[str, Any]) -> Json:
    if not dialect.sends_system:
        request = _without_system_role(request)
    effort = wire.efforts[dialect.effort] if dialect.effort else {}
    return reduce(_merge, (dialect.defaults, effort, wire.pinned, extra_body), wire.encode(model, request, dialect))


def checked_extra_body(spec: ModelSpec) -> Json:
    try:
        copy: Json = orjson.loads(orjson.dumps(spec.extra_body, default=dict))
    except orjson.JSONEncodeError:
        raise UsageError(f"extra_body of {spec.name} is not JSON. Use plain values and text keys.") from None
    # A section that is no table would replace Prober's own, and the output cap with it.
    replaced = [name for name in _SAMPLING_SECTIONS if not isinstance(copy.get(name, {}), dict)]
    if reserved := sorted(_RESERVED_FIELDS.intersection(dict(settings_in(copy)))) + replaced:
        raise UsageError(
            f"extra_body of {spec.name} may not set {', '.join(reserved)}: "
            "Prober decides what is asked and how much is written, to keep to the budget. Remove it."
        )
    return copy


def settings_in(extra_body: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The user's fields, with those that Gemini and Ollama keep a level down."""
    yield from extra_body.items()
    for section in _SAMPLING_SECTIONS:
        yield from as_object(extra_body.get(section)).items()


def sets_reasoning(extra_body: Mapping[str, Any]) -> bool:
    return any(_REASONING_FIELD.match(name) for name, _ in settings_in(extra_body))


def tier_asked_for(extra_body: Mapping[str, Any]) -> str | None:
    asked = (as_tier(extra_body.get(name)) for name in ("speed", "service_tier", "serviceTier"))
    return next((tier for tier in asked if tier and tier not in ("standard", "auto")), None)


def _merge(body: Json, fields: Mapping[str, Any]) -> Json:
    """Changes `body`, but none of the tables in it, which requests may share."""
    for name, value in fields.items():
        both_tables = isinstance(value, dict) and isinstance(body.get(name), dict)
        body[name] = _merge(dict(body[name]), value) if both_tables else value
    return body


def _without_system_role(request: Request) -> Request:
    system, turns = system_and_turns(request)
    if not system:
        return request
    if turns and turns[0]["role"] == "user":
        system = f"{system}\n\n{turns.pop(0)['content']}"
    return replace(request, messages=(Message(role="user", content=system), *turns))
