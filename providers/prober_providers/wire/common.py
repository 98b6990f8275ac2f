"""What the protocols share: their shape, and careful reading of JSON that nobody vouches for."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import orjson

from prober_providers.exchange import Finish, Message, Mode, Reply, Request, Usage
from prober_providers.text import well_formed

Json = dict[str, Any]

_MAX_TOKEN_COUNT = 10**9
_HUGE_NUMBER = re.compile(rb"[:,[]\s*-?\d{20,4000}\s*[,\]}]")
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("filter", "content_filter", "safety"), "filter"),
    "refusal": "refusal",
    "recitation": "recitation",
}


class NoReplyError(Exception):
    """A body that holds no reply, whatever its status said."""


class NoMatchError(NoReplyError):
    """A body in which the user's path finds no text. The message is its shape."""


class AccountRestrictedError(NoReplyError):
    """A body that says the provider will answer this account no more."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one model wants to be asked."""

    cap_field: str = "max_tokens"
    sends_temperature: bool = True
    sends_system: bool = True
    sends_tools: bool = True
    marks_cache: bool = False
    api_version: str | None = None
    effort: str | None = None
    """A key of `Wire.efforts`, or None to say nothing about reasoning."""
    most_output: int | None = None
    """The model's largest output cap, once it has named one."""
    context_tokens: int | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Body fields from the catalogue, which the model may turn out to reject."""
    adapted: frozenset[str] = frozenset()
    """What was changed after a rejection. None of it is changed back."""

    def cap(self, request: Request) -> int:
        return min(request.max_tokens, self.most_output or request.max_tokens)


@dataclass(frozen=True, kw_only=True)
class Wire:
    """A protocol, as data and pure functions."""

    mode: Mode
    path: str
    """May hold `{model}` and `{version}`."""
    path_version: str | None = None
    min_output_tokens: int = 1
    cap_fields: tuple[str, ...]
    """The names that the output cap can have."""
    encode: Callable[[str, Request, Dialect], Json]
    decode: Callable[[Json], Reply]
    """Gives the answer, and leaves all else that the body says to `other_text`. Raises `NoReplyError`."""
    gather: Callable[[bytes], Json] = lambda body: as_object(parse_json(body))
    """From a response's bytes to the body that `decode` reads."""
    tier: Callable[[Json], str | None] = lambda body: None
    charge: Callable[[Json], float | None] = lambda body: None
    """The dollars that a reply says it cost."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What `Dialect.defaults` starts from."""
    pinned: Mapping[str, Any] = field(default_factory=dict)
    """Body fields that are never given up."""
    efforts: Mapping[str, Json] = field(default_factory=dict)
    """The body fields for each amount of reasoning, from least to most."""
    version_header: str | None = None
    versions: Mapping[str, bool] = field(default_factory=dict)
    """Each API version, and whether it takes a temperature."""

    def path_for(self, model: str, version: str | None) -> str:
        name = quote(model.removeprefix("models/"), safe="")
        return self.path.format(version=version or self.path_version, model=name)


def parse_json(body: bytes) -> Any:
    """The value in `body`, or None."""
    # orjson would round an integer of over 64 bits, which in a tool's arguments may be a secret.
    if not _HUGE_NUMBER.search(body):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(body)
    # A cap can cut a character in half. orjson refuses that, but the reply has been paid for.
    try:
        return json.loads(body.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [as_object(item) for item in value] if isinstance(value, list) else []


def as_name(value: object) -> str | None:
    return well_formed(value) if isinstance(value, str) and value else None


def as_finish(reason: object, unknown: Finish = "filter") -> Finish:
    """Any provider's word for how a reply ended, in Prober's terms. A new one means that something stopped it."""
    return _FINISHES.get(reason.lower(), unknown) if reason and isinstance(reason, str) else "stop"


def as_tier(value: object) -> str | None:
    return (as_name(value) or "").lower().removeprefix("service_tier_") or None


def join_text(blocks: list[Any], kind: str = "text") -> str:
    """The text among a reply's content blocks, without its thinking."""
    texts = [block.get("text") for block in map(as_object, blocks) if block.get("type") == kind]
    if not all(isinstance(text, str) for text in texts):
        raise NoReplyError
    return "".join(map(str, texts))


def system_and_turns(request: Request) -> tuple[str, list[Message]]:
    messages = request.messages or ()
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    return system, [message for message in messages if message["role"] != "system"]


def calls_in(turn: Message) -> Iterator[tuple[str, str, Json]]:
    """Each one's id, name and arguments."""
    for call in turn.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], as_object(parse_json(call["function"]["arguments"].encode()))


def functions_in(request: Request) -> list[Json]:
    """Each tool's name, description and parameters."""
    return [{"parameters": {"type": "object", "properties": {}}, **each["function"]} for each in request.tools]


def sampling(request: Request, dialect: Dialect) -> Json:
    """The body fields that say how much to write, and how."""
    fields: Json = {dialect.cap_field: dialect.cap(request)}
    if dialect.sends_temperature:
        fields["temperature"] = request.temperature
    return fields


def are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value <= _MAX_TOKEN_COUNT for value in values)


def checked_reply(text: str, finish: Finish, usage: Usage | None, model: object, region: str | None = None) -> Reply:
    """Usage that cannot be true is left out. Some servers send zeros, which would make a run look free."""
    if usage is not None:
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        if usage.input_tokens == 0 or cached > usage.input_tokens or (text and usage.output_tokens == 0):
            usage = None
    return Reply(text=well_formed(text), finish=finish, usage=usage, model=as_name(model), region=region)
