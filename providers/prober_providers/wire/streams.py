"""Answers that come as a stream of events. They are read once they are whole."""

from contextlib import suppress
from copy import deepcopy
from functools import reduce
from typing import Any

import httpx
from httpx_sse import EventSource

from prober_providers.backend import Framing
from prober_providers.wire.common import Json, as_object, as_objects, parse_json

_END = "[DONE]"
_WHOLE = ("role", "id", "type", "finish_reason")
"""The texts that a chunk may repeat. Any other is a piece."""


def events_in(body: bytes, framing: Framing) -> list[Any]:
    """Each one's JSON, or else its text. One that is named an error, or breaks off, is given as an `error`."""
    if framing == "sse":
        # The last event need not be closed.
        stream = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body + b"\n\n")
        named = [(each.event, each.data) for each in EventSource(stream).iter_sse()]
    else:
        named = [("", each.decode(errors="replace")) for each in body.splitlines() if each.strip()]
    events: list[Any] = []
    for name, text in named:
        event = (text.lstrip()[:1] in '{["' and parse_json(text.encode())) or text
        if name == "error":
            events.append({"error": event or name})
        elif event is text and text.startswith('{"') and as_objects(events[-1:]):
            events.append({"error": "The stream broke off."})
        elif text not in ("", _END):
            events.append(event)
    return events


def joined(events: list[Any]) -> Json:
    """Each field's pieces, put together. A field that never changes is a label."""
    with suppress(RecursionError):  # The reply is paid for, however deeply it is nested.
        chunks = as_objects(deepcopy(events))
        labels = {name for first in chunks[:1] for name in first if all(e.get(name) == first[name] for e in chunks)}
        return dict(reduce(_join, ({name: each[name] for name in each if name not in labels} for each in chunks), {}))
    return {}


def whole_or_chunks(body: bytes) -> Json:
    """A body in OpenAI's style, though the server may have streamed it unasked. A stream that broke off is empty."""
    if (whole := parse_json(body)) is not None:
        return as_object(whole)
    merged: Json = {}
    choices: list[Json] = []
    for chunk in as_objects(events_in(body, "sse") or events_in(body, "ndjson")):
        if chunk.get("error") or chunk.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            return as_object(chunk.get("response")) or chunk
        merged |= {name: each for name, each in chunk.items() if each}
        _join(choices, as_objects(chunk.get("choices")))
    if not any(each.get("finish_reason") for each in choices) and _END.encode() not in body[-64:]:
        return {}
    return merged | {"choices": [{"message": each.pop("delta", None), **each} for each in choices]}


def _join(so_far: Any, piece: Any) -> Any:
    if isinstance(so_far, dict) and isinstance(piece, dict):
        for name, each in piece.items():
            so_far[name] = each if name in _WHOLE and each else _join(so_far.get(name), each)
    elif isinstance(so_far, list) and isinstance(piece, list):
        for each in piece:
            if same := [old for old in so_far if as_object(old).get("index", 0) == as_object(each).get("index", 0)]:
                _join(same[0], each)
            else:
                so_far.append(each)
    elif piece is not None:
        return so_far + piece if isinstance(so_far, str) and isinstance(piece, str) else piece
    return so_far
