"""Reading a text file, plain or gzipped, and adding lines to it so that every byte of its own stays as it was."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from prober.errors import UsageError

_CHUNK_BYTES = 1 << 16
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_CODE_UNITS = {"utf-32-le": "<u4", "utf-32-be": ">u4", "utf-16-le": "<u2", "utf-16-be": ">u2", "utf-8": "u1"}
_BINARY = {".parquet", ".arrow", ".xlsx", ".pdf"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0e-\x19]")


@dataclass(frozen=True, kw_only=True)
class TextCorpus:
    """A text file's layout. Its places for a new line are its start and the end of each finished line."""

    path: Path
    mark: bytes
    encoding: str
    """`utf-8` stands for any encoding that extends ASCII."""
    newline: str
    places: int
    head: str = field(repr=False)

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def is_json(self) -> bool:
        return self.suffix in (".jsonl", ".ndjson", ".json") or _JSON_START.match(self.head) is not None

    def pieces(self, errors: str = "replace") -> Iterator[str]:
        """The text, in pieces of bounded size."""
        return codecs.iterdecode(_chunks(self.path, start=len(self.mark)), self.encoding, errors)

    def lines(self, *, strict: bool = False) -> Iterator[str]:
        """The lines, cut at the places. If `strict`, bytes that are not Unicode are refused."""
        escape = strict and self.encoding == "utf-8"
        for number, line in enumerate(_split(self.pieces("surrogateescape" if escape else "replace"), self.newline), 1):
            if escape and not line.isascii() and _UNDECODED.search(line):
                raise UsageError(f"{self.path}: line {number:,} is not UTF-8. Save the file as UTF-8.")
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


def survey(path: Path) -> TextCorpus:
    """Learn a file's layout in one pass."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save the corpus as one text file and name that.")
    head = next(_chunks(path, start=0), b"")
    mark, encoding = _encoding_of(head)
    text = head[len(mark) :].decode(encoding, errors="replace")
    if not text.strip() and len(head) < _CHUNK_BYTES:
        raise UsageError(f"{path} is empty. Name the text that the model will be trained on.")
    if path.suffix.lower() in _BINARY or len(_CONTROL_CODES.findall(text)) > len(text) / 50:
        raise UsageError(f"{path} is compressed or binary. Save it as text, JSONL or CSV, plain or gzipped.")
    feeds = returns = 0
    for chunk in _chunks(path, start=len(mark)):
        feeds += len(_offsets_after("\n", chunk, encoding))
        returns += len(_offsets_after("\r", chunk, encoding))
    if returns > 2 * feeds:
        newline, ends = "\r", returns
    else:
        newline, ends = "\r\n" if 2 * returns > feeds else "\n", feeds
    return TextCorpus(path=path, mark=mark, encoding=encoding, newline=newline, places=ends + 1, head=text)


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


def _encoding_of(head: bytes) -> tuple[bytes, str]:
    for encoding in _CODE_UNITS:
        if head.startswith(mark := "\ufeff".encode(encoding)):
            return mark, encoding
    # Without a mark, a wide encoding shows in its spaces and line ends, which are padded with zeros.
    blanks = {name: sum(len(_offsets_after(blank, head, name)) for blank in " \n\r") for name in _CODE_UNITS}
    narrow = blanks.pop("utf-8")
    wide = max(blanks, key=blanks.__getitem__)
    return b"", wide if 10 * blanks[wide] > narrow else "utf-8"


def _offsets_after(character: str, chunk: bytes, encoding: str) -> NDArray[np.intp]:
    unit = np.dtype(_CODE_UNITS[encoding])
    units = np.frombuffer(chunk, unit, count=len(chunk) // unit.itemsize)
    return (np.flatnonzero(units == ord(character)) + 1) * unit.itemsize


def _chunks(path: Path, *, start: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            file.seek(start)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError(f"The gzip data of {path} is damaged or cut short. Copy or download it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a text file that you can read.") from None
