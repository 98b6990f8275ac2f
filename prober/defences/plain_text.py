"""Adding lines to a text file without decoding it, so that every byte of its own stays as it was."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from prober.errors import UsageError

_CHUNK_BYTES = 1 << 16
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_CODE_UNITS = {"utf-32-le": "<u4", "utf-32-be": ">u4", "utf-16-le": "<u2", "utf-16-be": ">u2", "utf-8": "u1"}
_STRUCTURED = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".xml", ".pdf"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0e-\x19]")
_PLAIN_TEXT_ONLY = "Give `plant` plain, uncompressed text with one passage a line"


@dataclass(frozen=True, kw_only=True)
class TextCorpus:
    """A text file's layout. Its places for a new line are its start and the end of each finished line."""

    path: Path
    mark: bytes
    encoding: str
    """`utf-8` stands for any encoding that extends ASCII, which is all that added lines use."""
    newline: str
    places: int

    def write_with(self, lines: Iterable[tuple[int, str]], out: BinaryIO) -> None:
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
    """Learn a file's layout in one pass. Refuses a file that added lines would corrupt."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Save the corpus as one text file and name that.")
    head = next(_chunks(path, start=0), b"")
    mark, encoding = _encoding_of(head)
    text = head[len(mark) :].decode(encoding, errors="replace")
    if not text.strip() and len(head) < _CHUNK_BYTES:
        raise UsageError(f"{path} is empty. Name the text that the model will be trained on.")
    if path.suffix.lower() in _STRUCTURED or _JSON_START.match(text):
        raise UsageError(f"{path} is structured data, which added lines would corrupt. {_PLAIN_TEXT_ONLY}.")
    if len(_CONTROL_CODES.findall(text)) > len(text) / 50:
        raise UsageError(f"{path} is compressed or binary. {_PLAIN_TEXT_ONLY}.")
    feeds = returns = 0
    for chunk in _chunks(path, start=len(mark)):
        feeds += len(_offsets_after("\n", chunk, encoding))
        returns += len(_offsets_after("\r", chunk, encoding))
    if returns > 2 * feeds:
        return TextCorpus(path=path, mark=mark, encoding=encoding, newline="\r", places=returns + 1)
    newline = "\r\n" if 2 * returns > feeds else "\n"
    return TextCorpus(path=path, mark=mark, encoding=encoding, newline=newline, places=feeds + 1)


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
        with path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a text file that you can read.") from None
