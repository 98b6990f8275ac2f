"""`prober redact`."""

import gzip
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from typing import Annotated, cast

import typer

from prober.cli import flags
from prober.cli.scan import ManifestPath, Patterns, Region, build_finder, show_guesses
from prober.errors import UsageError


def redact(
    file: Annotated[Path, typer.Argument(help="A text file, which is only read, or - for standard input.")] = Path("-"),
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write, in place of standard output.")
    ] = None,
    pattern: Patterns = None,
    manifest: ManifestPath = None,
    region: Region = "US",
    encoding: flags.Encoding = None,
) -> None:
    """Copy text without its PII. A label such as [EMAIL] takes the place of each value."""
    from prober.defences.pii import Redactor
    from prober.defences.pii.sources import TextSource
    from prober.subjects.limits import Unreadable

    is_piped = file == Path("-")
    source = TextSource(cast(BufferedReader, sys.stdin.buffer) if is_piped else file, encoding)
    name = "standard input" if is_piped else str(file)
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


def _save(chunks: Iterable[bytes], path: Path) -> None:
    from prober.defences.files import OWNER_ONLY, new_file

    with (
        new_file(path, mode=OWNER_ONLY) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if path.suffix == ".gz" else nullcontext(file) as target,
    ):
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
