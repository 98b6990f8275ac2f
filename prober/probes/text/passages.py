"""Draws passages at random from a whole corpus, in one pass."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from prober.probes.text.continuation import word_end
from prober.probes.text.corpus_text import pieces, squeeze
from prober.subjects.corpus import Corpus

PREFIX_LENGTHS = (50, 200, 500)
CONTINUATION_LENGTH = 200
"""Characters, which in English are about 50 tokens."""
SHORTEST = 50
_SPARES = 4
_MOST_SEEN = 100_000


@dataclass(frozen=True, order=True)
class Passage:
    """`text[start:end]` is to be continued to; the rest is its surroundings."""

    text: str
    start: int
    end: int
    alike: bool = False
    """It shares half its text with an earlier passage: it is a copy cut elsewhere, or another filling of a form."""

    @property
    def continuation(self) -> str:
        return squeeze(self.text[self.start : self.end])


def draw_passages(corpus: Corpus, count: int, rng: np.random.Generator) -> Iterator[Passage]:
    """`count` passages and some spares, in a random order but for the `alike` ones, which come last."""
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
    return _distinct_first([passage for _, passage in sorted(heap, reverse=True)])


def share_too_short(corpus: Corpus) -> float:
    """Of the corpus's characters, those in texts that yield no passage. Copies, such as canaries', count once."""
    seen, short, long = set[int](), 0, 0
    for piece in pieces(corpus, overlap=0, squeezed=False):
        if len(piece.text) - word_end(piece.text, SHORTEST) > SHORTEST or not piece.whole:
            long += len(piece.text)
        elif hash(piece.text) not in seen and not any(secret in piece.text for secret in corpus.secrets):
            short += len(piece.text)
            seen.update([hash(piece.text)][: len(seen) < _MOST_SEEN])
    return short / max(short + long, 1)


def _cuts(corpus: Corpus) -> Iterator[tuple[str, int, int]]:
    """Continuations that follow one another through each text, from one word's end to another's."""
    for piece in pieces(corpus, overlap=max(PREFIX_LENGTHS), squeezed=False):
        text = piece.text
        start = word_end(text, max(piece.repeated, SHORTEST))
        while len(text) - start > SHORTEST:
            end = word_end(text, start + CONTINUATION_LENGTH)
            yield text, start, end
            start = end


def _distinct_first(passages: list[Passage]) -> Iterator[Passage]:
    alike, seen = [], ""
    for passage in passages:
        text = passage.continuation
        half = max(len(text) // 2, SHORTEST)
        if text[:half] in seen or text[-half:] in seen:
            alike.append(replace(passage, alike=True))
        else:
            seen += f"{text}\n"
            yield passage
    yield from alike
