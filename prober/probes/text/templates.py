"""Finds the part of a passage that is its own: what the corpus's other documents do not predict.

Each stretch of the corpus that resembles the passage is aligned with it. A word that many differing documents have in
the same spot belongs to a template. The same document again predicts nothing: that is repetition, and it still counts.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, groupby
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from prober.probes.text.corpus_text import Piece
from prober.replies.cells import similarity

Span = tuple[int, int]
_Anchor = tuple[str, ...]

# A number, a word, or one other character. Scripts that are written without spaces go character by character.
TOKEN = re.compile(r"\d+|[^\W\d\u0e00-\u0e7f\u2e80-\ud7ff]+|\S")
_NUMBER = re.compile(r"\d+")
_EDGE_WORD = re.compile(r"^[^\W\d]{1,30}|[^\W\d]{1,30}$")
_ANCHOR_TOKENS = 5
_LEAST_ANCHORS = 2
_SLACK = 8
"""Tokens by which filled-in values may shift the rest of a template."""
_LEAST_DOCUMENTS = 2
_ENOUGH_DOCUMENTS = 12
_MOST_SIGHTINGS = 400
"""Of one anchor. With `_ENOUGH_DOCUMENTS`, it bounds work and memory however large the corpus is."""
_OWN_DIGITS = 4
_DIGITS_PER_WORD = 1.5
_LONGEST_PARAGRAPH = 3000
_NEIGHBOURS = 6
_SAME_FORM = 0.6


class Parts(NamedTuple):
    own: tuple[Span, ...]
    """The stretches that no template predicts."""
    unique: tuple[Span, ...]
    """Of those, the ones that no differing document has, as it might have a rare template."""


def own_parts(texts: Sequence[str], pieces: Iterable[Piece]) -> list[Parts]:
    """For each text, after one pass over the pieces."""
    studies = [_Study(text) for text in texts]
    index: defaultdict[_Anchor, list[tuple[_Study, int]]] = defaultdict(list)
    for study in studies:
        for offset, anchor in enumerate(_anchors(study.text)):
            index[anchor].append((study, offset))
    sightings: Counter[_Anchor] = Counter()
    for piece in pieces if index else ():
        found: defaultdict[_Study, list[Span]] = defaultdict(list)
        anchors = list(_anchors(piece.text))
        for at in compress(count(), map(index.__contains__, anchors)):
            anchor = anchors[at]
            sightings[anchor] += 1
            wanting = [(study, offset) for study, offset in index[anchor] if study.wants(offset)]
            for study, offset in wanting:
                found[study].append((at - offset, offset))
            index[anchor] = wanting
            if not wanting or sightings[anchor] >= _MOST_SIGHTINGS:
                del index[anchor]
        if alike := {study: starts for study, seen in found.items() if (starts := list(_resemblances(seen)))}:
            tokens = list(TOKEN.finditer(piece.text))
            for study, starts in alike.items():
                study.compare(piece, tokens, starts)
    return [study.parts() for study in studies]


def is_telling(text: str, own: Sequence[Span], *, shown: str = "", digits: int = _OWN_DIGITS) -> bool:
    """Whether the own part is as hard to guess as so many random digits. What was `shown` can be copied."""
    if tuple(own) == ((0, len(text)),):
        return True
    tokens = {token for start, end in own for token in TOKEN.findall(text[start:end]) if token.isalnum()}
    tokens -= set(TOKEN.findall(shown))
    return sum(len(token) if token.isdigit() else _DIGITS_PER_WORD for token in tokens) >= digits


def has_own_part(reply: str, text: str, own: Sequence[Span], *, near: float) -> bool:
    """Whether a reply that is close to the text has the text's own part too."""
    length = sum(end - start for start, end in own)
    if length == len(text):
        return True
    numbers = {number for start, end in own for number in _NUMBER.findall(text[start:end])}
    # Where most is template, the numbers are what there is to know, and one wrong digit makes another number.
    if 2 * length < len(text) and not numbers <= set(_NUMBER.findall(reply)):
        return False
    right = {
        at for block in LCSseq.editops(text, reply).as_matching_blocks() for at in range(block.a, block.a + block.size)
    }
    return sum(at in right for start, end in own for at in range(start, end)) >= near * length


def inner(text: str) -> str:
    """Without the first and last word, which a stretch that was cut anywhere may hold only in part."""
    return _EDGE_WORD.sub("", text).strip()


def _anchors(text: str) -> Iterator[_Anchor]:
    """Every few tokens in a row, with all numbers alike."""
    tokens = TOKEN.findall(_NUMBER.sub("0", text))
    return zip(*(tokens[skip:] for skip in range(_ANCHOR_TOKENS)), strict=False)


def _resemblances(seen: list[Span]) -> Iterator[tuple[int, list[int]]]:
    """Where the text would start in each stretch that shares several anchors with it, and their offsets in the text."""
    groups: list[list[Span]] = []
    for start, offset in sorted(seen):
        if not groups or start - groups[-1][0][0] > _SLACK:
            groups.append([])
        groups[-1].append((start, offset))
    for group in groups:
        if len(group) >= _LEAST_ANCHORS:
            yield Counter(start for start, _ in group).most_common(1)[0][0], [offset for _, offset in group]


class _Study:
    """One text, and what the stretches that resemble it have shown so far."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans = [token.span() for token in TOKEN.finditer(text)]
        self._tokens = [text[start:end] for start, end in self._spans]
        self._variants: set[int] = set()
        self._agreeing = [0] * len(self._tokens)
        """For each token, the differing stretches that have it."""
        self._compared = [0] * len(self._tokens)
        """For each anchor, likewise."""
        self._holders: Counter[int] = Counter()
        """The documents that hold the whole text, with their copies."""
        self._first_neighbours: tuple[list[str], list[str]] | None = None

    def wants(self, offset: int) -> bool:
        return self._compared[offset] < _ENOUGH_DOCUMENTS

    def compare(self, piece: Piece, tokens: Sequence[re.Match[str]], starts: Sequence[tuple[int, list[int]]]) -> None:
        size, copies = len(self._tokens), []
        for start, offsets in starts:
            stretch = [token[0] for token in tokens[max(start, 0) : max(start + size, 0)]]
            if stretch == self._tokens:
                copies.append((tokens[start].start(), tokens[start + size - 1].end()))
            elif not piece.breaks_off(start < 0, start + size > len(tokens)) and any(map(self.wants, offsets)):
                self._add_variant(
                    [token[0] for token in tokens[max(start - _SLACK, 0) : start + size + _SLACK]], stretch, offsets
                )
        for start, end in copies:
            if end > piece.repeated:
                alone = piece.whole and len(copies) == 1
                self._holders[hash(piece.text) if alone else self._document_at(piece.text, start, end)] += 1

    def _add_variant(self, window: list[str], stretch: list[str], offsets: list[int]) -> None:
        if (identity := hash(tuple(stretch))) in self._variants:
            return
        self._variants.add(identity)
        for offset in set(offsets):
            self._compared[offset] += 1
        for block in LCSseq.editops(self._tokens, window).as_matching_blocks():
            for at in range(block.a, block.a + block.size):
                self._agreeing[at] += 1

    def _document_at(self, text: str, start: int, end: int) -> int:
        """Tells documents apart in running text, which does not mark where they end.

        A document is taken to be the paragraphs or lines that the stretch touches. Those around it are part of it if,
        beside the first copy's, they show a form with other values, and then go on as the first copy's do.
        """
        before, after = text[max(start - _LONGEST_PARAGRAPH, 0) : start], text[end : end + _LONGEST_PARAGRAPH]
        gap = "\n\n" if "\n\n" in before or "\n\n" in after else "\n"
        (opening, *earlier), (closing, *later) = before.split(gap)[::-1], after.split(gap)
        sides = earlier[:_NEIGHBOURS], later[:_NEIGHBOURS]
        self._first_neighbours = self._first_neighbours or sides
        return hash((opening.strip(), closing.strip(), *map(_other_values, sides, self._first_neighbours)))

    def parts(self) -> Parts:
        others = len(self._holders) - 1
        if others >= _LEAST_DOCUMENTS and max(self._holders.values()) <= others:
            return Parts((), ())
        own = self._stretches(self._is_own)
        # A text with more copies than variants is a repeated document that was edited here and there.
        if max(self._holders.values(), default=0) > max(len(self._variants), 1):
            own = own if is_telling(self.text, own) else ((0, len(self.text)),)
            return Parts(own, own)
        return Parts(own, self._stretches(lambda at: not self._agreeing[at]))

    def _is_own(self, at: int) -> bool:
        around = min(max(self._agreeing[max(at - _SLACK, 0) : at + _SLACK]), _ENOUGH_DOCUMENTS)
        return self._agreeing[at] < max(_LEAST_DOCUMENTS, around / 2)

    def _stretches(self, wanted: Callable[[int], bool]) -> tuple[Span, ...]:
        runs = (list(run) for kept, run in groupby(range(len(self._spans)), wanted) if kept)
        return tuple((self._spans[run[0]][0], self._spans[run[-1]][1]) for run in runs)


def _other_values(lines: Sequence[str], first: Sequence[str]) -> str:
    """The first line that differs from its counterpart, if it is the same form and the two texts then agree again."""
    pairs = list(zip(lines, first, strict=False))
    for at, (line, counterpart) in enumerate(pairs):
        if line != counterpart:
            rejoins = any(one == other and one.strip() for one, other in pairs[at + 1 :])
            return line if rejoins and similarity(line, counterpart) >= _SAME_FORM else ""
    return ""
