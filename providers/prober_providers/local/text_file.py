"""A user's file as text: the one place that turns bytes into characters."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase, BufferedReader
from itertools import chain, filterfalse
from pathlib import Path
from typing import Self

from prober_providers.errors import UsageError
from prober_providers.local.packed import Unreadable as Unreadable
from prober_providers.local.packed import open_stored, unpacked

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets write, and two that are common on Unix. Each further one is another way to misread a small file.
_CODE_PAGES = (*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5", "koi8-r", "euc-jp")
# Frequent small reads would keep restarting the wait of a thread that wants the GIL.
_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16
_OTHER_FORMATS = {
    rb"SQLite format 3\0": "it is an SQLite database. Export a table: sqlite3 -csv -header FILE 'SELECT * FROM T'",
    rb".{257}ustar[\0 ]": "it is a tar archive. Unpack it, or pack its files as zip.",
    rb"PK\x03\x04": "it is a workbook, or an archive inside another. End its name in .xlsx, or unpack it.",
    rb"PAR1\x15": "it is Parquet, and not text. Unpack it if it is compressed, or export it as text.",
    rb"\xd0\xcf\x11\xe0": "it is an old or locked Office file. Save it as xlsx or CSV.",
    rb"version https://git-lfs\.github\.com/spec/v1\s": "it is a Git LFS pointer, not the data. Run git lfs pull.",
    rb"%PDF-\d": "it is a PDF. Export its text or its table.",
}
_LONG_ASCII_RUN = re.compile(rb"(?<![\x00-\x7f])([\x00-\x7f]{8})[\x00-\x7f]+(?:\Z|([\x00-\x7f]{8}))")


class NotText(Unreadable):
    """The bytes do not decode. The message names --encoding, so a caller without that flag words its own."""


class Binary(NotText):
    """No encoding fits."""


class TextFile:
    """The text of a file or pipe, plain or compressed, in pieces as they arrive. A byte-order mark stays in it.

    ASCII reads alike in UTF-8 and in every code page, so the encoding is chosen only when something else comes.
    `check_size` is told the unpacked and packed bytes read so far from compressed data, and raises to refuse it.
    """

    def __init__(
        self,
        source: Path | BufferedReader,
        encoding: str | None = None,
        *,
        errors: str = "strict",
        chunk_bytes: int = _CHUNK_BYTES,
        check_size: Callable[[int, int], None] = lambda size, packed_size: None,
    ) -> None:
        self.encoding = "utf-8"
        """Of the text so far. It names the byte order, so encoding a piece with it adds no mark."""
        self.guess: str | None = None
        """The encoding, if it is not Unicode and was not named."""
        self._source = source
        self._named = None if encoding is None else codec_name(encoding)
        self._errors = errors
        self._chunk_bytes = chunk_bytes
        self._check_size = check_size
        self._decoder: codecs.IncrementalDecoder | None = None

    def __iter__(self) -> Iterator[str]:
        self._decoder = None
        with _opened(self._source) as (raw, file):
            is_pipe = not raw.seekable()
            for number, chunk in enumerate(self._chunks(raw, file, self._chunk_bytes)):
                if number == 0:
                    _refuse_other_formats(chunk)
                # UTF-16 and UTF-32 without a mark may hold no byte beyond ASCII, but they hold zeros.
                if not self._decoder and (self._named or not chunk.isascii() or (number == 0 and b"\0" in chunk)):
                    chunk = _completed(chunk, file) if is_pipe else chunk
                    self._choose(_evidence(chunk) if is_pipe or self._named else self._sample(chunk, raw, file))
                yield self._text(chunk)
        yield self._text(b"")

    def settle(self) -> Self:
        """Read only as far as it takes to know `encoding` and `guess`."""
        for _ in self:
            if self._decoder:
                break
        return self

    def _chunks(self, raw: BufferedReader, file: BufferedIOBase, size: int) -> Iterator[bytes]:
        while chunk := file.read(size) if raw.seekable() else file.read1(size):
            if file is not raw and raw.seekable():
                self._check_size(file.tell(), raw.tell())
            yield chunk

    def _sample(self, chunk: bytes, raw: BufferedReader, file: BufferedIOBase) -> bytes:
        """chardet weighs only the start of what it is given, so the accents from all over a file are put together."""
        position, sample = file.tell(), b""
        for each in chain([chunk], filterfalse(bytes.isascii, self._chunks(raw, file, _CHUNK_BYTES))):
            sample += _evidence(each)
            if len(sample) >= _SAMPLE_BYTES:
                break
        file.seek(position)
        return sample

    def _choose(self, sample: bytes) -> None:
        name = self._named or _detect(sample)
        self.guess = None if self._named or name in _UNICODE else name
        if name in ("utf-16", "utf-32"):
            name += "-be" if sample.startswith("\ufeff".encode(f"{name}-be")) else "-le"
        self.encoding = name.removesuffix("-sig")
        self._decoder = codecs.getincrementaldecoder(self.encoding)(self._errors)

    def _text(self, chunk: bytes) -> str:
        try:
            return self._decode(self._decoder, chunk) if self._decoder else chunk.decode("ascii")
        except UnicodeError:
            raise NotText(
                f"it is not valid {self.encoding}. Name its encoding with --encoding, or save it as UTF-8."
            ) from None

    def _decode(self, decoder: codecs.IncrementalDecoder, chunk: bytes) -> str:
        return decoder.decode(chunk, final=not chunk)


def read_unicode(path: Path) -> str:
    """A small file in which a wrong guess would change a key or a secret. Raises NotText unless it is Unicode."""
    file = TextFile(path)
    text = "".join(file)
    if file.guess:
        raise NotText("it is not Unicode. Save it as UTF-8.")
    return text.lstrip("\ufeff")


def read_bytes(path: Path, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """A file's bytes, unpacked if it is compressed. Every chunk but the last has the full size."""
    with _opened(path) as (_, file):
        while chunk := file.read(chunk_bytes):
            yield chunk


def codec_name(encoding: str) -> str:
    """Python's own name for an encoding that a user gave."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(encoding).name


def _refuse_other_formats(start: bytes) -> None:
    for signature, fix in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise Binary(fix)


def _evidence(chunk: bytes) -> bytes:
    """Long runs of ASCII would drown the few accents that tell code pages apart. UTF-16 and UTF-32 stay whole."""
    return chunk if b"\0" in chunk else _LONG_ASCII_RUN.sub(rb"\1\2", chunk)


def _completed(chunk: bytes, pipe: BufferedIOBase) -> bytes:
    """A chunk up to the end of its line, since the writer may have paused inside a character."""
    if not chunk.endswith(b"\n"):
        chunk += pipe.readline(_SAMPLE_BYTES)
    # In UTF-32, a line feed has up to three more bytes.
    return chunk + pipe.read(-len(chunk) % 4) if b"\0" in chunk else chunk


def _detect(sample: bytes) -> str:
    import chardet

    if _is_damaged_utf8(sample):
        return "utf-8"
    # chardet takes a header such as "BMI" or "ID3" at the very start for the signature of a picture or a song.
    padded = b"\n" * 4 + sample if sample[:2].isalpha() else sample
    name = chardet.detect(padded, max_bytes=len(padded), include_encodings=_UNICODE + _CODE_PAGES, compat_names=False)[
        "encoding"
    ]
    if name is None:
        raise Binary("it is compressed or binary data, not text. Unpack it or export it as text, or pass --encoding.")
    # ASCII with a stray zero in it is no reason to name a code page.
    return "utf-8" if sample.isascii() and name not in _UNICODE else codec_name(name)


def _is_damaged_utf8(sample: bytes) -> bool:
    """Code pages seldom form UTF-8 by chance. Taking one for the sake of a stray byte would spoil all other letters."""
    text = sample.decode("utf-8", "replace")
    stray = text.count("\ufffd")
    return b"\0" not in sample and 0 < 3 * stray <= len(text) - len(text.encode("ascii", "ignore")) - stray


@contextmanager
def _opened(source: Path | BufferedReader) -> Iterator[tuple[BufferedReader, BufferedIOBase]]:
    """The file as it is, and as it unpacks."""
    try:
        with open_stored(source) if isinstance(source, Path) else nullcontext(source) as raw:
            yield raw, unpacked(raw)
    except OSError as error:
        raise Unreadable(f"{error.strerror}. Check the path and its permissions.") from None
