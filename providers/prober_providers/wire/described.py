"""`http/NAME`: the protocol of any endpoint, as the model's settings describe it."""

import re
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

import jmespath
import orjson
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from prober_providers.backend import Framing, ModelSpec
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Reply, Request, turn_texts, without_tools
from prober_providers.wire.common import (
    Dialect,
    Json,
    NoMatchError,
    NoReplyError,
    Wire,
    as_object,
    checked_reply,
    parse_json,
)
from prober_providers.wire.streams import events_in, joined

_SLOT = re.compile(r"\{(prompt|messages|system|tools|max_tokens|temperature)\}")
_EXAMPLE = """url = "https://example.com/chat", body = { message = "{prompt}" }, reply = "answer\""""
_HIT_THE_CAP = re.compile(rb'(?i)"\w{0,20}(reason|finish|stop)\w{0,20}":\s*"(length|max_?\w{0,20}tokens)"')
_MOST_SHAPES, _MOST_FIELDS, _DEEPEST = 3, 12, 5
ACCEPTED: dict[Framing | None, str] = {None: "*/*", "sse": "text/event-stream, */*", "ndjson": "*/*"}


def slots_in(spec: ModelSpec) -> set[str]:
    return set(_SLOT.findall(orjson.dumps(spec.body, default=str).decode()))


def described_wire(spec: ModelSpec) -> Wire:
    if missing := [name for name in ("url", "body", "reply") if not getattr(spec, name)]:
        raise UsageError(
            f"{spec.name} lacks {' and '.join(missing)}. Describe it in audit.toml, "
            f'under [model_settings."{spec.name}"], as in: {_EXAMPLE}.'
        )
    if slots_in(spec).isdisjoint(("prompt", "messages")):
        raise UsageError(f'The body of {spec.name} would hold no question. Put "{{prompt}}" or "{{messages}}" in it.')
    try:
        path = jmespath.compile(spec.reply or "")
    except JMESPathError:
        raise UsageError(f"The reply of {spec.name} is no JMESPath expression, such as output[0].text.") from None
    return Wire(
        mode=spec.mode or "chat",
        path="/" * urlsplit(spec.url or "").path.endswith("/"),
        cap_fields=("max_tokens",),
        encode=partial(_encode, spec.body, "tools" in slots_in(spec)),
        gather=partial(_gather, spec.stream),
        decode=partial(_decode, path),
    )


def _encode(body: Any, takes_tools: bool, model: str, request: Request, dialect: Dialect) -> Json:
    request = request if takes_tools else without_tools(request)
    turns = request.messages or (Message(role="user", content=request.prompt or ""),)
    values = {
        "prompt": turn_texts(request)[-1],
        "messages": turns,
        "system": "\n\n".join(each.content for each in turns if each.role == "system"),
        "tools": request.tools,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
    }

    def as_text(slot: re.Match[str]) -> str:
        return value if isinstance(value := values[slot[1]], str) else orjson.dumps(value).decode()

    def filled(part: Any) -> Any:
        if isinstance(part, str):
            return values[slot[1]] if (slot := _SLOT.fullmatch(part)) else _SLOT.sub(as_text, part)
        if isinstance(part, dict):
            return {name: filled(each) for name, each in part.items()}
        return list(map(filled, part)) if isinstance(part, list | tuple) else part

    return dict(filled(body))


def _gather(framing: Framing | None, body: bytes) -> Json:
    whole = parse_json(body)
    # A server that streams its answers may still send an error in one piece.
    events = (events_in(body, framing) if framing else []) or [
        body.decode(errors="replace") if whole is None else whole
    ]
    # Thoughts and the like come in pieces too, and are searched whole.
    return {"joined": joined(events), "events": events, "stop": "length" if _HIT_THE_CAP.search(body) else "stop"}


def _decode(path: ParsedResult, body: Json) -> Reply:
    events = body["events"]
    if any(
        as_object(each).get("error") or "error" in (as_object(each).get("type"), as_object(each).get("event"))
        for each in events
    ):
        raise NoReplyError
    if not (pieces := [text for each in events if (text := _text_at(path, each)) is not None]):
        raise NoMatchError(" or ".join(list(dict.fromkeys(map(_shape, events)))[:_MOST_SHAPES]))
    pieces = list(filter(None, pieces))
    # Some servers send all the text so far each time, and some send it all once more at the end.
    is_growing = len(pieces) > 2 and all(b.startswith(a) for a, b in pairwise(pieces)) and pieces[0] != pieces[-1]
    is_repeated = len(pieces) > 2 and pieces[-1].strip() == "".join(pieces[:-1]).strip()
    return checked_reply(pieces[-1] if is_growing or is_repeated else "".join(pieces), body["stop"], None, None)


def _text_at(path: ParsedResult, event: Any) -> str | None:
    try:
        found = path.search(event)
    except JMESPathError:
        return None
    parts = found if isinstance(found, list) else [found]
    return "".join(map(str, parts)) if parts and all(type(each) in (str, int, float) for each in parts) else None


def _shape(value: Any, depth: int = 0) -> str:
    """Without its values, which may be private."""
    if isinstance(value, dict) and depth < _DEEPEST:
        fields = list(value.items())[:_MOST_FIELDS]
        return "{" + ", ".join(f"{name}: {_shape(each, depth + 1)}" for name, each in fields) + "}"
    if isinstance(value, list) and depth < _DEEPEST:
        return f"[{''.join(_shape(each, depth + 1) for each in value[:1])}]"
    return {str: "text", int: "number", float: "number", bool: "boolean", type(None): "null"}.get(type(value), "...")
