"""A benchmark: a corpus whose documents are its items' questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from prober.files.formats import DataFile
from prober.files.limits import Unreadable, excerpt, reading
from prober.files.records import Record
from prober.subjects.corpus import Corpus
from prober.subjects.fields import Survey

_OPTION = "--question-field"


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
    survey = Survey(record.fields for record in opened.records())
    field = survey.question(opened.text_field)
    gaps = survey.total - survey.filled[field]
    note = f"Read the questions from {opened.place_of([field])}."
    note += f" It is empty in {gaps:,} of {survey.total:,} records." if gaps else ""
    return field if opened.array is None else f"{opened.array}.{field}", note
