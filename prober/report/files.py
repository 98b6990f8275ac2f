"""The files that a run leaves beside its store."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from prober.errors import StoreError
from prober.report import sentences
from prober.report.figures import sheet_name
from prober.report.page import Prompts, report_page
from prober.report.text import printable, spreadsheet_text
from prober.results import FINDING_COLUMNS, VERDICT_COLUMNS, Gate, Result, finding_row, verdict_row

REPORT = "report.html"
_SHEETS = ("samples", "items")
"""The details that get a file of their own."""
_MOST_ROWS = 50
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#]")
# GitHub makes links and mentions of these even when they are escaped.
_LINKED = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)")


def write_outputs(result: Result, folder: Path) -> None:
    _replace(folder / "results.json", result.to_json() + "\n")
    _replace(folder / "results.csv", csv_text([FINDING_COLUMNS, *map(finding_row, result.findings)]))
    _replace(folder / "verdicts.csv", csv_text([VERDICT_COLUMNS, *map(verdict_row, result.verdicts)]))
    _replace(folder / "summary.md", markdown_summary(result))
    for finding in result.findings:
        for kind in _SHEETS:
            if sheet := finding.details.get(kind):
                _replace(folder / sheet_name(kind, finding), csv_text([sheet["columns"], *sheet["rows"]]))


def write_report(result: Result, prompts: Prompts, folder: Path) -> None:
    _replace(folder / REPORT, report_page(result, prompts))


def outputs_in(folder: Path) -> list[Path]:
    named = (folder / name for name in ("results.json", "results.csv", "verdicts.csv", "summary.md", REPORT))
    sheets = (path for kind in _SHEETS for path in sorted(folder.glob(f"{kind}-*-{'[0-9a-f]' * 8}.csv")))
    return [*filter(Path.exists, named), *sheets]


def remove_outputs(folder: Path) -> None:
    """So that a killed run does not leave an earlier command's results standing as its own."""
    for path in outputs_in(folder):
        with suppress(OSError):
            path.unlink()


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _replace(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file is whole, old or new, and readable by its owner alone."""
    draft = None
    try:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        draft = Path(name)
        with os.fdopen(descriptor, "wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        fix = "Free some disk space or close the file" if path.parent.is_dir() else "Make its folder"
        raise StoreError(f"Cannot write {path}: {error.strerror}. {fix}, then run again.") from error
    finally:
        if draft:
            draft.unlink(missing_ok=True)


def markdown_summary(result: Result) -> str:
    """For a pull request or a CI job's summary. It quotes no reply."""
    ranked = sentences.by_urgency(result.verdicts)
    table = ["| Subject | Model | Verdict | What came back |", "|---|---|---|---|"]
    for each in ranked[:_MOST_ROWS]:
        cells = (
            each.subject,
            sentences.model_label(each.model, sentences.baselines(result)),
            each.verdict,
            sentences.how_much(each),
        )
        table.append(f"| {' | '.join(map(_escaped, cells))} |")
    blocks = [
        f"## {sentences.headline(result)}",
        _escaped(sentences.dateline(result)),
        *map(_escaped, sentences.causes(result)),
        *map(_gate_lines, result.gates),
        "\n".join(table),
        f"{len(ranked) - _MOST_ROWS:,} more are in verdicts.csv." if ranked[_MOST_ROWS:] else "",
        "\n".join(f"- {_escaped(step)}" for step in sentences.next_steps(result)),
        *map(_escaped, sentences.remarks(result)),
        f"Spent: {_escaped(sentences.spend_in_words(result))}",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _gate_lines(gate: Gate) -> str:
    models = (f"\n- {_escaped(model)}: {own['status']}" for model, own in gate.by_model.items())
    return f"**Gate {gate.name}: {gate.status}.** {_escaped(gate.reason)}{''.join(models)}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _LINKED.sub("\u200b", printable(text)))
