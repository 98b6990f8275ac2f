"""All that a reply's body says besides its answer: thoughts, tool calls, citations, further choices and so on.

A secret can stand in any field, and servers keep adding fields. So nothing here lists where text may be: every value
counts, unless it is known to be the server's bookkeeping or an echo of the request.
"""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

from prober_providers.text import well_formed
from prober_providers.wire.common import Json, as_name


class _Place(IntEnum):
    ENVELOPE = 0
    """Around the model's turn, where most is the server's."""
    TURN = 1
    ARGUMENTS = 2
    """Here the model wrote everything, even the keys and a value called `id`."""


# These match a field's name, in snake case.
_TURN = re.compile("message|delta|content|output|parts|tool_calls|function_call")
_ARGUMENTS = re.compile("(.*_)?(arg(ument)?s|input|param(eter)?s)")
_PROSE = re.compile("text|response|refusal|(thinking|reasoning)(_content|_text)?")
_BOOKKEEPING = re.compile("(.*_)?(logprobs|usage|token_ids|signature|encrypted|safety|filter|moderation)(_.*)?|tools")
_ENVELOPE_ONLY = re.compile(
    "(.*_)?(prompt|instructions|input|schema|verbose|tokens|cost|timings)(_.*)?"
    "|(.*_)?(provider|model|time|timestamp)(_name|_version)?|metadata"
)
_LABEL = re.compile(
    "(.*_)?(ids?|uuid|index|type|role|object|status|reason|stop|format|phase|channel|version|fingerprint|tier|at)"
    "|created|stop_sequence"
)
_MEDIA = re.compile("(.*_)?(data|result|url|bytes|b64|base64)(_.*)?")

_BASE64 = re.compile(r"(data:[^,]{0,99},)?[\w+/=-]{100,}", re.ASCII)
_SETTING = re.compile(r"(?!(\D*\d){5})(([A-Z]?[a-z]{1,11}|[A-Z]{1,11}|v?\d{1,3}[a-z]{0,2})([_./-]|\Z))+")
"""Such as "auto", "24h" or "us-east-1"."""
_LEAST_NUMBER = 10**5
"""A smaller one, outside arguments, is a count or an offset."""
_JSON_START = re.compile(r'\s*[{["]')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_INNER_JSON = re.compile(r'[{[](?:\s|\\+[nrt])*\\+"')
_MOST_LAYERS = 8


def other_text(body: Json, answer: str, sent: object) -> str:
    """What `body` says that `answer` does not, a text to a line. `sent` holds the request's texts, at any depth."""
    found = [(text, place) for text, place in _texts(body) if place is _Place.ARGUMENTS or text not in answer]
    if not found:
        return ""
    seen, lines = {text for text, _ in _texts(sent, _Place.TURN)}, []
    for text, place in found:
        if place is _Place.ARGUMENTS or text not in seen:
            seen.add(text)
            lines.append(text)
    return well_formed("\n".join(map(_unescaped, lines)))


def _texts(root: object, start: _Place = _Place.ENVELOPE) -> Iterator[tuple[str, _Place]]:
    """In the body's order, and without recursion, since a body can be nested to any depth."""
    stack: list[tuple[str, object, _Place]] = [("", root, start)]
    while stack:
        key, value, place = stack.pop()
        if place is _Place.ARGUMENTS and key:
            yield key, place
            key = ""
        if isinstance(value, dict):
            stack += reversed(list(_fields(value, place)))
        elif isinstance(value, list):
            stack += [(key, item, place) for item in reversed(value)]
        elif isinstance(value, str):
            if value.strip() and (place is _Place.ARGUMENTS or _is_text(key, value, place)):
                yield well_formed(value), place
        elif place is _Place.ARGUMENTS or (
            place is _Place.TURN and isinstance(value, int) and value >= _LEAST_NUMBER and not _LABEL.fullmatch(key)
        ):
            yield json.dumps(value), place


def _fields(holder: Json, place: _Place) -> Iterator[tuple[str, object, _Place]]:
    if place is _Place.ARGUMENTS:
        yield from ((key, value, place) for key, value in holder.items())
        return
    role, kind = holder.get("role"), as_name(holder.get("type")) or ""
    if place is _Place.ENVELOPE and role in ("system", "developer", "user"):
        return
    for key, value in holder.items():
        is_sealed = key == "data" and ("redacted" in kind or "encrypted" in kind)
        if value and not is_sealed and not (role and key == "name"):
            name, inner = _field(key, place)
            if inner is not None:
                yield "" if inner is _Place.ARGUMENTS else name, value, inner


@lru_cache(maxsize=1024)
def _field(key: str, place: _Place) -> tuple[str, _Place | None]:
    """The field's name in snake case, and the place that it opens. None if it holds nothing of the model's."""
    name = re.sub("(?<=[a-z])(?=[A-Z])|-", "_", key[:64]).lower()
    if _BOOKKEEPING.fullmatch(name) or (place is _Place.ENVELOPE and _ENVELOPE_ONLY.fullmatch(name)):
        return name, None
    if place is _Place.ENVELOPE:
        return name, _Place.TURN if _TURN.fullmatch(name) else place
    return name, _Place.ARGUMENTS if _ARGUMENTS.fullmatch(name) else place


def _is_text(name: str, value: str, place: _Place) -> bool:
    if _LABEL.fullmatch(name):
        return " " in value
    if _MEDIA.fullmatch(name) and _BASE64.fullmatch(value):
        return False
    return place is _Place.TURN or bool(_PROSE.fullmatch(name)) or not _SETTING.fullmatch(value)


def _unescaped(text: str) -> str:
    """JSON with its escapes decoded. Parsing it would fail where the cap cut it, and lose a repeated key."""
    is_json = _JSON_START.match(text)
    for _ in range(_MOST_LAYERS):
        if not is_json:
            break
        is_json = _INNER_JSON.search(text)
        text = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    return text
