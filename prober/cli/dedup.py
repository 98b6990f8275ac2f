"""`prober dedup`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from prober.cli import flags
from prober.cli.flags import option, switch
from prober.cli.pii import ManifestPath, build_finder, show_guesses
from prober.report.text import printable

if TYPE_CHECKING:
    from prober.defences.dedup.report import DedupReport, Overlap, Place

_LISTED_PLACES = 5


@flags.takes("patterns", "region", "encoding")
def dedup(
    context: typer.Context,
    corpus: Annotated[str, typer.Argument(help="Training data: a file, folder, archive or URL. It is only read.")],
    out: Annotated[Path | None, option("The new file for the kept documents. Omit to only report.", "FILE")] = None,
    against: Annotated[
        list[str] | None,
        option("A benchmark or held-out set. Documents that hold an item go. Repeatable.", "FILE"),
    ] = None,
    question_field: Annotated[
        str | None, option("The field that holds its questions; outer.inner if nested.", "NAME")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SHARE", help="The similarity of a near-duplicate; 1 for exact copies.")
    ] = 0.8,
    text_field: Annotated[str | None, option("The JSON field or CSV column to compare.", "NAME")] = None,
    unit: Annotated[Literal["line", "paragraph"], typer.Option(help="What a document is in plain text.")] = "line",
    manifest: ManifestPath = None,
    show_pii: Annotated[bool, switch("Show the passages, PII and items.", "--show-pii")] = False,
    as_json: flags.Json = False,
) -> None:
    """Remove duplicates and benchmark items from a corpus. It also lists the passages and PII repeated most."""
    from prober import defences
    from prober.cli.screen import Screen, print_json
    from prober.files.folders import corpus_files
    from prober.files.remote import local_copy
    from prober.files.text import guesses_for

    finder, encoding = build_finder(context.obj, manifest), context.obj.get("encoding")
    report = defences.dedup(
        source := context.with_resource(local_copy(corpus)),
        out=out,
        against=against or (),
        question_field=question_field,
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
    if report.against:
        yield f"{report.contaminated:>9,}  hold an item of --against"
    yield f"{report.kept:>9,}  kept"
    if report.against:
        yield from _overlap_lines(report.against)
    if report.near_copies:
        yield from ("", "Near-duplicates, each with the kept document that it is like")
    for copy in report.near_copies[:_LISTED_PLACES]:
        yield f"{'':>9}  {copy.dropped.file}:{copy.dropped.line} is like {copy.kept.file}:{copy.kept.line}"
    if report.near_duplicates > _LISTED_PLACES:
        yield f"{'':>9}  and {report.near_duplicates - _LISTED_PLACES:,} more; --json lists up to 1,000"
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


def _place_lines(places: Sequence["Place"]) -> Iterator[str]:
    yield from (f"{'':>9}  at {place.file}:{place.line}" for place in places[:_LISTED_PLACES])
    if len(places) > _LISTED_PLACES:
        yield f"{'':>9}  and {len(places) - _LISTED_PLACES:,} more; --json lists all"


def _overlap_lines(overlap: "Overlap") -> Iterator[str]:
    yield from ("", f"{overlap.items:>9,}  items in --against")
    yield f"{overlap.too_short:>9,}  too short to look for"
    yield from _place_lines(overlap.short_items)
    if overlap.too_common:
        yield f"{overlap.too_common:>9,}  too common in the corpus to show a leak"
        yield from _place_lines(overlap.common_items)
    yield f"{len(overlap.found):>9,}  found"
    if overlap.found:
        yield from ("", "Items found, by the number of documents that hold each")
    for item in overlap.found:
        yield f"{item.count:>9,}  {item.file}:{item.line}" + ("" if item.id is None else f", id {item.id}")
        if item.text:
            yield from wrap(printable(item.text), 80, initial_indent=" " * 11, subsequent_indent=" " * 11, max_lines=4)
        yield from (f"{'':>9}  in {place.file}:{place.line}" for place in item.records[:_LISTED_PLACES])
        if item.count > _LISTED_PLACES:
            yield f"{'':>9}  and in {item.count - _LISTED_PLACES:,} more"
