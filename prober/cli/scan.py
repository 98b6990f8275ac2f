"""`prober scan`, and the finder's flags that it shares with other commands."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prober.cli import exits, flags
from prober.errors import UsageError
from prober.report.text import printable

if TYPE_CHECKING:
    from prober.defences.pii_files import Finding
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
    names: flags.Names = None,
    names_model: flags.NamesModel = None,
    show_pii: Annotated[bool, typer.Option("--show-pii", help="Show the values unmasked.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    fail_on_pii: Annotated[bool, typer.Option("--fail-on-pii", help="Exit with 1 if there is real PII.")] = False,
    encoding: flags.Encoding = None,
) -> int:
    """Find PII in files: phone numbers, e-mail and street addresses, names, cards, IBANs, SSNs, IPs and keys."""
    from prober.defences.pii_files import files_to_search, findings, not_looked_for, open_to_search
    from prober.files.limits import Unreadable
    from prober.files.remote import local_copy
    from prober.files.text import codec_name

    finder, encoding = build_finder(pattern, manifest, region, names_model or names), encoding and codec_name(encoding)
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


def build_finder(
    patterns: list[str] | None, manifest: Path | None, region: list[str] | None, names: bool | str | None = None
) -> "PiiFinder":
    from prober.pii import PiiFinder
    from prober.pii.custom import name_detectors
    from prober.subjects.canaries import read_manifest

    secrets = []
    if manifest:
        listed = read_manifest(manifest)
        secrets = [form for canary in listed.canaries for form in (canary.secret, listed.target(canary))]
    named, detectors = named_patterns(patterns), name_detectors(names)
    return PiiFinder(patterns=named, secrets=secrets, region=region or "US", detectors=detectors)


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
