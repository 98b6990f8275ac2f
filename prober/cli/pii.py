"""The commands that find PII in files: `scan` lists it, and `redact` copies the files without it."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from prober.cli import flags
from prober.cli.flags import option, switch
from prober.cli.process import FINISHED, GATE_TRIPPED, INCOMPLETE
from prober.errors import UsageError
from prober.report.text import printable

if TYPE_CHECKING:
    from prober.defences.pii_files import Finding
    from prober.pii import PiiFinder


ManifestPath = Annotated[
    Path | None, typer.Option("--manifest", metavar="FILE", help="A canary manifest, whose secrets are found.")
]

_Finding = dict[str, Any]
_HEADINGS = {"real": "Real PII", "canary": "Canaries", "reserved": "Reserved for examples"}


@flags.takes("patterns", "region", "names", "encoding")
def scan(
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(help="Files, folders, archives or URLs. They are only read.")],
    manifest: ManifestPath = None,
    show_pii: Annotated[bool, switch("Show the values unmasked.", "--show-pii")] = False,
    as_json: flags.Json = False,
    fail_on_pii: Annotated[bool, switch("Exit with 1 if there is real PII.", "--fail-on-pii")] = False,
) -> int:
    """Find PII in files: phone numbers, e-mail and street addresses, names, cards, IBANs, SSNs, IPs and keys."""
    from prober.defences.pii_files import files_to_search, findings, not_looked_for, open_to_search
    from prober.files.limits import Unreadable
    from prober.files.remote import local_copy
    from prober.files.text import codec_name

    encoding = context.obj.get("encoding")
    finder, encoding = build_finder(context.obj, manifest), encoding and codec_name(encoding)
    copies = [context.with_resource(local_copy(path)) for path in paths]
    files = list(dict.fromkeys(file for path in copies for file in files_to_search(path)))
    output = _JsonOutput() if as_json else _TextOutput()
    counts: dict[str, Counter[str]] = {origin: Counter() for origin in _HEADINGS}
    unreadable, guesses = [], dict[str, str]()
    for file in files:
        try:
            for batch in findings(opened := open_to_search(file, encoding), finder):
                output.show([_described(file, each, show_pii) for each in batch])
                for each in batch:
                    counts[each.match.origin][each.match.kind] += 1
            guesses |= {str(file): opened.text.guess} if opened.text.guess else {}
        except UsageError as error:
            if not isinstance(error.__context__, Unreadable | OSError):
                raise
            unreadable.append({"file": str(file), "reason": str(error.__context__)})
            typer.echo(printable(str(error)), err=True)
    show_guesses(guesses)
    output.finish(len(files), counts, unreadable, not_looked_for(finder))
    if fail_on_pii and counts["real"]:
        return GATE_TRIPPED
    return INCOMPLETE if unreadable else FINISHED


def show_guesses(guesses: Mapping[str, str]) -> None:
    """Name the guessed encodings on standard error. `guesses` has them by file name."""
    from prober.files.text import describe_guesses

    for message in describe_guesses(guesses):
        typer.echo(printable(message), err=True)


def build_finder(given: Mapping[str, Any], manifest: Path | None) -> "PiiFinder":
    from prober.pii import PiiFinder
    from prober.pii.custom import name_detectors
    from prober.subjects.canaries import read_manifest

    secrets = []
    if manifest:
        listed = read_manifest(manifest)
        secrets = [form for canary in listed.canaries for form in (canary.secret, listed.target(canary))]
    patterns, detectors = given.get("patterns", {}), name_detectors(given.get("names"))
    return PiiFinder(patterns=patterns, secrets=secrets, region=given.get("region", "US"), detectors=detectors)


def describe_gaps(kinds: list[str]) -> str:
    """The line that follows every count and every copy."""
    names = "names in prose that no field gives (add --names), and " if "name" in kinds else ""
    return f"Not looked for: {names}other kinds, such as dates of birth and passport numbers (see --pattern)."


def _described(file: Path, finding: "Finding", show_pii: bool) -> _Finding:
    from prober.pii import mask

    line, column, field, match = finding
    place = {"file": str(file), "line": line, "column": column, "field": field or None}
    return place | {"kind": match.kind, "origin": match.origin, "value": match.text if show_pii else mask(match)}


class _TextOutput:
    def __init__(self) -> None:
        from prober.cli.screen import Screen

        self._screen = Screen()

    def show(self, batch: list[_Finding]) -> None:
        self._screen.out("\n".join(map(self._line, batch)))

    def finish(
        self, files: int, counts: dict[str, Counter[str]], unreadable: list[dict[str, str]], gaps: list[str]
    ) -> None:
        self._screen.out(f"\nFiles read: {files - len(unreadable):,} of {files:,}")
        for origin, kinds in counts.items():
            detail = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
            self._screen.out(f"{_HEADINGS[origin]}: {kinds.total():,}{f' ({detail})' if kinds else ''}")
        self._screen.out(describe_gaps(gaps))

    @staticmethod
    def _line(finding: _Finding) -> str:
        note = "" if finding["origin"] == "real" else f"  ({finding['origin']})"
        note += f"  in {finding['field']}" if finding["field"] else ""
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

    def finish(
        self, files: int, counts: dict[str, Counter[str]], unreadable: list[dict[str, str]], gaps: list[str]
    ) -> None:
        rest = {"files": files, "counts": counts, "unreadable": unreadable}
        rest |= {"not_looked_for": gaps, "note": describe_gaps(gaps)}
        self._print(f"], {json.dumps(rest)[1:]}")


@flags.takes("patterns", "region", "names", "encoding")
def redact(
    context: typer.Context,
    file: Annotated[
        str, typer.Argument(help="A file, folder, archive or URL, which is only read, or - for standard input.")
    ] = "-",
    out: Annotated[Path | None, option("A new file or folder to write, in place of standard output.", "PATH")] = None,
    manifest: ManifestPath = None,
) -> None:
    """Copy data without its PII. A label such as [EMAIL] takes the place of each value."""
    from prober.defences.pii_files import Redaction, files_in, not_looked_for, open_to_search
    from prober.files.remote import local_copy

    encoding = context.obj.get("encoding")
    redaction = Redaction(build_finder(context.obj, manifest), encoding)
    path = None if file == "-" else context.with_resource(local_copy(file))
    if path and out:
        redaction.copy(path, out)
    else:
        first, *others = files_in(path) if path else [cast(BufferedReader, sys.stdin.buffer)]
        source = open_to_search(first, encoding)
        if out:
            redaction.copy_file(source, out)
        elif others or source.format == "columnar":
            raise UsageError(f"{path} is not one file of text, so it cannot be printed. Name a new one with --out.")
        elif not _print(
            source.text.encode(part if isinstance(part, str) else part.raw) for part in redaction.parts(source)
        ):
            return
    show_guesses(redaction.guesses)
    for note in (*dict.fromkeys(redaction.notes), describe_gaps(not_looked_for(redaction.finder))):
        typer.echo(printable(note), err=True)


def _print(chunks: Iterable[bytes]) -> bool:
    """False if the reader has gone."""
    from prober.cli.screen import discard

    try:
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        discard(sys.stdout)
        return False
    except OSError as error:
        discard(sys.stdout)
        raise UsageError(f"Cannot write the output: {error.strerror}. Send it to a place with room.") from None
    return True
