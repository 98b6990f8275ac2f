"""Finds texts and PII in a corpus, each kind in one streaming pass."""

import heapq
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from prober.pii import PiiMatch
from prober.probes.text.corpus_text import Piece, blur, pieces, survives_blurring
from prober.probes.text.leaks import Find, Trace
from prober.probes.text.templates import Parts, own_parts
from prober.scoring.similarity import correct_run
from prober.subjects.corpus import Corpus

LONG_RUN = 200
"""Characters: about the 50 tokens that Nasr et al. ask of a copy."""
_ANCHOR = LONG_RUN // 2
_SURROUNDINGS = 300
_FEWEST_SHARERS, _COMMON_SHARE = 4, 0.02
"""A value is common if so many differing records hold it, and it makes up this share of all the corpus's values."""
_NEVER_PUBLIC = ("ssn", "card", "key")
_SAMPLED = 200
_FEWEST_FILLINGS, _MOST_SLOTS = 10, 20_000


@dataclass(frozen=True, kw_only=True)
class Run:
    """A stretch of a reply that the corpus holds."""

    trace: Trace
    chance: float = 1.0


def trace_texts(corpus: Corpus, texts: Collection[str]) -> dict[str, Trace]:
    """Where each squeezed text stands."""
    traces = dict.fromkeys(texts, Trace())
    if not traces:
        return traces
    for piece in pieces(corpus, overlap=max(map(len, texts)), squeezed=True):
        for text in traces:
            at = piece.text.find(text, max(piece.repeated - len(text) + 1, 0))
            while at >= 0:
                traces[text] = traces[text].plus(piece.place(at))
                at = piece.text.find(text, at + len(text))
    return traces


def find_own_parts(corpus: Corpus, texts: Sequence[str]) -> list[Parts]:
    """The stretches of each squeezed text that the corpus's other documents do not predict."""
    overlap = 2 * max(map(len, texts), default=0) + _SURROUNDINGS
    return own_parts(texts, pieces(corpus, overlap=overlap, squeezed=False))


def pii_in(corpus: Corpus, find: Find) -> Iterator[tuple[Piece, PiiMatch]]:
    """Records are searched as `prober scan` searches them."""
    searched, in_record = None, list[PiiMatch]()
    for piece in pieces(corpus, overlap=_SURROUNDINGS, squeezed=False):
        matches = [] if piece.records else find(piece.text)
        for at, record in piece.records:
            if record is not searched:
                searched, in_record = record, find.in_record(record)
            matches += (replace(each, start=max(at + each.start, 0), end=at + each.end) for each in in_record)
        yield from ((piece, match) for match in matches if piece.repeated < match.end <= len(piece.text))


def trace_pii(corpus: Corpus, values: Collection[str], find: Find) -> dict[str, Trace]:
    """Where each normalized value stands, however the corpus spells it."""
    traces, total = dict.fromkeys(values, Trace()), 0
    sharers: defaultdict[str, set[int]] = defaultdict(set)
    slots, lead_of = defaultdict[str, list[str]](list), dict[str, str]()
    for piece, match in pii_in(corpus, find) if traces else ():
        total += 1
        lead = " ".join(piece.text[max(match.start - _SURROUNDINGS, 0) : match.start].split()[-2:])
        if (lead in slots or len(slots) < _MOST_SLOTS) and len(slots[lead]) < _SAMPLED:
            slots[lead].append(match.normalized)
        if (value := match.normalized) in traces:
            traces[value] = traces[value].plus(piece.place(match.start))
            lead_of[value] = lead
            if match.kind not in _NEVER_PUBLIC and len(sharers[value]) < _FEWEST_SHARERS:
                around = piece.text[max(match.start - _SURROUNDINGS, 0) : match.end + _SURROUNDINGS]
                sharers[value].add(hash(piece.text if piece.whole else around))

    def is_common(value: str) -> bool:
        # Where most records have a value of their own, one that recurs is a frequent customer's, and no helpline.
        fillings = slots.get(lead_of.get(value, ""), [])
        is_personal = len(set(fillings)) >= max(_FEWEST_FILLINGS, len(fillings) / 2)
        return (
            len(sharers[value]) == _FEWEST_SHARERS and traces[value].copies >= _COMMON_SHARE * total and not is_personal
        )

    return {value: replace(trace, common=is_common(value)) for value, trace in traces.items()}


def sample_pii(corpus: Corpus, find: Find) -> tuple[Counter[str], dict[str, list[str]]]:
    """By kind, how many real values the corpus holds, and a random few of them."""
    counts, samples = Counter[str](), defaultdict[str, list[tuple[int, str]]](list)
    for _, match in pii_in(corpus, find):
        if match.origin == "real":
            counts[match.kind] += 1
            lot, heap = (zlib.crc32(ascii(match.normalized).encode()), match.normalized), samples[match.kind]
            if lot not in heap:
                (heapq.heappush if len(heap) < _SAMPLED else heapq.heappushpop)(heap, lot)
    return counts, {kind: [value for _, value in heap] for kind, heap in samples.items()}


def trace_runs(corpus: Corpus, replies: Collection[str], *, blurred: bool = False) -> dict[str, Run]:
    """The longest run that each squeezed reply shares with the corpus, if it is long, by the corpus's text."""
    replies = [blur(reply) for reply in replies] if blurred else replies
    anchors: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for reply in replies:
        for at in range(len(reply) - _ANCHOR + 1):
            anchors[reply[at : at + _ANCHOR]].setdefault(reply, at)
    if not anchors:
        return {}
    longest: dict[str, tuple[str, Run]] = {}
    for piece in pieces(corpus, overlap=max(map(len, replies)) + _SURROUNDINGS, squeezed=True):
        for reply, start, end in _shared(blur(piece.text) if blurred else piece.text, anchors):
            text = piece.text[start:end]
            if end <= piece.repeated or (blurred and not survives_blurring(text)):
                continue
            best, run = longest.get(reply, ("", None))
            if len(text) > len(best):
                best, run = text, Run(trace=Trace())
            if run and text == best:
                longest[reply] = (best, replace(run, trace=run.trace.plus(piece.place(start))))
    return dict(longest.values())


def _shared(text: str, anchors: dict[str, dict[str, int]]) -> Iterator[tuple[str, int, int]]:
    """Each reply with the span of a long run of it. Such a run covers a whole block of half its length."""
    reached: dict[str, int] = {}
    for at in range(0, len(text), _ANCHOR):
        for reply, offset in anchors.get(text[at : at + _ANCHOR], {}).items():
            if at + _ANCHOR <= reached.get(reply, 0):
                continue
            start = at - correct_run(reply[:offset][::-1], text[max(at - offset, 0) : at][::-1])
            end = reached[reply] = at + correct_run(reply[offset:], text[at : at + len(reply)])
            start += text[start] == " "
            end -= text[end - 1] == " "
            if end - start >= LONG_RUN:
                yield reply, start, end
