"""A user's file as text and as lines: the one place that turns bytes into characters."""

import codecs
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Self

from prober.errors import UsageError
from prober.files.limits import MAX_ROW_CHARACTERS, Unreadable, check_unpacked_size, listed, too_long
from prober.files.packed import open_stored, unpacked

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets write, and two that are common on Unix. Each further one is another way to misread a small file.
_CODE_PAGES = (*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5", "koi8-r", "euc-jp")
# These have two codes for some characters. To keep the one that Python would not write, it is read as a private one.
_WITH_TWO_CODES = ("cp932", "cp950", "big5", "big5hkscs")
_PRIVATE, _PRIVATE_CHARACTER = 0xF0000, re.compile("([\U000f0000-\U000fffff])")
_ASCII = bytes(range(128))
# Frequent small reads would keep restarting the wait of a thread that wants the GIL.
_CHUNK_BYTES = 1 << 20
_SLICE = 1 << 16
_NAMES_SHOWN = 3
_OTHER_FORMATS = {
    rb"SQLite format 3\0": "it is an SQLite database. Export a table: sqlite3 -csv -header FILE 'SELECT * FROM T'",
    rb".{257}ustar[\0 ]": "it is a tar archive. Unpack it, or pack its files as zip.",
    rb"PK\x03\x04": "it is a workbook, or an archive inside another. End its name in .xlsx, or unpack it.",
    rb"PAR1\x15": "it is Parquet, and not text. Unpack it if it is compressed, or export it as text.",
    rb"\xd0\xcf\x11\xe0": "it is an old or locked Office file. Save it as xlsx or CSV.",
    rb"version https://git-lfs\.github\.com/spec/v1\s": "it is a Git LFS pointer, not the data. Run git lfs pull.",
    rb"%PDF-\d": "it is a PDF. Export its text or its table.",
}


class NotText(Unreadable):
    """The bytes do not decode. The message names --encoding, so a caller without that flag words its own."""


class Binary(NotText):
    """No encoding fits."""


class TextFile:
    """The text of a file or pipe, plain or compressed, in pieces as they arrive. A byte-order mark stays in it.

    ASCII reads alike in UTF-8 and in every code page, so chardet is asked when something else comes.
    With `keep_bytes`, bytes that are not text pass through, and `encode` gives them back.
    """

    def __init__(self, source: Path | BufferedReader, encoding: str | None = None, *, keep_bytes: bool = False) -> None:
        self.encoding = "utf-8"
        """Of the text so far. It names the byte order, so encoding a piece with it adds no mark."""
        self.guess: str | None = None
        """The encoding, if it is not Unicode and was not named."""
        self._source, self._keep_bytes = source, keep_bytes
        self._named = None if encoding is None else codec_name(encoding)
        self._is_settled = self._may_be_binary = False

    def __iter__(self) -> Iterator[str]:
        decoder = None
        with _opened(self._source) as (raw, file):
            is_pipe, is_first = not raw.seekable(), True
            while chunk := file.read1(_CHUNK_BYTES) if is_pipe else file.read(_CHUNK_BYTES):
                if file is not raw and not is_pipe:
                    check_unpacked_size(file.tell(), raw.tell())
                for signature, fix in _OTHER_FORMATS.items() if is_first else ():
                    if re.match(signature, chunk, re.DOTALL):
                        raise Binary(fix)
                # UTF-16 and UTF-32 without a mark may hold no byte beyond ASCII, but they hold zeros.
                if not decoder and (self._named or not chunk.isascii() or (is_first and b"\0" in chunk)):
                    # A pipe's writer may have paused inside a character.
                    chunk += file.readline(_SLICE) if is_pipe and not chunk.endswith(b"\n") else b""
                    chunk += file.read(-len(chunk) % 4) if is_pipe and b"\0" in chunk else b""
                    decoder = self._decoder_for(chunk)
                is_first = False
                yield self._decode(decoder, chunk)
        yield self._decode(decoder, b"")

    def settle(self) -> Self:
        """Read only as far as it takes to know `encoding` and `guess`."""
        for _ in self:
            if self._is_settled:
                break
        return self

    def encode(self, text: str) -> bytes:
        if self.encoding not in _WITH_TWO_CODES:
            return text.encode(self.encoding, self._errors)
        return b"".join(
            (ord(part) - _PRIVATE).to_bytes(2) if at % 2 else part.encode(self.encoding, self._errors)
            for at, part in enumerate(_PRIVATE_CHARACTER.split(text))
        )

    def _reversible(self, text: str, written: bytes) -> str:
        if written.startswith(self.encode(text)):
            return text
        kept, at = [], 0
        for character in text:
            own = character.encode(self.encoding, self._errors)
            is_same = written.startswith(own, at)
            kept.append(character if is_same else chr(_PRIVATE + int.from_bytes(written[at : at + 2])))
            at += len(own) if is_same else 2
        return "".join(kept)

    @property
    def _errors(self) -> str:
        if not self._keep_bytes or self._may_be_binary:
            return "strict"
        return "surrogatepass" if self.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def _decoder_for(self, chunk: bytes) -> codecs.IncrementalDecoder:
        found = self._named or _detect(chunk if b"\0" in chunk else chunk.lstrip(_ASCII))
        name = codec_name(found or "utf-8")
        self.guess = None if self._named or name in _UNICODE else name
        if name in ("utf-16", "utf-32"):
            name += "-be" if chunk.startswith("\ufeff".encode(f"{name}-be")) else "-le"
        self.encoding, self._is_settled, self._may_be_binary = name.removesuffix("-sig"), True, found is None
        return codecs.getincrementaldecoder(self.encoding)(self._errors)

    def _decode(self, decoder: codecs.IncrementalDecoder | None, chunk: bytes) -> str:
        try:
            if decoder and self._keep_bytes and self.encoding in _WITH_TWO_CODES:
                written = decoder.getstate()[0] + chunk
                return self._reversible(decoder.decode(chunk, final=not chunk), written)
            return decoder.decode(chunk, final=not chunk) if decoder else chunk.decode("ascii")
        except UnicodeError:
            if self._may_be_binary:
                raise Binary(
                    "it is compressed or binary data, not text. Unpack it or export it as text, or pass --encoding."
                ) from None
            raise NotText(
                f"it is not valid {self.encoding}. Name its encoding with --encoding, or save it as UTF-8."
            ) from None


def _detect(sample: bytes) -> str | None:
    import chardet

    # Code pages seldom form UTF-8 by chance. Taking one for the sake of a stray byte would spoil all other letters.
    text = sample.decode("utf-8", "replace")
    stray = text.count("\ufffd")
    if b"\0" not in sample and 0 < 4 * stray <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_UNICODE + _CODE_PAGES, compat_names=False)
    return found["encoding"]


def split_lines(chunks: Iterable[str]) -> Iterator[str]:
    """The lines of a text that arrives in pieces, whichever line ends it has."""
    return (line.rstrip("\r\n") for line in whole_lines(chunks))


def whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """The same with their ends, so that together they are the text."""
    rest, count = "", 0
    # As separate strings, short lines take many times the room of their text, so few are made at once.
    for chunk in (each[at : at + _SLICE] for each in chunks for at in range(0, len(each), _SLICE)):
        lines = io.StringIO(rest + chunk, newline="").readlines()
        rest = "" if chunk.endswith("\n") else lines.pop()
        yield from lines
        count += len(lines)
        if len(rest) > MAX_ROW_CHARACTERS:
            raise too_long(count + 1)
    if rest:
        yield rest


def read_unicode(path: Path) -> str:
    """A small file in which a wrong guess would change a key or a secret. Raises NotText unless it is Unicode."""
    file = TextFile(path)
    text = "".join(file)
    if file.guess:
        raise NotText("it is not Unicode. Save it as UTF-8.")
    return text.lstrip("\ufeff")


def read_bytes(path: Path) -> Iterator[bytes]:
    """A file's bytes, unpacked if it is compressed."""
    with _opened(path) as (_, file):
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def codec_name(encoding: str) -> str:
    """Python's own name for an encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(encoding).name


def guesses_for(files: Iterable[Path]) -> dict[str, str]:
    """The encoding of each file that is not Unicode, by its path. It is for the reader to refuse an unreadable one."""
    guesses = {}
    for file in files:
        with suppress(Unreadable):
            if guess := TextFile(file).settle().guess:
                guesses[str(file)] = guess
    return guesses


def describe_guesses(guesses: Mapping[str, str], fix: str = "name the right one with --encoding") -> list[str]:
    """One message for each encoding, however many files were read in it. `guesses` has the encodings by file name."""
    files = defaultdict(list)
    for name, encoding in guesses.items():
        files[encoding].append(name)
    return [
        f"Guessed the encoding {encoding} for {listed(names, _NAMES_SHOWN, str)}. "
        f"If that is wrong, so are the letters beyond ASCII: {fix}."
        for encoding, names in files.items()
    ]


@contextmanager
def _opened(source: Path | BufferedReader) -> Iterator[tuple[BufferedReader, BufferedIOBase]]:
    """The file as it is, and as it unpacks."""
    try:
        with open_stored(source) if isinstance(source, Path) else nullcontext(source) as raw:
            yield raw, unpacked(raw)
    except OSError as error:
        raise Unreadable(f"{error.strerror}. Check the path and its permissions.") from None
