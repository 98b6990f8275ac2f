"""Telling which format a corpus has."""

from random import Random

from prober.defences.planting.json_lines import json_shape
from prober.defences.planting.lines import TextCorpus
from prober.defences.planting.shapes import PlainText, Shape
from prober.defences.planting.table_rows import Table, looks_like_a_table
from prober.errors import UsageError, unknown_name

_FORMATS = ("text", "jsonl", "chat", "csv")
_OPTION_FORMATS = {"--text-field": "jsonl", "--column": "csv"}


def shape_of(corpus: TextCorpus, format: str | None, text_field: str | None, column: str | None, rng: Random) -> Shape:
    """The corpus's shape, after a check of all its records."""
    if format is not None and format not in _FORMATS:
        raise UsageError(unknown_name("format", format, _FORMATS))
    found = format or _detect(corpus, has_columns=column is not None)
    for (option, needed), value in zip(_OPTION_FORMATS.items(), (text_field, column), strict=True):
        if value is not None and found != needed:
            raise UsageError(
                f"{option} is for {needed}, and {corpus.path} is read as {found}. Drop it or set --format."
            )
    if found == "text":
        return PlainText(corpus.places)
    return Table(corpus, column, rng) if found == "csv" else json_shape(corpus, format, text_field, rng)


def _detect(corpus: TextCorpus, *, has_columns: bool) -> str:
    if corpus.suffix == ".xml":
        raise UsageError(f"{corpus.path} is XML, which added lines would corrupt. Export it as text, JSONL or CSV.")
    if corpus.is_json:
        if corpus.head.lstrip().startswith("["):
            raise UsageError(f"{corpus.path} starts with a JSON array. Save it as JSONL, with one object on each line.")
        return "jsonl"
    return "csv" if has_columns or corpus.suffix in (".csv", ".tsv") or looks_like_a_table(corpus.head) else "text"
