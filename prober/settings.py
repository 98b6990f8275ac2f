"""Declaring settings, and reading them from TOML and arguments, with mistakes reported in one line.

An option is declared once, as a pydantic field. Its docstring's first paragraph is its help, a `Flag` in its
annotation puts it on the command line, and a `Client` in the service's form.
"""

import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, is_dataclass
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from prober.errors import UsageError, unknown_name
from prober.files.limits import Unreadable
from prober.files.text import NotText, read_unicode


class Topic(StrEnum):
    """The headings of `prober run --help`, in order."""

    SUBJECTS = "What to audit"
    MODELS = "Models"
    COST = "Cost and time"
    VERDICTS = "Probes and verdicts"
    GATES = "Gates"
    READING = "Reading files"
    PROMPTS = "Prompts"
    PII = "Canaries and PII"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Flag:
    topic: str
    metavar: str | None = None
    """What its value is called. A switch has none. In TOML, a FILE, DIR or SOURCE is relative to the file."""
    _: KW_ONLY
    name: str | None = None
    """If it is not the field's. A switch with a name has no --no- form."""
    each: Callable[[Sequence[str]], Any] | None = None
    """It may be repeated, and this makes the field's value of all that were given."""
    once: bool = False
    """Refuse a second value, for a file that would otherwise be dropped without a word, and pass for audited."""
    help: str | None = None
    """For a field's second flag."""


class Client:
    """A client of the service may set the field, within its own bounds and these: arguments of `Field`."""

    def __init__(self, **bounds: Any) -> None:
        self.bounds = bounds


class Shape(NamedTuple):
    """How a field is written in a flag or a form."""

    kind: type
    """bool, int, float, str or Path; dict, for what only JSON can say; or object, for whatever else text may become."""
    repeats: bool


def shape_of(annotation: Any) -> Shape:
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return shape_of(members[0])
    if origin in (Union, UnionType):
        shapes = [shape_of(each) for each in members if each is not NoneType]
        # Whatever may be a path is one, and text can say what a number can.
        return min(shapes, key=lambda shape: (Path, object, str, float, int, bool, dict).index(shape.kind))
    if origin is Literal:
        return shape_of(type(members[0]))
    if not isinstance(origin, type):
        return Shape(object, False)
    if origin is Decimal:
        return Shape(float, False)
    if issubclass(origin, Enum):
        return shape_of(type(next(iter(origin)).value))
    for kind in (bool, int, float, str, Path):
        if issubclass(origin, kind):
            return Shape(kind, False)
    if issubclass(origin, Sequence | Set):
        item = shape_of(members[0] if members else str)
        return Shape(dict, False) if item.repeats or item.kind is dict else Shape(item.kind, True)
    return Shape(dict if issubclass(origin, Mapping | BaseModel) or is_dataclass(origin) else object, False)


def help_of(field: FieldInfo) -> str:
    return (field.description or "").partition("\n\n")[0]


def read_text(path: Path) -> str:
    """A settings file, as any common editor saves it."""
    try:
        return read_unicode(path).replace("\r\n", "\n").replace("\r", "\n")
    except NotText:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except Unreadable as error:
        raise error.about(str(path)) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Use plain spaces and quotes, and 'single' ones for Windows paths."
        ) from error


def explain(error: ValidationError, known_keys: Iterable[str]) -> str:
    """The first thing that pydantic refused, as a sentence."""
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return unknown_name("setting", path[-1], set(known_keys) - {path[-1]})
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if path and path[0] in ("headers", "auth"):  # What was put there may be a key.
        return f"{path[0]} is wrong: {message.rstrip('.')}."
    return f"{'.'.join(path) or 'A setting'} cannot be {problem['input']!r}: {message.rstrip('.')}."
