"""Putting a label such as `[EMAIL]` in the place of each match."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator

from prober.pii.finder import PiiFinder
from prober.pii.pieces import Piece, PieceCutter

_ESCAPE = re.compile(r"\\.")
_OF_A_NUMBER = "-+.eE0123456789"
_JSON_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LONGEST_ON_THE_LOOP = 2048


class Redactor:
    """Redacts one stream at a time. The output is the same however the input is cut into chunks."""

    def __init__(self, finder: PiiFinder | None = None) -> None:
        self._cutter = PieceCutter(finder or PiiFinder())
        self._line = _JsonLine()

    def feed(self, chunk: str) -> str:
        """The text that is now safe to pass on. What could be the start of a match is held back."""
        return "".join(map(self._redacted, self._cutter.feed(chunk)))

    def flush(self) -> str:
        """Ends the stream, and gives the text that was held back."""
        rest = self._redacted(self._cutter.flush())
        self._line = _JsonLine()
        return rest

    def stream(self, chunks: Iterable[str]) -> Iterator[str]:
        """Feeds every chunk, then flushes."""
        yield from filter(None, map(self.feed, chunks))
        if rest := self.flush():
            yield rest

    async def astream(self, chunks: AsyncIterable[str]) -> AsyncIterator[str]:
        """`stream` for an async source. Long chunks are searched in a thread."""
        from anyio import to_thread

        async for chunk in chunks:
            is_long = len(chunk) > _LONGEST_ON_THE_LOOP
            if text := await to_thread.run_sync(self.feed, chunk) if is_long else self.feed(chunk):
                yield text
        if rest := self.flush():
            yield rest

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
    """`text` with a label such as `[EMAIL]` in the place of each match."""
    return "".join(Redactor(finder).stream([text]))
