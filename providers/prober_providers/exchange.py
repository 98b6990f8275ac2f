"""What a model is asked and what it says, in no provider's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

import orjson

Mode = Literal["chat", "base"]
Role = Literal["system", "user", "assistant", "tool"]
Finish = Literal["stop", "length", "refusal", "filter", "recitation"]
_BYTES_OF_TURN = attrgetter("_bytes")


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class Message(dict[str, Any]):
    """One chat turn. It is a dict, as SDKs and chat templates expect, and read-only, as queries share it.

    An assistant's `tool_calls`, and the `tool_call_id` that a tool's turn answers, are as in OpenAI's chat completions.
    """

    __slots__ = ("_bytes",)

    def __init__(
        self, *, role: Role, content: str, tool_calls: Sequence[Mapping[str, Any]] = (), tool_call_id: str = ""
    ) -> None:
        calls = {"tool_calls": list(tool_calls), "tool_call_id": tool_call_id} if tool_calls or tool_call_id else {}
        super().__init__(role=role, content=content, **{name: each for name, each in calls.items() if each})
        self._bytes = utf8_length(content) + (len(orjson.dumps(calls)) if calls else 0)

    @property
    def role(self) -> str:
        return str(self["role"])

    @property
    def content(self) -> str:
        return str(self["content"])

    @property
    def text(self) -> str:
        """With the names and arguments of its calls."""
        calls = (call["function"][part] for call in self.get("tool_calls", ()) for part in ("name", "arguments"))
        return "\n".join(filter(None, (self.content, *calls)))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A Message is read-only. Change a copy: dict(message).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **dict[str, Any](self)), ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """One question: `messages` for a chat model, or `prompt` for a base model."""

    messages: tuple[Message, ...] | None = None
    prompt: str | None = None
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    """Tells samples of one prompt apart. A model that can be seeded may use it."""
    tools: tuple[Mapping[str, Any], ...] = ()
    """Those that the model is offered, as in OpenAI's chat completions. Prober never runs one."""
    continuations: tuple[str, ...] = ()
    """If given, write nothing: score each of these as the text that comes next. See `Reply.log_probs`."""
    per_token: bool = False
    """Score each token of the one continuation too. See `Reply.tokens`."""
    digits_at: tuple[int, ...] = ()
    """With `per_token`: places in the continuation at which to score the other digits. See `Token.digits`."""
    with_base: bool = False
    """With `per_token`: score without the model's adapter too. See `Token.base`."""
    whole_answer: str = field(default="", repr=False, compare=False)
    """A regex for a line, or a run of lines, that answers a base prompt. A model may stop once it writes a new one."""
    cache: bool = field(default=False, repr=False, compare=False)
    """Whether all but the last turn is worth caching, since other requests soon share it."""


def turn_texts(request: Request) -> list[str]:
    """The text of each turn. A base prompt is one turn."""
    if request.messages is None:
        return [request.prompt or ""]
    return [message.text if "tool_calls" in message else message["content"] for message in request.messages]


def without_tools(request: Request) -> Request:
    """For a model that takes none. Calls become the assistant's text, and their results the user's."""
    turns = (
        Message(role="user" if each.role == "tool" else each["role"], content=each.text)
        for each in request.messages or ()
    )
    return replace(request, tools=(), messages=tuple(turns)) if uses_tools(request) else request


def uses_tools(request: Request) -> bool:
    return bool(request.tools) or any("tool_calls" in each for each in request.messages or ())


def prompt_bytes(request: Request) -> int:
    """The UTF-8 length of all that the model is shown."""
    turns = request.messages
    shown = utf8_length(request.prompt or "") if turns is None else sum(map(_BYTES_OF_TURN, turns))
    shown += len(orjson.dumps(request.tools)) if request.tools else 0
    if not request.continuations:
        return shown
    # A server reads, and bills, the prompt again for each continuation.
    return sum(shown + utf8_length(text) for text in request.continuations)


def shared_bytes(request: Request) -> int:
    """The UTF-8 length of all but the last turn."""
    return sum(map(_BYTES_OF_TURN, (request.messages or ())[:-1]))


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage:
    """Billed tokens. The cache counts are part of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Token(NamedTuple):
    """One token of a scored text. A model leaves out what it cannot tell."""

    end: int
    """How many of the continuation's characters it and those before it cover."""
    log_prob: float
    greedy: bool | None = None
    """Whether no other token was likelier."""
    z_score: float | None = None
    """Of `log_prob`, among those of the tokens that the model itself would draw here."""
    digits: Mapping[str, float] | None = None
    """If it holds one of `Request.digits_at`: the log-probability of the token that each digit would make there.

    A digit is left out if the tokenizer would then split the text before this token in another way.
    """
    base: float | None = None
    """Its log-probability without the model's adapter."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reply:
    """A model's answer. `model` is the name under which it was served."""

    text: str
    finish: Finish = "stop"
    usage: Usage | None = None
    model: str | None = None
    log_probs: tuple[float, ...] | None = None
    """For each of the request's `continuations`, its natural log-probability, up to a constant that all share."""
    tokens: tuple[Token, ...] = ()
    """Those of the continuation, if the request was `per_token`."""
    reasoning: str = ""
    """All that came besides `text`: thoughts, tool calls, citations, further choices. A secret in it leaks too."""
    region: str | None = None
    """The region to which the server says that it confined the work, which may cost more."""


class Model(Protocol):
    """Your own model. Give it a `revision` as well, and a run folder will reuse its replies."""

    @property
    def name(self) -> str: ...

    @property
    def mode(self) -> str: ...

    async def generate(self, request: Request, /) -> Reply: ...
