"""The one model of a record: its fields, the texts that a model meets in it, and its values where they are written."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from prober.files.delimited import cells_in
from prober.files.limits import Unreadable, excerpt, listed
from prober.files.shapes import KNOWN, Fields, Text, text_fields, texts_of
from prober.files.values import DECODER, Edit, Value, edited

_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:id|uid|uuid|guid|idx))|.*[a-z](?:Id|ID)")


@dataclass(kw_only=True)
class Record:
    """A line or paragraph of plain text, a row of CSV, a JSON object, or a row of Parquet or Arrow."""

    file: str = ""
    number: int = 0
    """Its place among the records of its file, from 1."""
    line: int = 0
    """The line of its file on which it starts, from 1. In Parquet and Arrow, its row."""
    raw: str
    """As it stands in the file, without the line end after it. A row of Parquet or Arrow is given as JSON."""
    form: Literal["text", "csv", "json"] = "text"
    fields: Fields = field(default_factory=dict)
    text_field: str | None = None
    """The field that the user named as the text."""
    may_lack_text: bool = False
    separator: str = ","
    columns: Sequence[str] = ()
    stored: Fields | None = None
    """A row of Parquet or Arrow, as its schema has it."""

    @property
    def id(self) -> str | None:
        """The value of its id field, if it has one."""
        names = sorted(filter(_ID_NAME.fullmatch, self.fields), key=lambda name: name.lower() != "id")
        return next((str(self.fields[name]) for name in names if isinstance(self.fields[name], str | int)), None)

    @property
    def is_its_text(self) -> bool:
        """Whether a model meets it just as it is written."""
        return self.form == "text" or (self.form == "csv" and self.text_field is None)

    @cached_property
    def texts(self) -> list[Text]:
        """In the order in which a model meets them. Raises a UsageError if it is of no known shape."""
        if self.is_its_text:
            return [Text(self.raw, "", "", True)]
        fields = text_fields(self.fields, self.text_field)
        if fault := None if self.may_lack_text else self._fault(fields):
            raise Unreadable(fault).about(self.file)
        return list(texts_of(self.fields, fields))

    @property
    def text(self) -> str:
        return self.raw if self.is_its_text else "\n".join(text.value for text in self.texts)

    def line_at(self, newlines: int) -> int:
        """The line of the file on which the text stands that comes after so many of its own line breaks."""
        return self.line + (0 if self.form == "json" else newlines)

    def values(self) -> Iterator[Value]:
        """All of them, of every field. They lead back to `raw`."""
        cells = cells_in(self.raw, self.separator, self.columns) if self.form == "csv" else [Value(self.raw)]
        leaves = (leaf for cell in cells for leaf in cell.leaves())
        # Only a list of lists can be a map.
        return (_in_maps(leaf, self.stored) for leaf in leaves) if self.stored and "[[" in self.raw else leaves

    def text_values(self) -> Iterator[Value]:
        """Those in the texts. They lead back to `text`."""
        if self.is_its_text:
            return self.values()
        starts = accumulate((len(text.value) + 1 for text in self.texts), initial=0)
        texts = (Value(text.value, (text.field,), start=at) for text, at in zip(self.texts, starts, strict=False))
        return (leaf for text in texts for leaf in text.leaves())

    def edited(self, edits: Iterable[Edit]) -> "Record":
        """A copy to write, with these `edits` of its `values` and no other change. `fields` stays as it was."""
        if (raw := edited(self.raw, edits)) == self.raw:
            return self
        return replace(self, raw=raw, stored=self.stored and _merged(self.stored, DECODER.decode(raw)))

    def _fault(self, fields: Fields) -> str | None:
        if not fields and self.form == "csv":
            return f"the row at line {self.line:,} ends before {excerpt(self.text_field or '')}. Complete or remove it."
        if not fields:
            return (
                f"line {self.line:,} has no field {excerpt(self.text_field or 'text')}"
                f"{'' if self.text_field else f', and is of no shape that Prober knows ({KNOWN})'}. "
                f"Name the one with the text in --text-field; it has {listed(self.fields)}."
            )
        for name in (name for name, value in fields.items() if not isinstance(value, str | list | dict | None)):
            return f"{excerpt(name)} on line {self.line:,} is not text. Name another field with --text-field."
        return None


def _in_maps(value: Value, held: Any) -> Value:
    """A map of Arrow's is a list of pairs. Its values get the paths that they would have in an object."""
    path, kind = list[str | int](), value.kind
    for step in value.path:
        if isinstance(held, tuple) and isinstance(held[0], str | bytes):
            path[-1], kind = _as_text(held[0]), "key" if step == 0 else kind
        else:
            path.append(step)
        held = held[step] if type(held) in (dict, list, tuple) else None
    return replace(value, path=(*path,), kind=kind)


def stored_as_json(row: Fields) -> str:
    return json.dumps(row, ensure_ascii=False, default=_as_text)


def _as_text(value: object) -> str:
    """Some writers store text as bytes. A picture is no text."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return ""


def _merged(old: Any, new: Any) -> Any:
    """`old` with the changes that its JSON has in `new`. A column of numbers has no room for text, and gets null."""
    if isinstance(old, dict):
        return {key: _merged(value, each) for (key, value), each in zip(old.items(), new.values(), strict=True)}
    if isinstance(old, list | tuple):
        return type(old)(map(_merged, old, new))
    if isinstance(old, str):
        return new
    if not isinstance(new, str) or new == _as_text(old):
        return old
    return new.encode() if isinstance(old, bytes) else None
