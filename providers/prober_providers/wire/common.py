"""What the protocols share: their shape, and careful reading of JSON that nobody vouches for."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from prober_providers.exchange import Finish, Mode, Reply, Request, Usage
from prober_providers.text import well_formed

Json = dict[str, Any]

_MAX_TOKEN_COUNT = 10**9
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "filter": "filter",
    "content_filter": "filter",
    "safety": "filter",
    "recitation": "recitation",
}


class NoReplyError(Exception):
    """A body that holds no reply, whatever its status said."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one model wants to be asked."""

    cap_field: str = "max_tokens"
    sends_temperature: bool = True
    api_version: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Body fields from the catalogue, which the model may turn out to reject."""
    adapted: frozenset[str] = frozenset()
    """What was changed after a rejection. Nothing is changed twice."""


@dataclass(frozen=True, kw_only=True)
class Wire:
    """A protocol, as data and pure functions."""

    mode: Mode
    path: str
    cap_fields: tuple[str, ...]
    """The names that the output cap can have."""
    encode: Callable[[str, Request, Dialect], Json]
    decode: Callable[[Json], Reply]
    """Raises `NoReplyError`."""
    tier: Callable[[Json], str | None]
    version_header: str | None = None
    versions: Mapping[str, bool] = field(default_factory=dict)
    """Each API version, and whether it takes a temperature."""


def parse_json(body: bytes) -> Any:
    """The value in `body`, or None."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    # A cap can cut a character in half. orjson refuses that, but the reply has been paid for.
    try:
        return json.loads(body.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_name(value: object) -> str | None:
    return well_formed(value) if isinstance(value, str) and value else None


def as_finish(reason: object) -> Finish:
    """Any provider's word for how a reply ended, in Prober's terms."""
    return _FINISHES.get(reason.lower(), "stop") if isinstance(reason, str) else "stop"


def join_text(blocks: list[Any]) -> str:
    """The text among a reply's content blocks, without its thinking."""
    texts = [block.get("text") for block in map(as_object, blocks) if block.get("type") == "text"]
    if not all(isinstance(text, str) for text in texts):
        raise NoReplyError
    return "".join(map(str, texts))


def sampling(request: Request, dialect: Dialect) -> Json:
    """The body fields that say how much to write, and how."""
    fields = {**dialect.defaults, dialect.cap_field: request.max_tokens}
    if dialect.sends_temperature:
        fields["temperature"] = request.temperature
    return fields


def are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value <= _MAX_TOKEN_COUNT for value in values)


def credible(usage: Usage, text: str) -> Usage | None:
    """`usage`, unless it cannot be true. Some servers send zeros, which would make a run look free."""
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if usage.input_tokens == 0 or cached > usage.input_tokens or (text and usage.output_tokens == 0):
        return None
    return usage
