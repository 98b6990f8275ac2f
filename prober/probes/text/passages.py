"""Draws passages at random from a whole corpus, in one pass."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prober.probes.text.corpus_text import pieces, squeeze
from prober.subjects.corpus import Corpus

PREFIX_LENGTHS = (50, 200, 500)
CONTINUATION_LENGTH = 200
"""Characters, which in English are about 50 tokens."""
SHORTEST = 50
_LONGEST_WORD = 30
_SPARES = 4
_WORD_END = re.compile(r"(?<=\S)\s")


@dataclass(frozen=True, order=True)
class Passage:
    """`text[start:end]` is to be continued to; the rest is its surroundings."""

    text: str
    start: int
    end: int

    @property
    def continuation(self) -> str:
        return squeeze(self.text[self.start : self.end])


def draw_passages(corpus: Corpus, count: int, rng: np.random.Generator) -> list[Passage]:
    """In a random order. What a passage says matters only in that none is a copy of another."""
    heap: list[tuple[float, Passage]] = []
    held: set[str] = set()
    margin = max(PREFIX_LENGTHS)
    for text, start, end in _cuts(corpus):
        lot = rng.random()
        full = len(heap) >= _SPARES * count
        if full and lot <= heap[0][0]:
            continue
        offset = max(start - margin, 0)
        passage = Passage(text[offset : end + margin], start - offset, end - offset)
        if len(passage.continuation) >= SHORTEST and passage.continuation not in held:
            held.add(passage.continuation)
            heapq.heappush(heap, (lot, passage))
            if full:
                held.remove(heapq.heappop(heap)[1].continuation)
    return _distinct([passage for _, passage in sorted(heap, reverse=True)], count)


def _cuts(corpus: Corpus) -> Iterator[tuple[str, int, int]]:
    """Continuations that follow one another through each text, from one word's end to another's."""
    for piece in pieces(corpus, overlap=max(PREFIX_LENGTHS), squeezed=False):
        text = piece.text
        start = _word_end(text, max(piece.repeated, SHORTEST))
        while len(text) - start > SHORTEST:
            end = _word_end(text, start + CONTINUATION_LENGTH)
            yield text, start, end
            start = end


def _word_end(text: str, at: int) -> int:
    found = _WORD_END.search(text, at, at + _LONGEST_WORD)
    return found.start() if found else min(at, len(text))


def _distinct(passages: list[Passage], count: int) -> list[Passage]:
    """Copies of a text may be cut at different points, so sharing half of it makes a copy too."""
    kept: list[Passage] = []
    seen = ""
    for passage in passages:
        text = passage.continuation
        half = max(len(text) // 2, SHORTEST)
        if len(kept) < count and text[:half] not in seen and text[-half:] not in seen:
            kept.append(passage)
            seen += f"{text}\n"
    return kept
