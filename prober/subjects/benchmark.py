"""A benchmark: a corpus whose documents are its items' questions."""

from dataclasses import dataclass
from pathlib import Path

from prober.errors import UsageError
from prober.subjects.corpus import Corpus
from prober.subjects.documents import open_corpus_file
from prober.subjects.limits import excerpt

_USUAL_NAMES = (
    *("question", "problem", "problem_statement", "prompt", "query", "instruction", "input"),
    *("ctx", "goal", "premise", "sentence", "text"),
)
"""In order of preference."""


@dataclass(frozen=True, kw_only=True)
class Benchmark(Corpus):
    def field_of(self, file: Path, encoding: str | None) -> str | None:
        """None for plain text, which has a question on each line."""
        opened = open_corpus_file(file, text_field=self.text_field, encoding=encoding)
        if opened.format == "text" and self.text_field is None:
            return None
        names = {name.strip().lower(): name for name in opened.text_fields}
        if self.text_field is not None:
            if self.text_field in opened.text_fields:
                return self.text_field
            trouble = f"has no field {excerpt(self.text_field)} with text"
        elif found := next((names[name] for name in _USUAL_NAMES if name in names), None):
            return found
        elif len(names) == 1:
            return opened.text_fields[0]
        else:
            trouble = "has no field that is plainly the question"
        listed = ", ".join(map(excerpt, opened.text_fields[:12])) or "none"
        first = "If it has no header, add one. " if opened.format == "csv" and opened.header is None else ""
        raise UsageError(f"{file} {trouble}. {first}Name it with --question-field. The fields with text are: {listed}.")
