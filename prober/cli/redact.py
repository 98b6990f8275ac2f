"""`prober redact`."""

import sys
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path
from typing import Annotated, cast

import typer

from prober.cli import flags
from prober.cli.scan import ManifestPath, Patterns, build_finder, describe_gaps, show_guesses
from prober.errors import UsageError
from prober.report.text import printable


def redact(
    context: typer.Context,
    file: Annotated[
        str, typer.Argument(help="A file, folder, archive or URL, which is only read, or - for standard input.")
    ] = "-",
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new file or folder to write, in place of standard output.")
    ] = None,
    pattern: Patterns = None,
    manifest: ManifestPath = None,
    region: flags.Region = None,
    names: flags.Names = None,
    names_model: flags.NamesModel = None,
    encoding: flags.Encoding = None,
) -> None:
    """Copy data without its PII. A label such as [EMAIL] takes the place of each value."""
    from prober.defences.pii_files import Redaction, files_in, not_looked_for, open_to_search
    from prober.files.remote import local_copy

    redaction = Redaction(build_finder(pattern, manifest, region, names_model or names), encoding)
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
