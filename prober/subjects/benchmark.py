"""A benchmark: a corpus whose documents are its items' questions."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from prober.subjects.corpus import Corpus
from prober.subjects.documents import CorpusFile, open_corpus_file
from prober.subjects.fields import Survey
from prober.subjects.files import reading
from prober.subjects.limits import Unreadable, excerpt


@dataclass(frozen=True, kw_only=True)
class Benchmark(Corpus):
    def open(self, file: Path, encoding: str | None) -> CorpusFile:
        return open_corpus_file(file, text_field=self._choice(file, encoding)[0], encoding=encoding, questions=True)

    def how_read(self, file: Path, encoding: str | None) -> str:
        return self._choice(file, encoding)[1]

    def _choice(self, file: Path, encoding: str | None) -> tuple[str | None, str]:
        """The field with the questions, and a note that names it. Plain text has none."""
        if (Benchmark, file) not in self.memo:
            with reading(file):
                self.memo[Benchmark, file] = _choose(
                    open_corpus_file(file, text_field=self.text_field, encoding=encoding, questions=True)
                )
        choice: tuple[str | None, str] = self.memo[Benchmark, file]
        return choice


def _choose(opened: CorpusFile) -> tuple[str | None, str]:
    if opened.format == "text":
        if opened.field is not None:
            raise Unreadable(f"it is plain text, and has no field {excerpt(opened.field)}. Leave out --question-field.")
        if any(each.text.strip() in ("{", "[") for each in islice(opened.documents, 1)):
            raise Unreadable("it looks like JSON, whose lines are no questions. End its name in .json.")
        return None, "Read each line as a question."
    survey = Survey(opened.records)
    advice = "If it has no header, add one. " if opened.format == "csv" and opened.header is None else ""
    field = survey.question(opened.field, advice)
    gaps = survey.total - survey.filled[field]
    note = f"Read the questions from {opened.place_of([field])}."
    note += f" It is empty in {gaps:,} of {survey.total:,} records." if gaps else ""
    return field if opened.array is None else f"{opened.array}.{field}", note
