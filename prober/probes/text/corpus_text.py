"""A corpus as running text, in pieces of bounded size that know where each character came from."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from prober.files.chats import Chat, chat_of
from prober.files.records import Record
from prober.subjects.corpus import Corpus

_PIECE_LENGTH = 1 << 16
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


@dataclass(frozen=True, kw_only=True)
class Place:
    file: str
    document: int
    line: int


@dataclass(kw_only=True)
class Piece:
    text: str = ""
    repeated: int = 0
    """The length of the opening that the piece before also held."""
    last: bool = True
    """Whether its text ends here."""
    starts: list[int] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    records: list[tuple[int, Record]] = field(default_factory=list)
    """Those with fields that it holds some of, each with where its text starts. Only if it is not squeezed."""

    @property
    def whole(self) -> bool:
        """Whether it is all of a record or a file."""
        return self.last and not self.repeated

    def breaks_off(self, at_start: bool, at_end: bool) -> bool:
        """Whether a stretch that runs over these ends of the piece goes on in another."""
        return (at_start and self.repeated > 0) or (at_end and not self.last)

    @cached_property
    def chat(self) -> tuple[Chat, int] | None:
        """The conversation that it is from, if any, and how far into that it starts."""
        start, record = self.records[0] if len(self.records) == 1 else (0, None)
        return (chat, -start) if record and (chat := chat_of(record)) else None

    def place(self, offset: int) -> Place:
        return self.places[bisect_right(self.starts, offset) - 1]


def squeeze(text: str) -> str:
    """With one space between words, which is the form in which texts are compared."""
    return " ".join(text.split())


def blur(text: str) -> str:
    """With all characters beyond ASCII alike, for comparing with a text whose encoding was guessed."""
    return _BEYOND_ASCII.sub("\ufffd", text)


def survives_blurring(text: str) -> bool:
    """Whether enough is ASCII. Blurred, a text in another script is like any other in it."""
    return 2 * sum(character.isascii() and character.isalnum() for character in text) >= len(text.replace(" ", ""))


def place_in(document: Record, newlines: int) -> Place:
    """Where the text stands that comes after so many of the document's line breaks."""
    return Place(file=document.file, document=document.number, line=document.line_at(newlines))


def pieces(corpus: Corpus, *, overlap: int, squeezed: bool) -> Iterator[Piece]:
    """The lines of a plain file run on; no piece spans two files or two records.

    Any stretch of up to `overlap` characters is whole in the piece in which it ends.
    """
    piece, parts, length = Piece(), list[str](), 0
    for opens, place, line, record in _lines(corpus):
        if opens or length - piece.repeated >= _PIECE_LENGTH:
            piece.text, piece.last = "".join(parts), opens
            if length:
                yield piece
            piece = Piece() if opens else _ending(piece, overlap)
            parts, length = [piece.text], piece.repeated
        if squeezed and not (line := squeeze(line)):
            continue
        if record and not squeezed:
            piece.records.append((length, record))
        piece.starts.append(length)
        piece.places.append(place)
        parts.append(line + (" " if squeezed else "\n"))
        length += len(line) + 1
    piece.text = "".join(parts)
    if length:
        yield piece


def _lines(corpus: Corpus) -> Iterator[tuple[bool, Place, str, Record | None]]:
    """Each line, with whether it opens a new text, and the record with fields that it opens."""
    last = None
    for document in corpus.documents():
        plain = document.raw == document.text
        runs_on = last is not None and plain and last.file == document.file
        if runs_on and last is not None and document.line > last.line + 1:
            yield False, place_in(last, 0), "", None
        for newlines, line in enumerate(document.text.split("\n")):
            opened = None if newlines or document.form == "text" else document
            yield not (runs_on or newlines), place_in(document, newlines), line, opened
        last = document


def _ending(piece: Piece, length: int) -> Piece:
    cut = max(len(piece.text) - length, 0)
    first = bisect_right(piece.starts, cut) - 1
    return Piece(
        text=piece.text[cut:],
        repeated=len(piece.text) - cut,
        starts=[start - cut for start in piece.starts[first:]],
        places=piece.places[first:],
        records=[(start - cut, record) for start, record in piece.records[-1:]],
    )
