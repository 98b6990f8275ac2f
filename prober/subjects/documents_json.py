"""The text in one record of a JSONL corpus."""

from collections.abc import Iterator
from typing import Any

from prober.subjects.limits import Unreadable, excerpt

# The first set that a record has in full is its text.
_USUAL_FIELDS = (
    ("text",),
    ("messages",),
    ("conversations",),
    ("contents",),
    ("prompt", "completion"),
    ("instruction", "input", "output"),
    ("instruction", "output"),
    ("content",),
)
_TURN_FIELDS = ("content", "value", "parts", "text", "tool_calls", "function", "arguments")


def record_text(record: dict[str, Any], number: int, text_field: str | None) -> str:
    """The text field of the record on line `number`, or its turns joined by newlines."""
    choices = _USUAL_FIELDS if text_field is None else ((text_field,),)
    fields = next((names for names in choices if all(name in record for name in names)), None)
    if fields is None:
        raise Unreadable(
            f"line {number:,} has no field {excerpt(text_field or 'text')}. "
            f"Name the one with the text in --text-field; it has {excerpt(', '.join(record))}."
        )
    if not all(isinstance(record[name], str | list | None) for name in fields):
        raise Unreadable(f"{excerpt(fields[0])} on line {number:,} is not text. Name another field with --text-field.")
    return "\n".join(_texts([record[name] for name in fields]))


def _texts(turns: list[Any]) -> Iterator[str]:
    pending: list[Any] = [turns]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending.extend(reversed(value))
        elif isinstance(value, dict):
            pending.extend(value.get(name) for name in reversed(_TURN_FIELDS))
