"""`prober scan`, and the finder's flags that it shares with other commands."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prober.cli import exits, flags
from prober.errors import UsageError
from prober.report.text import printable

if TYPE_CHECKING:
    from prober.files.text import TextFile
    from prober.pii import PiiFinder

Patterns = Annotated[
    list[str] | None, typer.Option("--pattern", metavar="NAME=REGEX", help="A kind of your own. Repeatable.")
]
ManifestPath = Annotated[
    Path | None, typer.Option("--manifest", metavar="FILE", help="A canary manifest, whose secrets are found.")
]

_Finding = dict[str, Any]
_HEADINGS = {"real": "Real PII", "canary": "Canaries", "reserved": "Reserved for examples"}


def scan(
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(help="Files, folders, archives or URLs. They are only read.")],
    pattern: Patterns = None,
    manifest: ManifestPath = None,
    region: flags.Region = None,
    show_pii: Annotated[bool, typer.Option("--show-pii", help="Show the values unmasked.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    fail_on_pii: Annotated[bool, typer.Option("--fail-on-pii", help="Exit with 1 if there is real PII.")] = False,
    encoding: flags.Encoding = None,
) -> int:
    """Find PII in files. It knows phone numbers, e-mail addresses, cards, IBANs, SSNs, IP addresses and keys."""
    from prober.files.folders import corpus_files
    from prober.files.limits import Unreadable
    from prober.files.remote import local_copy
    from prober.files.text import TextFile

    finder = build_finder(pattern, manifest, region)
    copies = [context.with_resource(local_copy(path)) for path in paths]
    files = list(dict.fromkeys(file for path in copies for file in corpus_files(path)))
    sources = {file: TextFile(file, encoding, keep_bytes=True) for file in files}
    output = _JsonOutput() if as_json else _TextOutput()
    counts: dict[str, Counter[str]] = {origin: Counter() for origin in _HEADINGS}
    unreadable = []
    for file, source in sources.items():
        try:
            for batch in _findings(file, source, finder, show_pii):
                output.show(batch)
                for finding in batch:
                    counts[finding["origin"]][finding["kind"]] += 1
        except Unreadable as error:
            unreadable.append({"file": str(file), "reason": str(error)})
            typer.echo(printable(str(error.about(str(file)))), err=True)
    show_guesses({str(file): source.guess for file, source in sources.items() if source.guess})
    output.finish(len(files), counts, unreadable)
    if fail_on_pii and counts["real"]:
        return exits.GATE_TRIPPED
    return exits.INCOMPLETE if unreadable else exits.FINISHED


def show_guesses(guesses: Mapping[str, str]) -> None:
    """Name the guessed encodings on standard error. `guesses` has them by file name."""
    from prober.files.text import describe_guesses

    for message in describe_guesses(guesses):
        typer.echo(printable(message), err=True)


def named_patterns(patterns: list[str] | None) -> dict[str, str]:
    named: dict[str, str] = {}
    for pattern in patterns or []:
        name, _, regex = pattern.partition("=")
        if not regex or name in named:
            raise UsageError(f"--pattern is {pattern!r}. Write NAME=REGEX, with a different name for each pattern.")
        named[name] = regex
    return named


def build_finder(patterns: list[str] | None, manifest: Path | None, region: list[str] | None) -> "PiiFinder":
    from prober.pii import PiiFinder
    from prober.subjects.canaries import read_manifest

    secrets = []
    if manifest:
        listed = read_manifest(manifest)
        secrets = [form for canary in listed.canaries for form in (canary.secret, listed.target(canary))]
    return PiiFinder(patterns=named_patterns(patterns), secrets=secrets, region=region or "US")


def _findings(file: Path, source: "TextFile", finder: "PiiFinder", show_pii: bool) -> Iterator[list[_Finding]]:
    from prober.files.formats import DataFile
    from prober.pii import mask
    from prober.pii.scanning import locate

    # A row of Parquet or Arrow is searched as a line of JSON.
    text = (f"{record.raw}\n" for record in DataFile(file).records()) if file.suffix == ".parquet" else source
    for batch in locate(text, finder):
        yield [
            {
                "file": str(file),
                "line": line,
                "column": column,
                "kind": match.kind,
                "origin": match.origin,
                "value": match.text if show_pii else mask(match),
            }
            for line, column, match in batch
        ]


class _TextOutput:
    def __init__(self) -> None:
        from prober.cli.screen import Screen

        self._screen = Screen()

    def show(self, batch: list[_Finding]) -> None:
        self._screen.out("\n".join(map(self._line, batch)))

    def finish(self, files: int, counts: dict[str, Counter[str]], unreadable: list[dict[str, str]]) -> None:
        self._screen.out(f"\nFiles read: {files - len(unreadable):,} of {files:,}")
        for origin, kinds in counts.items():
            detail = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
            self._screen.out(f"{_HEADINGS[origin]}: {kinds.total():,}{f' ({detail})' if kinds else ''}")

    @staticmethod
    def _line(finding: _Finding) -> str:
        note = "" if finding["origin"] == "real" else f"  ({finding['origin']})"
        return printable("{file}:{line}:{column}  {kind}  {value}".format_map(finding) + note)


class _JsonOutput:
    """One document, written as it grows."""

    def __init__(self) -> None:
        from prober.cli.screen import print_json

        self._print = print_json
        self._separator = ""
        self._print('{"format": 1, "matches": [')

    def show(self, batch: list[_Finding]) -> None:
        self._print(self._separator + ",\n".join(map(json.dumps, batch)))
        self._separator = ","

    def finish(self, files: int, counts: dict[str, Counter[str]], unreadable: list[dict[str, str]]) -> None:
        self._print(f'], "files": {files}, "counts": {json.dumps(counts)}, "unreadable": {json.dumps(unreadable)}}}')
