"""What the server needs of a wire protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prober_providers.exchange import Finish, Request, Usage

Json = dict[str, Any]


class Rejection(Exception):
    """An error response, before a protocol puts it in its vendor's shape."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.retry_after = retry_after


@dataclass(frozen=True, kw_only=True, slots=True)
class Breakpoints:
    """Where a request asks to be cached."""

    after: Sequence[int]
    """Each is a number of turns."""
    lifetime: float
    look_back: int = 0
    """How many turns before a breakpoint an entry is still found."""
    key: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Call:
    """A well-formed request."""

    model: str
    request: Request
    stop: Sequence[str] = ()
    echo: bool = False
    log_probs: bool = False
    prompts: Sequence[str] = ()
    """Several texts to echo. The request holds them end to end."""
    breakpoints: Breakpoints | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Answer:
    """A reply as it is billed and sent."""

    text: str
    finish: Finish
    usage: Usage
    model: str
    stopped_by: str | None = None
    log_probs: Sequence[tuple[str, float]] | None = None
    """Each token of the prompt and the reply, with its log-probability."""
    echoes: Sequence[Sequence[tuple[str, float]] | None] = ()
    """The same for each of the call's `prompts`."""


class Meter(NamedTuple):
    """Where one limit stands. `remaining` is of the current window, and `full_in` is in seconds."""

    unit: str
    per_minute: int
    remaining: int
    full_in: float


class WireProtocol(Protocol):
    def parse(self, body: bytes, headers: Mapping[str, str]) -> Call:
        """Read a request, or raise `Rejection`."""

    def reply(self, call: Call, answer: Answer) -> Json:
        """The body of a 200. Raises `Rejection` if the vendor reports this outcome as an error."""

    def empty(self, call: Call) -> Json:
        """The body of a 200 that holds no reply."""

    def error(self, rejection: Rejection) -> Json: ...

    def limited_tokens(self, call: Call, estimated_input: int, usage: Usage | None) -> int:
        """What the vendor takes from its token limit. `usage` is None until the model has answered."""

    def rate_headers(self, meter: Meter) -> dict[str, str]:
        return {}


class Fields(BaseModel):
    """Part or all of a request. Unknown fields are ignored, as compatible servers ignore them."""

    model_config = ConfigDict(strict=True)

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "body"
            param = str(first["loc"][0]) if first["loc"] else None
            raise Rejection(400, f"{place}: {first['msg']}", param=param) from error


class Body(Fields):
    """The fields that OpenAI's and Anthropic's requests all have."""

    model: str = Field(min_length=1)
    stream: Literal[False] | None = None


class Part(BaseModel):
    text: str
    cache_control: dict[str, str] | None = None
    prompt_cache_breakpoint: dict[str, str] | None = None


class TextPart(Part):
    type: Literal["text"]


def marked_turns(contents: Sequence[str | Sequence[Part]], field: str) -> list[int]:
    """The number of turns up to each one that has a part with this field."""
    parts = (() if isinstance(content, str) else content for content in contents)
    return [count for count, each in enumerate(parts, 1) if any(getattr(part, field) for part in each)]


def plain_text(content: str | Sequence[Part]) -> str:
    return content if isinstance(content, str) else "".join(part.text for part in content)
