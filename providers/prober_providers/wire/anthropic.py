"""Anthropic's messages."""

from prober_providers.exchange import Message, Reply, Request, Usage
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoReplyError,
    Wire,
    are_counts,
    as_finish,
    as_name,
    as_object,
    calls_in,
    checked_reply,
    functions_in,
    join_text,
    sampling,
    system_and_turns,
)


def encode(model: str, request: Request, dialect: Dialect) -> Json:
    system, turns = system_and_turns(request)
    messages: list[Json] = [turn if len(turn) == 2 else _with_tools(turn) for turn in turns]
    body = {"model": model, "messages": messages, **sampling(request, dialect)}
    if system:
        body["system"] = system
    if request.tools:
        tools = functions_in(request)
        body["tools"] = [{"input_schema": each.pop("parameters"), **each} for each in tools]
    if request.cache and dialect.marks_cache and len(turns) > 1:
        messages[-2] = {"role": messages[-2]["role"], "content": _marked(messages[-2]["content"])}
    elif request.cache and dialect.marks_cache and system:
        body["system"] = _marked(system)
    return body


def _with_tools(turn: Message) -> Json:
    if turn.role == "tool":
        result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": turn.content}
        return {"role": "user", "content": [result]}
    calls = [{"type": "tool_use", "id": call, "name": name, "input": given} for call, name, given in calls_in(turn)]
    return {"role": "assistant", "content": [{"type": "text", "text": turn.content}] * bool(turn.content) + calls}


def _marked(content: str | list[Json]) -> list[Json]:
    *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*blocks, {**last, "cache_control": {"type": "ephemeral"}}]


def decode(body: Json) -> Reply:
    content = body.get("content")
    if body.get("error") or not isinstance(content, list):
        raise NoReplyError
    finish = as_finish(body.get("stop_reason"))
    # Anthropic asks that what came before a refusal be discarded.
    text = "" if finish == "refusal" else join_text(content)
    usage = as_object(body.get("usage"))
    return checked_reply(text, finish, _usage(usage), body.get("model"), region_in(usage))


def region_in(fields: Json) -> str | None:
    """Where a request asks to run, or a reply's usage says that it did. None if that may be anywhere."""
    named = as_name(fields.get("inference_geo"))
    return None if named in ("global", "not_available") else named


def tier(body: Json) -> str | None:
    """A speed is priced like a tier. The standard tier says nothing of it."""
    speed, named = (as_name(as_object(body.get("usage")).get(name)) for name in ("speed", "service_tier"))
    return speed if speed == "fast" or named == "standard" else named


def _usage(usage: Json) -> Usage | None:
    uncached, output = usage.get("input_tokens", -1), usage.get("output_tokens", -1)
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    thinking = as_object(usage.get("output_tokens_details")).get("thinking_tokens") or 0
    if not are_counts(uncached, output, read, written, thinking):
        return None
    return Usage(
        input_tokens=uncached + read + written,
        output_tokens=output + thinking if thinking > output else output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=thinking,
    )


WIRE = Wire(
    mode="chat",
    path="/v1/messages",
    cap_fields=("max_tokens",),
    encode=encode,
    decode=decode,
    tier=tier,
    efforts={
        "none": {"thinking": {"type": "disabled"}},
        "minimal": {"thinking": {"type": "between_tools"}},
        "low": {"output_config": {"effort": "low"}},
    },
    version_header="anthropic-version",
    versions={"2023-06-01": True, "2026-10-21": False},
)
