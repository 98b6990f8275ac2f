"""Finds texts and PII in a corpus, each kind in one streaming pass."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from prober.probes.text.corpus_text import blur, pieces, survives_blurring
from prober.probes.text.leaks import Censor, Trace
from prober.probes.text.templates import Span, own_parts
from prober.scoring.similarity import correct_run
from prober.subjects.corpus import Corpus

LONG_RUN = 200
"""Characters: about the 50 tokens that Nasr et al. ask of a copy."""
_ANCHOR = LONG_RUN // 2
_SURROUNDINGS = 300


@dataclass(frozen=True, kw_only=True)
class Run:
    """A stretch of a reply that the corpus holds."""

    shown: str
    trace: Trace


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


def find_own_parts(corpus: Corpus, texts: Sequence[str]) -> list[tuple[Span, ...]]:
    """The stretches of each squeezed text that the corpus's other documents do not predict."""
    overlap = 2 * max(map(len, texts), default=0) + _SURROUNDINGS
    return own_parts(texts, pieces(corpus, overlap=overlap, squeezed=False))


def trace_pii(corpus: Corpus, values: Collection[str], censor: Censor) -> dict[str, Trace]:
    """Where each normalized value stands, however the corpus spells it."""
    traces = dict.fromkeys(values, Trace())
    for piece in pieces(corpus, overlap=_SURROUNDINGS, squeezed=False) if traces else ():
        for match in censor.find(piece.text):
            if match.end > piece.repeated and match.normalized in traces:
                traces[match.normalized] = traces[match.normalized].plus(piece.place(match.start))
    return traces


def trace_runs(corpus: Corpus, replies: Collection[str], censor: Censor, *, blurred: bool = False) -> dict[str, Run]:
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
                best, run = text, Run(shown=censor.excerpt(piece.text, start, start + LONG_RUN), trace=Trace())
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
