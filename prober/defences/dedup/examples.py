"""A record as it is compared: texts that may differ a little, and the rest, which may not."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from prober.files.delimited import split_cells
from prober.files.records import Record
from prober.files.shapes import Text, opened, shape_of, text_fields
from prober.files.values import Path, parsed

_PROSE_CHARACTERS = 80
_WORD_IN_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These match the last word of a field's name.
_STAMP = re.compile(r"(?:g|u|uu)?id|idx|index|at|ts|timestamp|created|updated|modified|signature")
_BOOKKEEPING = re.compile(r"meta|metadata|provenance|dataset|subset|split|shard|batch|dump|annotator|unnamed")
_ORIGIN = re.compile(
    r"n|no|num|number|row|line|seq|key|hash|sha|md|checksum|info|source|src|origin|url|uri|link|domain|file|filename"
    r"|path|version|licen[cs]e|author|model|time|date|datetime"
)
"""These may as well be what a prompt asks about."""
_GIVEN = re.compile(r"input|context|passage|paragraph|article|story")
_CHOICE = re.compile(r"(?:answer_?)?(?:choice|option|ending|sol)s?[_ ]?[a-j\d]?|(?:op|answer_?)?[a-e]")
_CONTENT = re.compile(r"(?:image|img|photo|audio|video|media|label|class|category|target|answer|correct|gold|tool)s?")
_MEDIA_FILE = re.compile(r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|svg|wav|mp[34]|flac|ogg|m4a|mov|webm|avi|mkv)(?:\?|$)")
_STAMP_VALUE = re.compile(r"(?i)\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")


class Example(NamedTuple):
    texts: list[Text]
    frame: list[object]
    """Roles, media, labels and every other value that is neither one of the texts nor metadata."""
    stamps: list[str]
    """The metadata of a table's row. Rows of short cells may be different people who differ in nothing else."""


def example_of(record: Record) -> Example:
    if record.form == "csv" and record.text_field is None:
        cells = split_cells(record.raw, record.separator)
        if len(cells) != len(record.fields) or not shape_of(record.fields):
            return _row(cells, [*record.columns, *[""] * len(cells)])
        record = replace(record, form="json")
    # A turn's time comes as a text. One that is really said stays among the leaves below.
    texts = [text for text in record.texts if not (text.role and _STAMP_VALUE.fullmatch(text.value))]
    said = {text.value for text in texts}
    inside = text_fields(record.fields, record.text_field)
    frame: list[object] = [(text.role, text.trained, text.field if len(inside) > 1 else "") for text in texts]
    for name in sorted(inside):
        if not isinstance(value := opened(inside[name]), str):
            leaves = _leaves(value, (name,), in_turns=True)
            frame += (each for each in leaves if not (isinstance(each[1], str) and each[1] in said))
    shape = shape_of(record.fields) if len(inside) > 1 else None
    if shape and shape.rejected:
        # Two answers may be nearly the same, and then which one is preferred is all that the pair teaches.
        better, worse = ([text.value.strip() for text in texts if text.field == name] for name in shape.required[-2:])
        frame.append(better < worse)
    # Other records go through a template of the user's own, which may take in any field.
    is_complete = not shape or shape.verbatim or any(text.role == "user" for text in texts)
    for name in sorted(record.fields.keys() - inside.keys()) if record.text_field is None else ():
        if not _is_metadata(name, record.fields[name], is_complete=is_complete):
            for path, value in _leaves(record.fields[name], (name,), in_turns=name in ("messages", "conversations")):
                is_prose = _is_prose(value)
                texts += [Text(value, name, "", False)] if is_prose else []
                frame.append(path if is_prose else (path, value))
    return Example(texts, frame, [])


def beside_question(record: Record) -> tuple[list[str], list[str]]:
    """What a record gives with its question, such as an input or a passage, and the choices that it offers."""
    given, choices = list[str](), list[str]()
    for name, held in record.fields.items():
        if isinstance(held, str) and _CHOICE.fullmatch(str(name).lower()):
            held = parsed(held) or held
        elif name == record.text_field or not (_is_beside(name) or name == "question"):
            continue
        for path, value in reversed([*_leaves(held, (name,), in_turns=False)]):
            keys = [key.lower() for key in path if isinstance(key, str)]
            if keys[-1] != "label" and ".".join(keys) != (record.text_field or "").lower():
                if any(map(_CHOICE.fullmatch, keys)):
                    choices.append(str(value))
                elif isinstance(value, str) and any(map(_GIVEN.fullmatch, keys)):
                    given.append(value)
    return given, choices


@lru_cache(1024)
def _is_beside(name: str) -> bool:
    return bool(_GIVEN.fullmatch(name.lower()) or _CHOICE.fullmatch(name.lower()))


def _row(cells: list[str], columns: list[str]) -> Example:
    row = Example([], [], [])
    for name, cell in zip(columns, cells, strict=False):
        if _is_metadata(name, cell, is_complete=False):
            row.stamps.append(cell)
        else:
            row.texts.append(Text(cell, name, "", True))
    return row


def _leaves(value: Any, path: Path, *, in_turns: bool) -> Iterator[tuple[Path, Any]]:
    """Empty values are left out, as a table of mixed shapes adds them. So are the ids and times of turns and calls."""
    pending = [(path, value, in_turns)]
    while pending:
        path, value, in_turns = pending.pop()
        if isinstance(value, dict):
            in_turns = in_turns and not _names_media(str(path[-1])) and not _names_media(str(value.get("type")))
            keys = (key for key in sorted(value, key=str) if not (in_turns and _is_stamp(str(key))))
            pending += (((*path, key), value[key], in_turns) for key in keys)
        elif isinstance(value, list | tuple):
            pending += (((*path, at), each, in_turns) for at, each in enumerate(value))
        elif value is not None and value != "":
            yield path, value


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and len(value) >= _PROSE_CHARACTERS and (" " in value or not value.isascii())


def _is_metadata(name: str, value: object, *, is_complete: bool) -> bool:
    """Whether a field says only which record this is, or when and where it was made.

    A record `is_complete` if trainers take its texts as they are, and add no other field.
    """
    words = _words(name)
    if _ORIGIN.fullmatch(words[-1]):
        is_named = is_complete
    else:
        is_stamp = isinstance(value, str) and _STAMP_VALUE.fullmatch(value)
        is_named = bool(is_stamp or _STAMP.fullmatch(words[-1]) or _BOOKKEEPING.fullmatch(words[-1]))
    if not is_named or any(map(_CONTENT.fullmatch, words)):
        return False
    # A `source` may be a retrieved passage, and a `url` a picture.
    return words[-1].startswith("meta") or not any(_is_content(leaf) for _, leaf in _leaves(value, (), in_turns=False))


def _is_content(value: object) -> bool:
    return isinstance(value, bytes) or _is_prose(value) or bool(isinstance(value, str) and _MEDIA_FILE.search(value))


@lru_cache(1024)
def _is_stamp(key: str) -> bool:
    last = _words(key)[-1]
    return bool(
        _STAMP.fullmatch(last) or last in ("time", "date", "datetime") or key == "metadata"
    ) and not _names_media(key)


@lru_cache(1024)
def _names_media(name: str) -> bool:
    return not {"image", "audio", "video", "file", "document"}.isdisjoint(_words(name))


@lru_cache(1024)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD_IN_NAME.findall(name)) or ("",)
