"""Reading a text file, plain or compressed, and adding lines to it so that every byte of its own stays as it was."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from prober.errors import UsageError
from prober.subjects.files import reading
from prober.subjects.limits import check_unpacked_size
from prober_providers.local.packed import plain_suffix
from prober_providers.local.text_file import TextFile, read_bytes

_CHUNK_BYTES = 1 << 16
_WIDE_UNITS = {"utf-32-le": "<u4", "utf-32-be": ">u4", "utf-16-le": "<u2", "utf-16-be": ">u2"}
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, kw_only=True)
class TextCorpus:
    """A text file's layout. Its places for a new line are its start and the end of each finished line."""

    path: Path
    mark: bytes
    encoding: str
    is_guessed: bool
    newline: str
    places: int
    head: str = field(repr=False)

    @property
    def suffix(self) -> str:
        return plain_suffix(self.path)

    def lines(self, *, strict: bool = False) -> Iterator[str]:
        """The lines, cut at the places. If `strict`, bytes that are neither Unicode nor as named are refused."""
        escape = strict and self.encoding not in _WIDE_UNITS
        encoding = "utf-8" if strict and self.is_guessed else self.encoding
        pieces = _pieces(self.path, encoding, "surrogateescape" if escape else "replace")
        for number, line in enumerate(_split(pieces, self.newline), 1):
            if escape and not line.isascii() and _UNDECODED.search(line):
                raise UsageError(
                    f"{self.path}: line {number:,} is not {encoding.upper()}. "
                    "Name the file's encoding with --encoding, or save it as UTF-8."
                )
            yield line

    def write_with(self, lines: Iterable[tuple[int, str]], out: BinaryIO | BufferedIOBase) -> None:
        """Copy the file to `out` with each line at its place. Places come in ascending order."""
        pending = iter(lines)
        line = next(pending, None)
        out.write(self.mark)
        passed = 0
        for chunk in _chunks(self.path, start=len(self.mark)):
            offsets = _offsets_after(self.newline[-1], chunk, self.encoding)
            if passed == 0:
                offsets = np.insert(offsets, 0, 0)
            written = 0
            while line is not None and line[0] < passed + len(offsets):
                offset = int(offsets[line[0] - passed])
                out.write(chunk[written:offset] + (line[1] + self.newline).encode(self.encoding))
                written, line = offset, next(pending, None)
            out.write(chunk[written:])
            passed += len(offsets)
        if passed != self.places:
            raise UsageError(f"{self.path} changed while it was read. Try again when nothing writes to it.")


def survey(path: Path, encoding: str | None = None) -> TextCorpus:
    """Learn a file's layout."""
    with reading(path):
        file = TextFile(path, encoding, errors="replace", check_size=check_unpacked_size).settle()
    encoding, head = file.encoding, next(_chunks(path, start=0))
    text = head.decode(encoding, errors="replace")
    mark = "\ufeff".encode(encoding) if text.startswith("\ufeff") else b""
    text = text.removeprefix("\ufeff")
    if not text.strip() and len(head) < _CHUNK_BYTES:
        raise UsageError(f"{path} is empty. Name the text that the model will be trained on.")
    feeds = returns = 0
    for chunk in _chunks(path, start=len(mark)):
        feeds += len(_offsets_after("\n", chunk, encoding))
        returns += len(_offsets_after("\r", chunk, encoding))
    if returns > 2 * feeds:
        newline, ends = "\r", returns
    else:
        newline, ends = "\r\n" if 2 * returns > feeds else "\n", feeds
    return TextCorpus(
        path=path,
        mark=mark,
        encoding=encoding,
        is_guessed=bool(file.guess),
        newline=newline,
        places=ends + 1,
        head=text,
    )


def _split(pieces: Iterable[str], newline: str) -> Iterator[str]:
    unfinished: list[str] = []
    for piece in pieces:
        *lines, rest = piece.split(newline[-1])
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
        yield from (line.removesuffix("\r") for line in lines)
        unfinished.append(rest)
    yield "".join(unfinished)


def _offsets_after(character: str, chunk: bytes, encoding: str) -> NDArray[np.intp]:
    unit = np.dtype(_WIDE_UNITS.get(encoding, "u1"))
    units = np.frombuffer(chunk, unit, count=len(chunk) // unit.itemsize)
    return (np.flatnonzero(units == ord(character)) + 1) * unit.itemsize


def _pieces(path: Path, encoding: str, errors: str) -> Iterator[str]:
    with reading(path):
        pieces = iter(TextFile(path, encoding, errors=errors, chunk_bytes=_CHUNK_BYTES))
        yield next(pieces).removeprefix("\ufeff")
        yield from pieces


def _chunks(path: Path, *, start: int) -> Iterator[bytes]:
    with reading(path):
        chunks = read_bytes(path, _CHUNK_BYTES)
        yield next(chunks, b"")[start:]
        yield from chunks
