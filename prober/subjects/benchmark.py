"""A benchmark: a corpus whose documents are its items' questions, and the choice of the field that holds them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from prober.files.formats import DataFile
from prober.files.limits import Unreadable, excerpt, listed, reading
from prober.files.records import Record
from prober.files.shapes import text_paths
from prober.subjects.corpus import Corpus

_OPTION = "--question-field"


_QUESTIONS = (
    *("question", "problem", "problem_statement", "prompt", "query", "instruction", "input"),
    *("ctx", "goal", "premise", "sentence", "text"),
)
"""In order of preference."""
_SURE = _QUESTIONS[:3]
"""These mean the question at any depth."""
_INSIDE_A_QUESTION = (*_QUESTIONS, "stem", "body", "content")
_ANSWERS = ("answer", "solution", "output", "response", "completion", "target", "label", "choice", "option", "expla")
"""How the names of fields start that are never taken for the question."""
_MOSTLY = 0.8
_VARIED = 5
"""A field with fewer distinct texts, in many records, is an instruction or a category."""


@dataclass(frozen=True, kw_only=True)
class Benchmark(Corpus):
    kind = "benchmark"

    def documents(self) -> Iterator[Record]:
        for record in super().documents():
            record.may_lack_text = True
            yield record

    def open(self, file: Path, encoding: str | None) -> DataFile:
        return DataFile(file, encoding, text_field=self._choice(file, encoding)[0], option=_OPTION)

    def how_read(self, file: Path, encoding: str | None) -> str:
        return self._choice(file, encoding)[1]

    def _choice(self, file: Path, encoding: str | None) -> tuple[str | None, str]:
        """The field with the questions, and a note that names it. Plain text has none."""
        if (Benchmark, file) not in self.memo:
            with reading(file):
                self.memo[Benchmark, file] = _choose(
                    DataFile(file, encoding, text_field=self.text_field, option=_OPTION), encoding
                )
        choice: tuple[str | None, str] = self.memo[Benchmark, file]
        return choice


def _choose(opened: DataFile, encoding: str | None) -> tuple[str | None, str]:
    if opened.format in ("text", "arff"):
        if opened.text_field is not None:
            raise Unreadable(
                f"it is plain text, and has no field {excerpt(opened.text_field)}. Leave out --question-field."
            )
        if any(each.text.strip() in ("{", "[") for each in islice(opened.records(), 1)):
            raise Unreadable("it looks like JSON, whose lines are no questions. End its name in .json.")
        return None, "Read each line as a question."
    # Once a column is named, any first row passes for a header.
    is_bare = opened.format == "csv" and not DataFile(opened.path, encoding).top.columns
    if is_bare and opened.text_field not in opened.top.columns:
        raise Unreadable(
            "it seems to have no header. Add a first line that names its columns, such as question,A,B,C,D,answer "
            "for MMLU. If it has one, name the question's column with --question-field."
        )
    survey = _Survey(record.fields for record in opened.records())
    field = survey.question(opened.text_field)
    gaps = survey.total - survey.filled[field]
    note = f"Read the questions from {opened.place_of([field])}."
    note += f" It is empty in {gaps:,} of {survey.total:,} records." if gaps else ""
    return field if opened.array is None else f"{opened.array}.{field}", note


class _Survey:
    """What the fields of all of a file's records hold."""

    def __init__(self, records: Iterable[Mapping[str, Any]]) -> None:
        self.total = 0
        self.filled = Counter[str]()
        """The records that have text in each field."""
        self._names: set[str] = set()
        self._distinct: defaultdict[str, set[int]] = defaultdict(set)
        for record in records:
            self.total += 1
            self._names.update(map(_plain, record))
            for path, text in text_paths(record):
                self.filled[path] += 1
                if len(self._distinct[path]) < _VARIED:
                    self._distinct[path].add(hash(text))

    def question(self, named: str | None) -> str:
        """The field to audit. If `named` is an object, that is the question inside it."""
        if named is not None:
            found = _texts_at(named, list(self.filled))
            trouble = f"it has no field {excerpt(named)} with text"
        else:
            found = self._likely()
            trouble = "it has no field that is plainly the question"
            if len(found) == 1 and (filled := self.filled[found[0]]) < _MOSTLY * self.total:
                trouble = f"only {filled:,} of its {self.total:,} records have text in {excerpt(found.pop())}"
        if len(found) != 1:
            raise Unreadable(
                f"{trouble}. Name it with --question-field. The fields with text are: {listed(self.filled)}."
            )
        return found[0]

    def _likely(self) -> list[str]:
        varied = [path for path in self.filled if len(self._distinct[path]) == _VARIED]
        paths = varied if varied and self.total > 2 * _VARIED else list(self.filled)
        paths = [path for path in paths if not any(part.startswith(_ANSWERS) for part in _parts(path))]
        found: list[str] = []
        for name in _QUESTIONS:
            if outer := [top for top in _ending_in(name, paths) if "." not in top]:
                # A likelier name that lies deeper leaves both in doubt.
                return found + [each for top in outer for each in _texts_at(top, paths)]
            if name in _SURE and not found:
                found = [each for top in _ending_in(name, paths) for each in _texts_at(top, paths)]
        return found or (paths if len(self.filled) == 1 and self._names.isdisjoint(_QUESTIONS) else [])


def _ending_in(name: str, paths: Sequence[str]) -> set[str]:
    """The fields of that name, whether they hold text or an object with some."""
    return {".".join(path.split(".")[: _parts(path).index(name) + 1]) for path in paths if name in _parts(path)}


def _texts_at(field: str, paths: Sequence[str]) -> list[str]:
    inner = [path for path in paths if f"{path}.".startswith(f"{field}.")]
    return [path for path in inner if _plain(path[len(field) + 1 :]) in ("", *_INSIDE_A_QUESTION)] or inner


def _plain(name: str) -> str:
    return name.strip().lower()


def _parts(path: str) -> list[str]:
    return _plain(path).split(".")
