"""Flags that several commands take. Each is None unless given, and is named like its field of `Audit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from prober.errors import UsageError

_T = TypeVar("_T")


def option(help_text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False)


def switch(help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, show_default=False)


def only(values: Sequence[_T] | None, flag: str) -> _T | None:
    """For a file that would otherwise be dropped without a word, and pass for audited."""
    if values and len(set(values)) > 1:
        raise UsageError(f"{flag} is given {len(values)} times, and takes one. Join the files, or run each apart.")
    return values[0] if values else None


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, (), [])}


Header = Annotated[bool | None, switch("Whether tables start with column names.")]
Separator = Annotated[str | None, option("The tables' separator, if it is guessed wrongly.", "CHAR")]
Encoding = Annotated[str | None, option("The files' encoding, if it is guessed wrongly.", "NAME")]
SkipRows = Annotated[int | None, option("Lines above each table.", "N")]
Sheet = Annotated[str | None, option("The sheet to read from a workbook, or the list from a JSON file.", "NAME")]
Queries = Annotated[int | None, option("Per probe and table. Without it, a run stops once decided.", "N")]
Alpha = Annotated[float | None, option("The accepted chance of a wrong accusation (0.05).", "A")]
Seed = Annotated[int | None, option("Decides which rows are asked about (0).", "N")]
Mask = Annotated[list[str] | None, option("A column that counts in no hit. Repeatable.", "COLUMN")]
Target = Annotated[str | None, option("The column to complete or predict.", "COLUMN")]
PrefixRows = Annotated[int | None, option("Rows shown before the one to complete (10).", "N")]
Region = Annotated[
    list[str] | None, option("A country whose phone numbers need no country code (US). Repeatable.", "CODE|none")
]
Names = Annotated[bool | None, switch("Find people's names in prose too, with a pretrained model.", "--names")]
NamesModel = Annotated[str | None, option("The token-classification model for --names, which it implies.", "NAME")]
Folder = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
Everything = Annotated[bool, switch("Take in all that the folder holds, not only its latest command.", "--all")]
Json = Annotated[bool, switch("Print JSON and nothing else.", "--json")]
