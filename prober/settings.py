"""Reading settings from TOML and arguments, with mistakes reported in one line."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prober.errors import UsageError, unknown_name
from prober.files.limits import Unreadable
from prober.files.text import NotText, read_unicode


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
