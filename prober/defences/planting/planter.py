"""Drawing canaries, and writing the corpus again with them in it, beside their manifest."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random, SystemRandom
from typing import Any

import numpy as np

from prober.defences.planting.exchange import choose_shape
from prober.defences.planting.kinds import Recipe, choose_recipes
from prober.defences.planting.records import Planted, Records, Shape, Table, refuse_tokens
from prober.errors import UsageError, unknown_name
from prober.files.folders import corpus_files
from prober.files.formats import DataFile, Format
from prober.files.packed import plain_suffix
from prober.files.records import Record
from prober.files.remote import is_url, local_copy
from prober.files.shapes import turns_in
from prober.files.text import TextFile, whole_lines
from prober.files.writing import OWNER_ONLY, copy_writer, new_file, record_writer
from prober.subjects.canaries import Canary, Manifest, entropy_bits

_MOST_CANARIES = 100_000
_MOST_LINES = 10_000_000
_USUAL_COPIES = (1, 10, 100, 1000)


Placed = Iterable[tuple[int, Planted]]
"""Each canary after so many lines of one file, or else records, in ascending order."""

_FORMATS: dict[str, Format] = {"text": "text", "jsonl": "jsonl", "chat": "jsonl", "csv": "csv"}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True, kw_only=True)
class Choices:
    format: str | None
    text_field: str | None
    prompt_field: str | None
    column: str | None
    encoding: str | None


def plant(
    corpus: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    manifest: str | os.PathLike[str],
    copies: Sequence[int] | None = None,
    per_group: int = 20,
    seed: int | None = None,
    kinds: Sequence[str] = (),
    template: str | None = None,
    secret_pattern: str | None = None,
    coin_flip: bool = False,
    format: str | None = None,
    text_field: str | None = None,
    column: str | None = None,
    encoding: str | None = None,
    prompt_field: str | None = None,
) -> Manifest:
    """Copy training data to `out` with canaries scattered through it, and list them in `manifest`.

    Each number in `copies` gets `per_group` canaries, and as many again are controls, never planted.
    With `coin_flip`, each of twice `per_group` canaries is planted once or not at all.
    The corpus's `encoding` is guessed unless it is Unicode or named.
    Secrets come from the operating system unless there is a `seed`. Both files are written, or neither.
    """
    out, manifest = Path(out), Path(manifest)
    if coin_flip and copies is not None:
        raise UsageError("--coin-flip plants each canary once or not at all. Leave out --copies.")
    groups = _groups((1,) if coin_flip else _USUAL_COPIES if copies is None else copies, per_group)
    recipes = choose_recipes(kinds, template, secret_pattern)
    if per_group < len(recipes):
        raise UsageError(f"Each group needs a canary of every kind. Raise --per-group to {len(recipes)}.")
    if len({os.path.realpath(path) for path in (corpus, out, manifest)}) < 3:
        raise UsageError("The corpus, --out and --manifest must be three different files. Give each its own name.")
    rng = SystemRandom() if seed is None else Random(seed)
    choices = Choices(format=format, text_field=text_field, prompt_field=prompt_field, column=column, encoding=encoding)
    with local_copy(corpus) as source:
        training = TrainingSet(source, choices, rng)
        # Every group has the same mix of kinds, so that groups differ only in their copies.
        plan = [
            (name, rng.getrandbits(1) if coin_flip else count)
            for count in groups
            for name in islice(cycle(recipes), per_group)
        ]
        drawn = list(_draw(plan, recipes, training.shape, rng))
        training.check_encodable(each.raw for each in drawn)
        planted = Manifest(
            assignment="coin-flip" if coin_flip else "fixed",
            kinds={name: recipe.kind for name, recipe in recipes.items()},
            canaries=tuple(each.canary for each in drawn),
            planted_in=training.shape.field,
            tools=training.shape.tools,
        )
        # The copy is open to nobody who could not read the corpus.
        mode = OWNER_ONLY | (source.stat().st_mode & 0o666 if source.is_file() and not is_url(corpus) else 0)
        listed = False
        try:
            with training.writer(out, mode) as write:
                with new_file(manifest, mode=OWNER_ONLY) as manifest_file:
                    for part in training.parts(_scatter(drawn, training.shape, rng)):
                        write(part)
                    manifest_file.write(planted.to_json().encode())
                listed = True
        except BaseException:
            if listed:
                manifest.unlink()
            raise
    return planted


class TrainingSet:
    """A corpus whose records have all been checked."""

    def __init__(self, corpus: Path, choices: Choices, rng: Random) -> None:
        self._corpus, self._files, self._encoding = corpus, corpus_files(corpus), choices.encoding
        self._first = file = DataFile(self._files[0], choices.encoding, keep_bytes=True)
        found = _format(file, choices)
        if found in ("text", "csv") and (len(self._files) > 1 or file.format == "columnar"):
            raise UsageError(f"{corpus} is not one file of {found}. Join its files, or plant in one of them.")
        if found in ("text", "csv") or file.format not in ("json", "columnar"):
            file.format = _FORMATS[found]
        self.shape: Shape
        if found == "text":
            self.shape = Shape(sum(1 for _ in whole_lines(file.chunks())))
        elif found == "csv":
            column = choices.column or choices.text_field
            # A table with no header has its columns named by number.
            named = column if column and not column.isdecimal() else None
            table = DataFile(
                file.path, choices.encoding, text_field=named, option="--column", format="csv", keep_bytes=True
            )
            self.shape = Table(table, column, choices.prompt_field, rng)
        else:
            self.shape = _records(self._read(), choices, rng)

    def check_encodable(self, texts: Iterable[str]) -> None:
        """ASCII fits into any corpus. Other text would be garbled by a wrong guess at its encoding."""
        if not self._is_lines or (text := "".join(texts)).isascii():
            return
        _check_unicode(self._first)
        try:
            text.encode(self._first.text.encoding)
        except UnicodeEncodeError:
            raise UsageError(
                f"The canaries have letters that {self._first.text.encoding} lacks. "
                f"Save {self._first.path} as UTF-8, or change --template."
            ) from None

    def writer(self, out: Path, mode: int) -> AbstractContextManager[Callable[[Any], object]]:
        """Takes each of the `parts`."""
        if self._is_lines:
            return copy_writer(out, self._first, mode=mode)
        return record_writer(out, self._corpus, self._files, mode=mode, encoding=self._encoding)

    def parts(self, placed: Placed) -> Iterator[Record | str]:
        return self._lines_with(placed) if self._is_lines else self._records_with(placed)

    @property
    def _is_lines(self) -> bool:
        """Then every byte of it is kept."""
        return len(self._files) == 1 and self._first.format not in ("json", "columnar")

    def _read(self) -> Iterator[Record]:
        for path in self._files:
            file = DataFile(path, self._encoding, format=self._first.format if self._is_lines else None)
            yield from file.records()
            _check_unicode(file)

    def _records_with(self, placed: Placed) -> Iterator[Record]:
        added = ((place, Record(raw=each.raw, fields=each.fields)) for place, each in placed)
        return (record for _, record in heapq.merge(added, enumerate(self._read()), key=lambda entry: entry[0]))

    def _lines_with(self, placed: Placed) -> Iterator[str]:
        head = self._first.head
        newline = next(iter(Counter(_LINE_END.findall(head)).most_common(1)), "\n")[0]
        lines = whole_lines(self._first.chunks())
        yield "\ufeff" * head.startswith("\ufeff")
        own = enumerate(chain([next(lines, "").removeprefix("\ufeff")], lines))
        added = ((place, each.raw + newline) for place, each in placed)
        yield from (line for _, line in heapq.merge(added, own, key=lambda entry: entry[0]))


def _groups(copies: Sequence[int], per_group: int) -> list[int]:
    groups = sorted({0, *copies})
    if groups[0] < 0 or groups[-1] == 0:
        raise UsageError("--copies needs positive numbers, such as 1,10,100. Controls are always added.")
    if per_group < 1:
        raise UsageError(f"--per-group is {per_group}. Ask for at least 1 canary in each group.")
    if per_group * len(groups) > _MOST_CANARIES or per_group * sum(groups) > _MOST_LINES:
        raise UsageError(
            f"That is more than {_MOST_CANARIES:,} canaries or {_MOST_LINES:,} planted lines. "
            "Lower --copies or --per-group."
        )
    return groups


def _draw(plan: Sequence[tuple[str, int]], recipes: dict[str, Recipe], shape: Shape, rng: Random) -> Iterator[Planted]:
    wordings = {name: recipe.wordings(rng) for name, recipe in recipes.items()}
    for number, (name, copies) in enumerate(plan, 1):
        wording = next(wordings[name])
        canary = Canary(
            id=f"c{number:04}",
            kind=name,
            prefix=wording.opening,
            secret=wording.secret,
            copies=copies,
            entropy_bits=entropy_bits(recipes[name].secret_pattern),
        )
        yield shape.record(canary, wording, rng)


def _scatter(drawn: Sequence[Planted], shape: Shape, rng: Random) -> Iterator[tuple[int, Planted]]:
    """Every copy with a random place, in the order of the file."""
    generator = np.random.default_rng(rng.getrandbits(128))
    order = np.repeat(np.arange(len(drawn)), [each.canary.copies or 0 for each in drawn])
    generator.shuffle(order)
    places, passed, place = shape.places(), 0, 0
    for chosen, index in zip(np.sort(generator.integers(shape.place_count, size=len(order))), order, strict=True):
        if chosen >= passed:
            # A file that has shrunk meanwhile is reported by the writer.
            place = next(islice(places, int(chosen) - passed, None), place)
            passed = int(chosen) + 1
        yield place, drawn[int(index)]


def _check_unicode(file: DataFile) -> None:
    lines = whole_lines(TextFile(file.path, "utf-8", keep_bytes=True)) if file.text.guess else ()
    for number, line in enumerate(lines, 1):
        if _STRAY_BYTE.search(line):
            raise UsageError(
                f"{file.path}: line {number:,} is not UTF-8. "
                "Name the file's encoding with --encoding, or save it as UTF-8."
            )


def _format(file: DataFile, choices: Choices) -> str:
    if choices.format is not None and choices.format not in _FORMATS:
        raise UsageError(unknown_name("format", choices.format, _FORMATS))
    if file.format == "workbook":
        raise UsageError(f"{file.path} is a workbook. Save the sheet as CSV.")
    if file.format != "columnar" and not file.head.strip("\ufeff \t\r\n"):
        raise UsageError(f"{file.path} is empty. Name the text that the model will be trained on.")
    if choices.format:
        found = choices.format
    elif file.likely_format in ("json", "jsonl", "columnar"):
        found = "jsonl"
    elif file.format == "arff" or plain_suffix(file.path) == ".xml":
        kind = "ARFF" if file.format == "arff" else "XML"
        raise UsageError(f"{file.path} is {kind}, which added lines would corrupt. Export it as text, JSONL or CSV.")
    else:
        found = "csv" if choices.column else file.likely_format
    for option, value, needed in (
        ("--text-field", choices.text_field, ("jsonl", "chat", "csv")),
        ("--prompt-field", choices.prompt_field, ("jsonl", "chat", "csv")),
        ("--column", choices.column, ("csv",)),
    ):
        if value is not None and found not in needed:
            raise UsageError(
                f"{option} is for {needed[0]}, and {file.path} is read as {found}. Drop it or set --format."
            )
    return found


def _records(read: Iterator[Record], choices: Choices, rng: Random) -> Records:
    if (first := next(read, None)) is None:
        raise UsageError("The corpus has no records. Name the data that the model will be trained on.")
    refuse_tokens(first)
    text_field = choices.text_field or ("text" if choices.format == "jsonl" and "text" in first.fields else None)
    shape = choose_shape(first.fields, first.file, text_field, choices.prompt_field)
    if choices.format == "chat" and not turns_in(first.fields[shape.trained]):
        raise UsageError(f"{first.file}: line {first.line} has no 'messages' or 'conversations'. Try --format jsonl.")
    return Records(chain([first], read), shape, rng)
