"""`prober redact`."""

import sys
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path
from typing import Annotated, cast

import typer

from prober.cli import flags
from prober.cli.scan import ManifestPath, Patterns, build_finder, show_guesses
from prober.errors import UsageError


def redact(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A text file or URL, which is only read, or - for standard input.")] = "-",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write, in place of standard output.")
    ] = None,
    pattern: Patterns = None,
    manifest: ManifestPath = None,
    region: flags.Region = None,
    encoding: flags.Encoding = None,
) -> None:
    """Copy text without its PII. A label such as [EMAIL] takes the place of each value."""
    from prober.defences.pii import Redactor
    from prober.defences.pii.sources import TextSource
    from prober.subjects.limits import Unreadable
    from prober.subjects.remote import local_copy

    path = None if file == "-" else _one_file(context.with_resource(local_copy(file)))
    source = TextSource(path or cast(BufferedReader, sys.stdin.buffer), encoding)
    name = str(path or "standard input")
    chunks = map(source.encode, Redactor(build_finder(pattern, manifest, region)).stream(source))
    try:
        if out:
            _save(chunks, out)
        else:
            _print(chunks)
    except Unreadable as error:
        raise error.about(name) from None
    if source.guess:
        show_guesses({name: source.guess})


def _one_file(path: Path) -> Path:
    from prober.subjects.files import files_at, reading
    from prober.subjects.formats import is_columnar

    with reading(path):
        files = files_at(path)
    if len(files) != 1:
        raise UsageError(f"{path} holds {len(files)} files, and redact takes one. Name it as {path / 'NAME'}.")
    if is_columnar(files[0]):
        raise UsageError(f"{path} is Parquet or Arrow, and redact takes text. Save it as JSON Lines first.")
    return files[0]


def _save(chunks: Iterable[bytes], path: Path) -> None:
    from prober.defences.files import OWNER_ONLY, new_file
    from prober.defences.writing import check_name
    from prober_providers.local.packed import packing

    check_name(path, "text")
    with new_file(path, mode=OWNER_ONLY) as file, packing(file, path) as target:
        for chunk in chunks:
            target.write(chunk)


def _print(chunks: Iterable[bytes]) -> None:
    from prober.cli.screen import discard

    try:
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        discard(sys.stdout)
    except OSError as error:
        discard(sys.stdout)
        raise UsageError(f"Cannot write the output: {error.strerror}. Send it to a place with room.") from None
