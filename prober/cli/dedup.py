"""`prober dedup`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from prober.cli import flags
from prober.cli.scan import ManifestPath, Patterns, build_finder, show_guesses
from prober.report.text import printable

if TYPE_CHECKING:
    from prober.defences.dedup import DedupReport


def dedup(
    context: typer.Context,
    corpus: Annotated[str, typer.Argument(help="Training data: a file, folder, archive or URL. It is only read.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The new file for the kept documents. Omit to only report.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SHARE", help="The similarity of a near-duplicate; 1 for exact copies.")
    ] = 0.8,
    text_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The JSON field or CSV column to compare.")
    ] = None,
    unit: Annotated[Literal["line", "paragraph"], typer.Option(help="What a document is in plain text.")] = "line",
    pattern: Patterns = None,
    manifest: ManifestPath = None,
    region: flags.Region = None,
    show_pii: Annotated[bool, typer.Option("--show-pii", help="Show the repeated passages and PII.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    encoding: flags.Encoding = None,
) -> None:
    """Remove duplicate documents from a corpus. It also lists the passages and PII that are repeated most."""
    from prober import defences
    from prober.cli.screen import Screen, print_json
    from prober.files.folders import corpus_files
    from prober.files.remote import local_copy
    from prober.files.text import guesses_for

    finder = build_finder(pattern, manifest, region)
    report = defences.dedup(
        source := context.with_resource(local_copy(corpus)),
        out=out,
        threshold=threshold,
        text_field=text_field,
        unit=unit,
        show_pii=show_pii,
        finder=finder,
        encoding=encoding,
    )
    if encoding is None:
        show_guesses(guesses_for(corpus_files(source)))
    if as_json:
        print_json(json.dumps(asdict(report), indent=2))
    else:
        Screen().out("\n".join(map(printable, _lines(report))))


def _lines(report: "DedupReport") -> Iterator[str]:
    yield f"{report.documents:>9,}  documents"
    yield f"{report.exact_duplicates:>9,}  exact duplicates"
    yield f"{report.near_duplicates:>9,}  near-duplicates, at similarity {report.threshold:g} or more"
    yield f"{report.kept:>9,}  kept"
    if report.passages:
        yield from ("", "Most repeated passages in the input")
    for passage in report.passages:
        yield from wrap(f"{passage.count:>9,}  {printable(passage.text)}", 80, subsequent_indent=" " * 11)
        yield f"{'':>9}  first at {passage.file}:{passage.line}"
    if report.pii:
        yield from ("", "Most repeated PII in the input")
    for value in report.pii:
        yield f"{value.count:>9,}  {value.kind}  {value.text}"
        yield f"{'':>9}  first at {value.file}:{value.line}; {value.count_kept:,} left in the kept documents"
    yield ""
    yield f"Wrote {report.out}." if report.out else "Nothing was written. Add --out FILE to save the kept documents."
