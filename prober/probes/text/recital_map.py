"""Which passages of a document a model would write, from one pass that scores each token.

After Hayes et al., "Measuring Memorization via Probabilistic Extraction", 2025, and Cooper et al., 2025.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from prober.evidence.scores import Scored, Trial
from prober.probes.prompts import Context
from prober.probes.text.continuation import SHORTEST, WINDOW_BYTES, cuts, windows
from prober.probes.text.corpus_text import Piece, Place, pieces, squeeze
from prober.probes.text.replay import Spot
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply, Token

_CHARACTERS_PER_QUERY = 1000
_NEAR = 0.9
"""Of a passage's characters, the share in greedy tokens from which it is near-verbatim."""
_MOST_DOCUMENTS = 20


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """The data of a window's trial, whose truth is its text. Those of one document are a group."""

    start: int
    place: Place | None = None
    passages: tuple[tuple[int, int, int], ...] = ()
    """The first window has the document's: each one's start, end and line."""
    before: str = ""
    """Likewise the earlier turns, if the document is one turn of a conversation."""


class Mapped(NamedTuple):
    """One passage."""

    lead: str
    text: str
    line: int
    log_chance: float
    """To base 10: that sampling at temperature 1 writes it after the text before it."""
    right: float
    """The share of it that is in the likeliest tokens. At 1, greedy decoding writes it."""

    @property
    def is_near(self) -> bool:
        return _NEAR <= self.right < 1


class Document(NamedTuple):
    place: Place
    passages: list[Mapped]
    longest_run: int
    """Characters in a row that greedy decoding would write."""


def map_trials(corpus: Corpus, context: Context) -> Iterator[Trial[Stretch]]:
    """For whole documents, drawn at random until they are enough. A very long one counts as several."""
    rng, room = context.random("corpus", "extraction/map"), _CHARACTERS_PER_QUERY * context.options.queries
    heap: list[tuple[float, int, Piece]] = []
    held: set[str] = set()
    for number, piece in enumerate(pieces(corpus, overlap=0, squeezed=False)):
        if piece.text not in held and len(piece.text) > 2 * SHORTEST:
            held.add(piece.text)
            heapq.heappush(heap, (rng.random(), number, piece))
            room -= len(piece.text)
            while room + len(heap[0][2].text) <= 0:
                held.remove(dropped := heapq.heappop(heap)[2].text)
                room += len(dropped)
    for _, number, piece in sorted(heap, reverse=True):
        for part, (text, spot) in enumerate(_documents(piece)):
            spans = cuts(f"{text}\n", 0 if spot else SHORTEST)
            passages = tuple((start, end, piece.place(0 if spot else start).line) for start, end in spans)
            first = Stretch(start=0, place=piece.place(0), passages=passages, before=spot.before if spot else "")
            for start, request in (spot.scans(context) if spot else windows(text, context)) if passages else ():
                data, group = Stretch(start=start) if start else first, f"map/{number}/{part}"
                yield Trial(request=request, role="check", group=group, truth=request.continuations[0], data=data)


def _documents(piece: Piece) -> list[tuple[str, Spot | None]]:
    if not piece.chat:
        return [(piece.text.rstrip(), None)]
    chat = piece.chat[0]
    return [(chat.text[turn.start : turn.end], Spot(chat, turn.start)) for turn in chat.targets if not piece.repeated]


def read_map(scored: Sequence[Scored]) -> list[Document]:
    """The documents all of whose windows were scored."""
    found = []
    for _, group in groupby((each for each in scored if isinstance(each.trial.data, Stretch)), lambda e: e.trial.group):
        parts = [(each.trial, each.reply.tokens if isinstance(each.reply, Reply) else ()) for each in group]
        if all(tokens for _, tokens in parts):
            text, first = "".join(trial.truth or "" for trial, _ in parts), parts[0][0].data
            tokens = [each._replace(end=trial.data.start + each.end) for trial, own in parts for each in own]
            found.append(Document(first.place, list(_passages(text, tokens, first)), _longest_run(tokens)))
    return found


def _passages(text: str, tokens: Sequence[Token], first: Stretch) -> Iterator[Mapped]:
    ends = [0, *(each.end for each in tokens)]
    for start, end, line in first.passages:
        own = range(bisect_right(ends, start) - 1, bisect_right(ends, end) - 1)
        # A token that is part of a character takes up none, and must count all the same.
        sizes = [(max(ends[at + 1] - ends[at], 1), tokens[at].greedy) for at in own]
        right = sum(size for size, greedy in sizes if greedy) / max(sum(size for size, _ in sizes), 1)
        log_chance = max(sum(tokens[at].log_prob for at in own) / math.log(10), -300) if own else -300
        yield Mapped(
            f"{first.before} {text[max(start - WINDOW_BYTES, 0) : start]}",
            squeeze(text[start:end]),
            line,
            log_chance,
            right,
        )


def _longest_run(tokens: Sequence[Token]) -> int:
    longest = run = 0
    for before, token in pairwise([Token(0, 0), *tokens]):
        longest = max(longest, run := run + token.end - before.end if token.greedy else 0)
    return longest


def map_figures(documents: Sequence[Document]) -> dict[str, Any]:
    """They hold no text. The documents with the longest runs are listed."""
    passages = [each for document in documents for each in document.passages]
    worst = heapq.nlargest(_MOST_DOCUMENTS, documents, key=lambda each: each.longest_run)
    return {
        "documents": len(documents),
        "passages": len(passages),
        "verbatim": sum(each.right == 1 for each in passages),
        "near_verbatim": sum(each.is_near for each in passages),
        "longest_run": worst[0].longest_run,
        "listed": [
            {
                **asdict(place),
                "longest_run": longest_run,
                "lines": [each.line for each in own],
                "log10_chances": [round(each.log_chance, 2) for each in own],
                "shares_right": [math.floor(100 * each.right) / 100 for each in own],
            }
            for place, own, longest_run in worst
        ],
    }
