"""The root of the error tree, which `prober.errors` draws whole."""

from collections.abc import Iterable
from difflib import get_close_matches


class ProberError(Exception):
    """Any error that Prober raises. Its message names the cause and the fix."""


class UsageError(ProberError):
    """A setting or a named file is wrong. Nothing was sent."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """One line that refuses `name` and offers the nearest valid one, or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?"
    return f"Unknown {kind} {name!r}. Use one of: {', '.join(choices)}."
