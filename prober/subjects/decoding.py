"""A file's bytes into text, piece by piece."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from prober.subjects import limits
from prober.subjects.limits import Unreadable

# Frequent small reads would keep restarting the wait of a thread that wants the GIL.
_CHUNK_BYTES = 1 << 20
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_LIKELY_ENCODINGS = ["cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949", "big5", "euc_jp", "koi8_r"]


class WrongEncoding(Unreadable):
    """Some bytes, kept in `sample`, are not text in the encoding that was tried."""

    def __init__(self, encoding: str, error: UnicodeError) -> None:
        super().__init__(f"it is not valid {encoding}. Name its encoding with --encoding, or save it as UTF-8.")
        self.sample = b""
        if isinstance(error, UnicodeDecodeError):
            self.sample = error.object[error.object.rfind(b"\n", 0, max(error.start - 4096, 0)) + 1 :]


def read_text(path: Path, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """The text of a plain or gzipped file. With no `encoding`, it is some form of Unicode."""
    decoder = None
    for chunk in _read_bytes(path):
        is_first = decoder is None
        if decoder is None:
            encoding = encoding or unicode_form(chunk, notes)
            decoder = codecs.getincrementaldecoder(encoding)()
        text = _decode(decoder, chunk, str(encoding))
        if is_first:
            refuse_binary(text[:4096])
        yield text
    if decoder is not None:
        yield _decode(decoder, b"", str(encoding))


def guess_encoding(failure: WrongEncoding) -> str:
    """The encoding of a file that is not UTF-8."""
    sample = failure.sample
    refuse_binary(sample[:4096].decode("latin-1"))
    sample = b"\n".join([line for line in sample.split(b"\n") if not line.isascii()][:100])
    as_utf8 = sample.decode("utf-8", "replace")
    broken = as_utf8.count("\ufffd")
    if len(re.findall(r"[^\x00-\x7f]", as_utf8)) > 3 * broken:
        raise Unreadable("it mixes UTF-8 with other bytes. Save it again as UTF-8, or pass --encoding.")
    # Accents stand alone or in pairs among ASCII letters. On such text, detectors pick a code page by chance.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(len(run) for run in runs if len(run) > 2) <= sum(map(len, runs)) / 4:
        return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", sample) else "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_LIKELY_ENCODINGS).best() or from_bytes(sample).best()
    if best is None:
        raise failure
    return best.encoding


def _decode(decoder: codecs.IncrementalDecoder, chunk: bytes, encoding: str) -> str:
    try:
        return decoder.decode(chunk, final=not chunk)
    except UnicodeError as error:
        raise WrongEncoding(encoding, error) from None


def unicode_form(start: bytes, notes: list[str]) -> str:
    form = next((form for mark, form in _MARKS.items() if start.startswith(mark)), None)
    even, odd = start[0:1024:2].count(0), start[1:1024:2].count(0)
    if form is None and max(even, odd) > max(min(len(start), 1024) / 8, 8 * min(even, odd)):
        form = "utf-16-be" if even > odd else "utf-16-le"
    if form:
        notes.append(f"Read as {form}.")
    return form or "utf-8"


def refuse_binary(start: str) -> None:
    if len(_CONTROL.findall(start)) > max(2, len(start) / 25):
        raise Unreadable("it holds binary data, not text. Unpack it or export it as CSV, or pass --encoding.")


def _read_bytes(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
            return
        try:
            with gzip.GzipFile(fileobj=file) as unpacked:
                while chunk := unpacked.read(_CHUNK_BYTES):
                    _check_unpacked_size(unpacked.tell(), file.tell())
                    yield chunk
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise Unreadable("its gzip data is damaged or cut short. Copy or download it again.") from None


def _check_unpacked_size(size: int, packed_size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise Unreadable(f"it unpacks to over the limit of {limits.MAX_FILE_BYTES:,} bytes. Split it.")
    if size > max(limits.GZIP_RATIO_APPLIES_FROM_BYTES, limits.MAX_GZIP_RATIO * packed_size):
        raise Unreadable(
            f"it unpacks to over {limits.MAX_GZIP_RATIO} times its size. If it is a table, unpack it first."
        )
