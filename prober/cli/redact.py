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
    from prober.files.limits import Unreadable
    from prober.files.remote import local_copy
    from prober.files.text import TextFile
    from prober.pii import Redactor

    path = None if file == "-" else _one_file(context.with_resource(local_copy(file)))
    source = TextFile(path or cast(BufferedReader, sys.stdin.buffer), encoding, keep_bytes=True)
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
    from prober.files.folders import files_at
    from prober.files.formats import DataFile
    from prober.files.limits import reading

    with reading(path):
        files = files_at(path)
    if len(files) != 1:
        raise UsageError(f"{path} holds {len(files)} files, and redact takes one. Name it as {path / 'NAME'}.")
    if DataFile(files[0]).format == "columnar":
        raise UsageError(f"{path} is Parquet or Arrow, and redact takes text. Save it as JSON Lines first.")
    return files[0]


def _save(chunks: Iterable[bytes], path: Path) -> None:
    from prober.files.packed import packing
    from prober.files.writing import OWNER_ONLY, check_name, new_file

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
