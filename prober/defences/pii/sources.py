"""A file or a pipe as text that encodes back to the same bytes, whatever they were."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from prober.subjects.decoding import WrongEncoding, guess_encoding, refuse_binary, unicode_form
from prober.subjects.limits import Unreadable

_CHUNK_BYTES = 1 << 16
_MARK_BYTES = 4


class TextSource:
    """Yields text as soon as it arrives. A byte-order mark and bytes that are not text stay in it."""

    def __init__(self, source: Path | BufferedReader) -> None:
        self._source = source
        self._is_settled = False
        self._use("utf-8")

    def __iter__(self) -> Iterator[str]:
        try:
            if isinstance(self._source, Path):
                with self._source.open("rb") as file:
                    yield from self._decoded(_chunks(file))
            else:
                yield from self._decoded(_chunks(self._source))
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise Unreadable("its gzip data is damaged or cut short. Copy or download it again.") from None
        except OSError as error:
            raise Unreadable(f"{error.strerror}. Check the path and its permissions.") from None
        except UnicodeError:
            raise Unreadable(f"it is not valid {self._encoding}. Save it as UTF-8.") from None

    def encode(self, text: str) -> bytes:
        return text.encode(self._encoding, self._decoder.errors)

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        start = b""
        while len(start) < _MARK_BYTES and (chunk := next(chunks, b"")):
            start += chunk
        if (form := unicode_form(start, [])) != "utf-8":
            order = "" if form.endswith("e") else "-le" if start.startswith(codecs.BOM_UTF16_LE) else "-be"
            self._use(form + order, "surrogatepass")
            self._is_settled = True
        text = self._decode(start)
        try:
            refuse_binary(text[:4096])
        except Unreadable:
            raise Unreadable("it holds binary data, not text. Unpack it or export it as text.") from None
        yield text
        yield from map(self._decode, chunks)
        yield self._decoder.decode(b"", final=True)

    def _decode(self, chunk: bytes) -> str:
        # ASCII is the same in every encoding that is left, so the choice can wait for the first other byte.
        if not self._is_settled and not chunk.isascii():
            self._is_settled = True
            self._use(_encoding_of(chunk))
        return self._decoder.decode(chunk)

    def _use(self, encoding: str, errors: str = "surrogateescape") -> None:
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)(errors)


def _encoding_of(chunk: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(chunk)
    except UnicodeDecodeError as error:
        try:
            guess = guess_encoding(WrongEncoding("utf-8", error))
            keeps_bytes = chunk.decode(guess, "surrogateescape").encode(guess, "surrogateescape") == chunk
        except (Unreadable, UnicodeError):
            return "utf-8"
        return guess if keeps_bytes and b"a@1".decode(guess, "replace") == "a@1" else "latin-1"
    return "utf-8"


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    reader = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    return iter(lambda: reader.read1(_CHUNK_BYTES), b"")
