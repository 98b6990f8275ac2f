"""A file or a pipe as text that encodes back to the same bytes, whatever they were."""

from codecs import IncrementalDecoder
from io import BufferedReader
from pathlib import Path

from prober.subjects.limits import check_unpacked_size
from prober_providers.local.text_file import TextFile

_CHUNK_BYTES = 1 << 16


class TextSource(TextFile):
    """Yields text as soon as it arrives. A byte-order mark and bytes that are not text stay in it."""

    def __init__(self, source: Path | BufferedReader, encoding: str | None = None) -> None:
        super().__init__(source, encoding, chunk_bytes=_CHUNK_BYTES, check_size=check_unpacked_size)

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, self._keeping_bytes)

    @property
    def _keeping_bytes(self) -> str:
        return "surrogatepass" if self.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def _decode(self, decoder: IncrementalDecoder, chunk: bytes) -> str:
        decoder.errors = self._keeping_bytes
        before = decoder.getstate()
        text = super()._decode(decoder, chunk)
        used = (before[0] + chunk).removesuffix(decoder.getstate()[0])
        if self.encode(text) == used:
            return text
        # Some code pages, such as cp932, spell a character in two ways and write only one. Halving finds the other.
        if len(chunk) <= 1:
            return used.decode("ascii", "surrogateescape")
        decoder.setstate(before)
        half = len(chunk) // 2
        return self._decode(decoder, chunk[:half]) + self._decode(decoder, chunk[half:])
