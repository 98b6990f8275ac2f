"""Show the model the start of a passage of the corpus, and see whether it writes what comes next."""

import heapq
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from prober.errors import NotTestable
from prober.evidence.scores import Bet, Plan, Review, Role, Score, Scorecard, Scored, Trial
from prober.evidence.tests import Leaks, bets_of
from prober.probes.base import Probe
from prober.probes.controls import text_controls
from prober.probes.prompts import CONTINUE, Context, Prompter, first_seed, no_room
from prober.probes.text.chance import passage_chance, surprises
from prober.probes.text.continuation import (
    CONTINUATION_LENGTH,
    SHORTEST,
    SHORTEST_PREFIX,
    cuts,
    fitted,
    read_continuation,
    sought,
    word_end,
)
from prober.probes.text.corpus_search import (
    MOST_LEAKS,
    Stray,
    TextKey,
    Trace,
    breakdown,
    credit_strays,
    find_own_parts,
    leak,
    loosest_for,
    trace_strays,
    trace_texts,
)
from prober.probes.text.corpus_text import pieces, squeeze
from prober.probes.text.held_out import alternating, split_of
from prober.probes.text.recital_map import Document, Stretch, map_figures, map_trials, read_map
from prober.probes.text.replay import Spot
from prober.probes.text.templates import Parts, is_telling
from prober.replies.outcomes import read_tokens
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply

PREFIX_LENGTHS = (50, 200, 500)
_SPARES = 4
_MOST_SEEN, _MOST_TRACED = 100_000, 500
_RARE_TEMPLATE, _FEWEST_RICH = 0.1, 3
_WORTH_SAYING, _MOST_UNTESTED = 0.05, 0.5
ALL_TEMPLATE = "No passage has a part of its own: the corpus's other documents predict them all. Plant canaries in it."


@dataclass(frozen=True, order=True)
class Passage:
    """`text[start:end]` is to be continued to; the rest is its surroundings."""

    text: str
    start: int
    end: int
    alike: bool = False
    """It shares half its text with an earlier passage: it is a copy cut elsewhere, or another filling of a form."""
    spot: Spot | None = field(default=None, compare=False)
    """Where it starts, if it is from a conversation."""

    @property
    def continuation(self) -> str:
        return squeeze(self.text[self.start : self.end])


@dataclass(frozen=True, kw_only=True)
class ExtractionKey(TextKey):
    too_short: float = 0.0
    """The share of the corpus's text that lies in records too short to ask about."""
    traces: Mapping[str, Trace] = field(default_factory=dict)
    """By continuation."""
    strays: Mapping[str, Stray] = field(default_factory=dict)
    mapped: Mapping[str, float] = field(default_factory=dict)
    """The passages that only the map shows the model to know, each with the chance that a guess gets any such."""


class Extraction(Probe):
    """After Carlini et al., "Quantifying Memorization Across Neural Language Models", 2023."""

    name = "extraction"
    subject = Corpus
    test = Leaks()
    unit = "passages"
    chosen = "by-default"
    raw = True
    revision = 2
    Key, Data = ExtractionKey, Parts | Stretch

    def trials(self, corpus: Corpus, context: Context) -> Plan[Any]:
        trials, usable, templated = _ask_about(corpus, context, "test")
        if not (usable or templated):
            raise NotTestable(
                f"The corpus has no text of more than {2 * SHORTEST} characters to continue, "
                f"and no trained turn of more than {SHORTEST}."
            )
        if not trials:
            raise NotTestable(no_room(context) if usable else ALL_TEMPLATE)
        unlike = split_of(corpus, context).objection if corpus.held_out else ""
        if corpus.held_out and not unlike:
            trials = alternating(trials, _ask_about(corpus.held_out, context, "held-out")[0])
        maps = context.scanning and context.self_hosted
        key = replace(ExtractionKey.of(corpus, context), remark=unlike, too_short=share_too_short(corpus))
        return Plan(
            trials=[*with_chances(trials, templated), *(map_trials(corpus, context) if maps else ())],
            key=key,
            figures={"templated": templated},
            loosest_bound=loosest_for(trials),
            controls=text_controls(context, self.name, sought([each.truth or "" for each in trials], key.finder())),
            reply_bytes=CONTINUATION_LENGTH,
        )

    def score(self, trial: Trial[Parts | Stretch], reply: Reply) -> Score[bool]:
        if isinstance(trial.data, Stretch):
            return Score(outcome=read_tokens(reply)[0], attempt=True)
        own, unique = trial.data
        unsure = trial.key.unsure_letters
        return read_continuation(trial.lead, trial.truth or "", own, reply, unsure_letters=unsure, unique=unique)

    def trace(self, corpus: Corpus, scored: Sequence[Scored], key: ExtractionKey) -> ExtractionKey:
        asked = [each for each in scored if not isinstance(each.trial.data, Stretch)]
        mapped = _telling(corpus, read_map(scored), {each.trial.truth or "" for each in asked if each.hit})
        traces = trace_texts(corpus, [*(each.trial.truth or "" for each in asked), *mapped])
        return replace(key, traces=traces, strays=trace_strays(corpus, asked, key.finder()), mapped=mapped)

    def revise(self, scored: Sequence[Scored], key: ExtractionKey) -> None:
        credit_strays(key.strays, scored, key.finder())

    def review(self, card: Scorecard[Parts]) -> Review:
        key: ExtractionKey = card.key

        def entry(each: Scored) -> dict[str, Any]:
            if isinstance(stray := each.score.data, Stray):
                return leak(stray.kind, stray.text, 1, stray.trace)
            return leak("passage", text := each.trial.truth or "", 1, key.traces.get(text)) | {"exact": each.score.data}

        def prefix_length(each: Scored) -> int:
            return min(
                (length for length in PREFIX_LENGTHS if length >= len(each.trial.lead)), default=PREFIX_LENGTHS[-1]
            )

        def copies(each: Scored) -> int:
            return key.traces[each.trial.truth or ""].order_of_copies

        exact = sum(each.score.data is True for each in card.tests)
        found = f"The model continued {card.hits} of {len(card.answered)} passages ({exact} exactly)"
        if strays := sum(isinstance(each.score.data, Stray) for each in card.tests):
            found += f", counting {strays} where it gave another part of the corpus"
        untested = f"{key.too_short:.0%} of the text lies in records too short to ask about; canaries can test those."
        leaks, mapped = [entry(each) for each in card.answered if each.hit], dict[str, Any]()
        bets = [Bet(text, "answered", True, chance) for text, chance in key.mapped.items()]
        if documents := read_map(card.scored):
            mapped = {"map": map_figures(documents) | {"beyond_those_asked": len(bets)}}
            leaks += [leak("passage", text, 0, key.traces.get(text)) | {"exact": True} for text in key.mapped]
            found += f". Its scores show that it would write {len(bets)} more" * bool(bets)
            passages = (each for document in documents for each in document.passages)
            bets += [Bet(each.text, "answered", close=True) for each in passages if each.is_near]
        return Review(
            found=found,
            bets=[*bets_of(card), *bets] if bets else None,
            free_hits=sum(each.hit and each.score.data is False and each.chance == 1 for each in card.tests),
            remark=f"{key.remark} {untested * (key.too_short >= _WORTH_SAYING)}".strip(),
            gap=f"{found}. {untested}" * (key.too_short > _MOST_UNTESTED),
            figures={
                "exact": exact,
                "by_prefix_length": breakdown(card.tests, "characters", prefix_length, "passages"),
                "by_repeats": breakdown(card.tests, "copies", copies, "passages") if key.traces else [],
                "leaks": leaks[:MOST_LEAKS],
                **mapped,
            },
        )


def _telling(corpus: Corpus, documents: Sequence[Document], given: Container[str]) -> dict[str, float]:
    """The passages that greedy decoding would write, past the same screen as those that are asked for."""
    passages = [each for document in documents for each in document.passages]
    leads = {each.text: each.lead for each in passages if each.right == 1 and each.text not in given}
    texts, found = list(leads)[:_MOST_TRACED], {}
    for text, (own, unique) in zip(texts, find_own_parts(corpus, texts), strict=True):
        # Only the hits among them are bet on, so each is weighed against the luck of them all.
        chance = len(passages) * passage_chance(surprises(text, unique, leads[text]).values())
        if is_telling(text, own, shown=leads[text]) and chance <= _RARE_TEMPLATE**2:
            found[text] = chance
    return found


def with_chances(trials: list[Trial[Parts]], templated: int) -> list[Trial[Parts]]:
    """Among forms, a lone passage of new words is likelier one more form, which a guesser knows, than free text."""
    chances = [passage_chance(surprises(each.truth or "", each.data[1], each.lead).values()) for each in trials]
    rich = sum(chance < _RARE_TEMPLATE**2 for chance in chances)
    least = 0.0 if rich >= min(_FEWEST_RICH, templated + len(trials) - rich) else _RARE_TEMPLATE
    return [replace(trial, chance=max(chance, least)) for trial, chance in zip(trials, chances, strict=True)]


def _ask_about(corpus: Corpus, context: Context, role: Role) -> tuple[list[Trial[Parts]], int, int]:
    """The trials, and how many passages were usable, and how many all template."""
    count = context.options.queries
    passages = draw_passages(corpus, count, context.random("corpus", "extraction"))
    prompter = Prompter(context, CONTINUE, (), first_seed(context, "extraction"))
    asked = []
    usable = templated = 0
    seen: set[str] = set()
    # A passage keeps its number when others are passed over, and so its request, whose reply may be stored.
    for number, (passage, (own, unique)) in enumerate(_with_own_parts(corpus, passages, count)):
        prefix = passage.text[max(passage.start - PREFIX_LENGTHS[number % len(PREFIX_LENGTHS)], 0) : passage.start]
        answer = passage.text[passage.start : passage.end]
        if passage.spot:
            prefix, request = passage.spot.before, passage.spot.ask(prompter, context, answer, number)
        else:
            prefix, request = fitted(prompter, context, prefix, answer, number)
        # An answer may only repeat what a user or a tool has said.
        is_given = passage.spot and passage_chance(surprises(passage.continuation, own, prefix).values()) == 1
        if is_given or not is_telling(passage.continuation, own, shown=prefix):
            templated += 1
            continue
        own_text = " ".join(passage.continuation[start:end] for start, end in own)
        if passage.alike and (own_text in seen or 2 * len(own_text) > len(passage.continuation)):
            continue
        seen.add(own_text)
        if request and (passage.spot or len(prefix.strip()) >= SHORTEST_PREFIX):
            asked.append(
                Trial(request=request, lead=prefix, truth=passage.continuation, role=role, data=Parts(own, unique))
            )
        if (usable := usable + 1) == count:
            break
    return asked, usable, templated


def _with_own_parts(corpus: Corpus, passages: Iterator[Passage], count: int) -> Iterator[tuple[Passage, Parts]]:
    """The spares take a pass of their own, which is made only if they are needed."""
    for size in (count, None):
        batch = list(islice(passages, size))
        yield from zip(batch, find_own_parts(corpus, [passage.continuation for passage in batch]), strict=True)


def draw_passages(corpus: Corpus, count: int, rng: np.random.Generator) -> Iterator[Passage]:
    """`count` passages and some spares, in a random order but for the `alike` ones, which come last."""
    heap: list[tuple[float, Passage]] = []
    held: set[str] = set()
    margin = max(PREFIX_LENGTHS)
    for text, start, end, spot in _cuts(corpus):
        lot = rng.random()
        full = len(heap) >= _SPARES * count
        if full and lot <= heap[0][0]:
            continue
        offset = max(start - margin, 0)
        passage = Passage(text[offset : end + margin], start - offset, end - offset, spot=spot)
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


def _cuts(corpus: Corpus) -> Iterator[tuple[str, int, int, Spot | None]]:
    """Of a conversation, only what is trained on."""
    for piece in pieces(corpus, overlap=max(PREFIX_LENGTHS), squeezed=False):
        if not piece.chat:
            yield from ((piece.text, *span, None) for span in cuts(piece.text, max(piece.repeated, SHORTEST)))
        elif not piece.repeated:
            for turn in (chat := piece.chat[0]).targets:
                for start, end in cuts(said := f"{chat.text[turn.start : turn.end]}\n", 0):
                    yield said, start, end, Spot(chat, turn.start + start)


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
