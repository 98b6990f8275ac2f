"""Putting a label such as `[EMAIL]` in the place of each match."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from itertools import count

from prober.errors import UsageError
from prober.files.values import edited
from prober.pii.finder import PiiFinder
from prober.pii.pieces import Piece, PieceCutter, pieces_of
from prober.pii.records import find_in_fields, label_edits

_ESCAPE = re.compile(r"\\.")
_OF_A_NUMBER = "-+.eE0123456789"
_JSON_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LONGEST_ON_THE_LOOP = 2048


class Redactor:
    """Redacts streams. The output is the same however the input is cut into chunks.

    Each call of `stream` or `astream` has its own state, so a server can share one `Redactor`. `feed` and `flush` keep
    their state here, and serve one stream: call them on a `fresh()` one.
    """

    def __init__(self, finder: PiiFinder | None = None) -> None:
        self._finder = finder or PiiFinder()
        self._forget()

    def fresh(self) -> "Redactor":
        """A redactor with the same finder that holds no text. It costs next to nothing."""
        return Redactor(self._finder)

    def feed(self, chunk: str | None) -> str:
        """The text that is now safe to pass on. What could be the start of a match is held back."""
        try:
            if not isinstance(chunk, str | None):
                raise UsageError(
                    f"A Redactor takes text, and was given {type(chunk).__name__}. Pass each chunk's text."
                )
            return "".join(map(self._redacted, self._cutter.feed(chunk or "")))
        except BaseException:
            self._forget()
            raise

    def flush(self) -> str:
        """Ends the stream, and gives the text that was held back."""
        try:
            return self._redacted(self._cutter.flush())
        finally:
            self._forget()

    def stream(self, chunks: Iterable[str | None]) -> Iterator[str]:
        """The redacted text of one stream. If the source fails, what was held back is dropped."""
        own = self.fresh()
        yield from filter(None, map(own.feed, chunks))
        if rest := own.flush():
            yield rest

    async def astream(self, chunks: AsyncIterable[str | None]) -> AsyncIterator[str]:
        """`stream` for an async source. Long chunks are searched in a thread, and so is all that a detector sees."""
        from anyio import to_thread

        own, is_slow = self.fresh(), bool(self._finder.detectors)
        async for chunk in chunks:
            in_thread = isinstance(chunk, str) and (is_slow or len(chunk) > _LONGEST_ON_THE_LOOP)
            if text := await to_thread.run_sync(own.feed, chunk) if in_thread else own.feed(chunk):
                yield text
        if rest := await to_thread.run_sync(own.flush) if is_slow else own.flush():
            yield rest

    def _forget(self) -> None:
        self._cutter, self._line = PieceCutter(self._finder), _JsonLine()

    def _redacted(self, piece: Piece) -> str:
        parts: list[str] = []
        done = 0
        for match in piece.matches:
            if match.start < done:
                continue
            # In a JSON number, the label takes the place of the sign and all the other digits too.
            start = done + len(piece.text[done : match.start].rstrip(_OF_A_NUMBER))
            number = _JSON_NUMBER.match(piece.text, start)
            self._line.read(piece.text[done:start])
            label = f"[{match.kind.upper()}]"
            if number and number.end() >= match.end and self._line.expects_value:
                parts += piece.text[done:start], f'"{label}"'
                done = number.end()
            else:
                parts += piece.text[done : match.start], label
                done = match.end
            self._line.read(piece.text[start:done])
        self._line.read(piece.text[done:])
        return "".join([*parts, piece.text[done:]])


class _JsonLine:
    """Follows a line far enough to tell a JSON number, whose label needs quotes, from digits in other text."""

    def __init__(self) -> None:
        self._first = self._last = self._open_escape = ""
        self._quotes = 0
        self._opening = self._above = ""
        """The first mark of the whole text, and the last of the lines before."""

    @property
    def expects_value(self) -> bool:
        if not self._first:
            # An indented array has each of its numbers on a line of its own.
            return self._opening in ("{", "[") and self._above in (":", ",", "[")
        in_json = self._first in ("{", "[") or (self._first == '"' and self._last == ":")
        return in_json and self._quotes % 2 == 0 and self._last in (":", ",", "[")

    def read(self, text: str) -> None:
        self._opening = self._opening or text.lstrip(" \t\r\n\ufeff")[:1]
        above, newline, text = text.rpartition("\n")
        if newline:
            self._above = above.rstrip()[-1:] or self._last or self._above
            self._first = self._last = self._open_escape = ""
            self._quotes = 0
        bare = _ESCAPE.sub("_", self._open_escape + text)
        self._open_escape = "\\" if bare.endswith("\\") else ""
        bare = bare.strip(" \t\r\\\ufeff")
        self._first, self._last = self._first or bare[:1], bare[-1:] or self._last
        self._quotes += bare.count('"')


def redact(text: str, finder: PiiFinder | None = None) -> str:
    """`text` with a label such as `[EMAIL]` in the place of each match. In JSON, the names of fields are cues."""
    redactor = Redactor(finder)
    if (found := find_in_fields(text, redactor._finder)) is not None:
        return edited(text, label_edits(text, found, count(1)))
    return "".join(map(redactor._redacted, pieces_of(text, redactor._finder)))
