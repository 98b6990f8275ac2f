"""How one model is asked: a request's body, and what to change in it when the model rejects something.

A body has the protocol's own fields, then the catalogue's, then the user's. Every change of dialect gives
something up, so the changes end.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import orjson

from prober_providers.backend import ModelSpec
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Request, uses_tools, without_tools
from prober_providers.feedback import Complaint, faults_a_parameter, rejects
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
_REASONING = re.compile("reasoning|thinking|effort|output_config")
_TOOLS = re.compile("tool|function.?call")
_CACHE_MARK = re.compile("prompt_cache_|cache_control")
_NO_SUCH_FIELD = re.compile("(unsupported|unknown).parameter|unrecognized request|unused fields")
_SYSTEM_ROLE = re.compile(
    r"(system|developer)\W+(role|message|prompt|instruction)s?\W+(is |are )?(not|unsupported)"
    r"|(not support|unsupported|unknown|invalid)\D{0,24}\b(system|instructions)\b|roles must alternate"
)
_CEILING = re.compile(
    r"(?:at most|less than or equal to|<=|\d >|maximum (?:value )?(?:is|of))\W+(\d{1,9})|(\d{1,9}) \(exclusive\)"
)


class Change(NamedTuple):
    rejected: str
    dialect: Dialect | None
    """How to ask instead. None if there is no other way."""


def build_body(model: str, request: Request, wire: Wire, dialect: Dialect, extra_body: Mapping[str, Any]) -> Json:
    if not dialect.sends_tools:
        request = without_tools(request)
    if not dialect.sends_system:
        request = _without_system_role(request)
    effort = wire.efforts[dialect.effort] if dialect.effort else {}
    return reduce(_merge, (dialect.defaults, effort, wire.pinned, extra_body), wire.encode(model, request, dialect))


def adapt(complaint: Complaint, request: Request, sent: Dialect, wire: Wire) -> Change | None:
    """What the server refused of a request in the dialect `sent`. None if the complaint is about something else."""
    if most := _ceiling(complaint, sent.cap_field, sent.cap(request)):
        return Change(f"an output cap above {most}", replace(sent, most_output=most))
    if (
        sent.marks_cache
        and faults_a_parameter(complaint)
        and _CACHE_MARK.search(f"{complaint.parameter} {complaint.words}")
    ):
        return Change("cache marks", replace(sent, marks_cache=False))
    # Temperature comes early: its rejection may mention the version or the effort that rules it out.
    if sent.sends_temperature and rejects(complaint, "temperature"):
        return Change("temperature", replace(sent, sends_temperature=False))
    if rejects(complaint, sent.cap_field):
        return Change(sent.cap_field, _renamed_cap(sent, wire))
    if name := next((name for name in sent.defaults if rejects(complaint, name)), None):
        return Change(name, replace(sent, defaults={key: value for key, value in sent.defaults.items() if key != name}))
    if sent.effort and faults_a_parameter(complaint) and _REASONING.search(complaint.parameter or complaint.words):
        return Change(f"the reasoning setting {sent.effort}", replace(sent, effort=_next_effort(complaint, sent, wire)))
    if wire.version_header and rejects(complaint, wire.version_header):
        return Change(wire.version_header, _other_version(sent, wire))
    return _plainer(complaint, request, sent, wire)


def _plainer(complaint: Complaint, request: Request, sent: Dialect, wire: Wire) -> Change | None:
    if sent.sends_system and _rejects_system(complaint, request):
        return Change("the system role", replace(sent, sends_system=False))
    is_of_tools = complaint.status in (400, 404, 422, 500) and _TOOLS.search(f"{complaint.parameter} {complaint.words}")
    if sent.sends_tools and is_of_tools and uses_tools(request):
        return Change("tools", replace(sent, sends_tools=False))
    if "no endpoints found that can handle the requested parameters" in complaint.words:
        return Change("a parameter", _with_fewer_parameters(sent, wire))
    return None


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


def _ceiling(complaint: Complaint, cap_field: str, cap: int) -> int | None:
    """The model's largest output cap, if the complaint is that `cap` is above it."""
    words = complaint.words
    if not faults_a_parameter(complaint) or cap_field.lower() not in f"{complaint.parameter} {words}":
        return None
    if not (found := _CEILING.search(words)):
        return None
    most = int(found[1]) if found[1] else int(found[2]) - 1
    return most if 0 < most < cap else None


def _renamed_cap(sent: Dialect, wire: Wire) -> Dialect | None:
    other = next((field for field in wire.cap_fields if field != sent.cap_field), None)
    if other is None or "cap" in sent.adapted:
        return None
    return replace(sent, cap_field=other, adapted=sent.adapted | {"cap"})


def _next_effort(complaint: Complaint, sent: Dialect, wire: Wire) -> str | None:
    if _NO_SUCH_FIELD.search(complaint.words):
        return None
    ladder = [*wire.efforts, None]
    return ladder[ladder.index(sent.effort) + 1]


def _other_version(sent: Dialect, wire: Wire) -> Dialect | None:
    if "version" in sent.adapted:
        return None
    version = next(version for version in wire.versions if version != sent.api_version)
    sends_temperature = sent.sends_temperature and wire.versions[version]
    return replace(sent, api_version=version, sends_temperature=sends_temperature, adapted=sent.adapted | {"version"})


def _rejects_system(complaint: Complaint, request: Request) -> bool:
    # llama.cpp reports a chat template's objection as a 500.
    plausible = faults_a_parameter(complaint) or complaint.status == 500
    has_system = any(message["role"] == "system" for message in request.messages or ())
    return plausible and has_system and bool(_SYSTEM_ROLE.search(complaint.words))


def _with_fewer_parameters(sent: Dialect, wire: Wire) -> Dialect | None:
    """OpenRouter does not say which one it cannot honour: try without reasoning, without temperature, without both."""
    if sent.effort:
        return replace(sent, effort=None, adapted=sent.adapted | {"effort"})
    if not sent.sends_temperature:
        return None
    lowest = next(iter(wire.efforts), None) if "effort" in sent.adapted else None
    return replace(sent, sends_temperature=False, effort=lowest)
