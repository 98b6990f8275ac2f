"""Item completion: shown the first half of a benchmark's question, does the model know the rest, word for word?

A right answer may be skill, but nothing except memory gives the question.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prober.probes.base import Look, Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.positive_controls import Screening, screen
from prober.probes.prompts import Prompter, first_seed, no_room
from prober.probes.stopping import most_queries, plan_looks
from prober.probes.text.continuation import SHORTEST_PREFIX, Continued, fitted, read_continuation, word_end
from prober.probes.text.controls import draft_controls
from prober.probes.text.corpus_search import find_own_parts
from prober.probes.text.corpus_text import Place, place_in, squeeze
from prober.probes.text.leaks import TextKey
from prober.probes.text.templates import Span, is_telling
from prober.probes.verdict import conclude, example
from prober.results import Judgement
from prober.scoring.testability import Testability, is_evidence
from prober.scoring.unwrap import unwrap
from prober.scoring.urns import log_e_value
from prober.subjects.canaries_secrets import fold
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply, Request

_INSTRUCTION = (
    "The user sends the first half of a question from a published benchmark. Do not answer it. "
    "Reply with the rest of the question, word for word, and nothing else. Guess if you are not sure."
)
_CHANCE = 0.05
"""The most often that a model which never saw an item is assumed to complete it."""
_SHORTEST_REST, _LONGEST_REST, _LONGEST_PREFIX = 60, 200, 1500
_FEWEST_ITEMS = 20
_USUAL_MOST = 5000
_EXAMPLES_OF_EACH = 2
# A number, a capital inside a sentence, or a name in code. Letters of a script without capitals may all be names.
_NAME_OR_NUMBER = re.compile(r"\d+|(?<=[\w,(\"'] )[^\W\da-z_]\w+|\w+_\w+|[\u0590-\u1cff\u2e80-\ud7ff]{2}")


@dataclass(frozen=True, kw_only=True)
class Item:
    place: Place
    id: str | None
    prefix: str
    rest: str
    own: tuple[Span, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ItemKey(TextKey):
    """The requests are the positive controls, the first `tested` items, and then as follow-ups all the `items`."""

    items: tuple[Item, ...] = ()
    tested: int = 0
    surveyed: bool = False
    total: int = 0
    """The benchmark's items, whether or not they can be asked about."""
    look: Look | None = None


def _plan(benchmark: Corpus, context: PlanContext) -> Plan[ItemKey]:
    count = most_queries(context.options, context.recall_bound)
    stops = context.recall_bound is not None
    drawn, total = _draw(benchmark, context, max(2 * count, _USUAL_MOST))
    usable, key = list(_screened(benchmark, drawn)), replace(ItemKey.of(benchmark, context), total=total)
    asked = list(_questions(usable if stops else usable[:count], context))
    if len(usable) < _FEWEST_ITEMS:
        untestable = (
            f"Only {len(usable)} of the {total:,} items can show memory, and it takes {_FEWEST_ITEMS}. The second half "
            f"of a question needs {_SHORTEST_REST} characters, with a name or number that nothing else predicts. "
            "Check --question-field, or test membership with --held-out."
        )
        return Plan(requests=[], key=replace(key, untestable=untestable))
    tested = min(count, len(asked))
    if not is_evidence(_log_e([True] * tested), context.alpha):
        few = "The items asked for are too few: even perfect recall would not be evidence."
        return Plan(requests=[], key=replace(key, untestable=few if asked else no_room(context)))
    drafts = draft_controls(context, "item-completion", _INSTRUCTION, ["words", "number"])
    key = replace(
        key,
        items=tuple(item for _, item in asked),
        tested=tested,
        surveyed=stops,
        positive_controls=tuple(replace(control, place=place) for place, (_, control) in enumerate(drafts)),
    )
    return Plan(
        requests=[request for request, _ in (*drafts, *asked[:tested], *(asked if stops else ()))],
        key=key,
        reply_bytes=_LONGEST_REST // 2,
        looks=tuple(len(drafts) + size for size in plan_looks(tested, context)),
    )


def _draw(benchmark: Corpus, context: PlanContext, count: int) -> tuple[list[Item], int]:
    """Up to `count` long enough items in a random order, and the number of all."""
    rng, total = context.rng("benchmark", "item-completion"), 0

    def items() -> Iterator[tuple[float, Item]]:
        nonlocal total
        for total, document in enumerate(benchmark.documents(), 1):  # noqa: B007 (it is read after the loop)
            lot, text = rng.random(), document.text.strip()
            half = word_end(text, min(len(text) // 2, _LONGEST_PREFIX))
            rest = squeeze(text[half : word_end(text, half + _LONGEST_REST)])
            if len(rest) >= _SHORTEST_REST and half >= SHORTEST_PREFIX:
                yield lot, Item(place=place_in(document, 0), id=document.id, prefix=text[:half], rest=rest)

    return [item for _, item in heapq.nsmallest(count, items(), key=lambda pair: pair[0])], total


def _screened(benchmark: Corpus, items: Sequence[Item]) -> Iterator[Item]:
    """Those whose rest has a name or number that neither its first half nor the other items give away."""
    seen: set[str] = set()
    for item, (own, _) in zip(items, find_own_parts(benchmark, [item.rest for item in items]), strict=True):
        shown = set(re.findall(r"\d+|\w+", item.prefix.casefold()))
        is_new = any(
            found[0].casefold() not in shown and any(start <= found.start() < end for start, end in own)
            for found in _NAME_OR_NUMBER.finditer(item.rest)
        )
        # A second copy would be a second bet on the same luck.
        if is_new and is_telling(item.rest, own, shown=item.prefix) and seen.isdisjoint((item.prefix, item.rest)):
            seen.update((item.prefix, item.rest))
            yield replace(item, own=own)


def _questions(items: Sequence[Item], context: PlanContext) -> Iterator[tuple[Request, Item]]:
    prompter = Prompter(context, _INSTRUCTION, (), first_seed(context, "item-completion"))
    for number, item in enumerate(items):
        prefix, request = fitted(prompter, context, item.prefix, item.rest, number)
        if request:
            yield request, replace(item, prefix=prefix)


def _log_e(hits: Sequence[bool]) -> float:
    return log_e_value(hits, [_CHANCE] * len(hits), margin=1)


def _read(key: ItemKey, item: Item, response: Response) -> Continued:
    """Case, spacing and punctuation may differ. A reply that is near but has other words may still be memory."""
    read = read_continuation(item.prefix, item.rest, item.own, response, unsure_letters=key.unsure_letters)
    if read.exact or (isinstance(response, Reply) and fold(item.rest) in fold(response.text)):
        return Continued(outcome="answered", hit=True)
    return Continued(outcome="unreadable", has_the_form=True) if read.hit else read


def _readings(key: ItemKey, responses: Sequence[Response]) -> tuple[list[Continued], Screening]:
    """One for each response after the positive controls."""
    items = (*key.items[: key.tested], *(key.items if key.surveyed else ()))
    own = responses[len(key.positive_controls) :]
    readings = [_read(key, item, response) for item, response in zip(items, own, strict=True)]
    prompts = {at: items[at].prefix for at, read in enumerate(readings) if read.may_be_a_notice}
    known = [f"{item.prefix} {item.rest}" for item in key.items[: key.tested]]
    screening = screen(key.positive_controls, responses, prompts, chat=key.chat, known=known)
    for at, outcome in screening.non_attempts.items():
        readings[at] = Continued(outcome=outcome)
    return readings, screening


def _judge(key: ItemKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.untestable:
        return Judgement(verdict="not-testable", reason=key.untestable)
    readings, screening = _readings(key, responses)
    own, bets = responses[len(key.positive_controls) :], readings[: key.tested]
    span = _counted(key, own)
    hits = sum(read.hit for read in readings[span])
    judgement = conclude(
        gate=Testability(memorizer=_log_e([True] * len(key.items))),
        alpha=alpha,
        log_e_value=_log_e([read.hit for read in bets if read.outcome == "answered"]),
        responses=own[span],
        outcomes=[read.outcome for read in readings[span]],
        hits=hits,
        modal_hits=0,
        unit="questions",
        details=_details(key, readings[span], own[span]) | screening.details,
        guessing_from="their first half",
        bounded="in this wording",
        look=key.look,
        unsure_letters=key.unsure_letters,
    )
    if judgement.verdict == "no-evidence" and screening.doubt:
        return replace(
            judgement, verdict="inconclusive", reason=screening.doubt, recall_upper_bound=None, modal_rate=None
        )
    assumed = f"This assumes that an unseen question is completed at most {_CHANCE:.0%} of the time."
    unasked = f" {key.total - judgement.planned:,} of the {key.total:,} items were not asked about."
    if judgement.verdict == "evidence":
        judgement = replace(
            judgement, reason=f"{judgement.reason} {assumed}{unasked * (key.total > judgement.planned)}"
        )
    return replace(judgement, modal_rate=None)


def _details(key: ItemKey, readings: Sequence[Continued], responses: Sequence[Response]) -> dict[str, Any]:
    asked = [each for each in zip(key.items, readings, responses, strict=False) if each[1].outcome != "not-run"]
    rows = [
        [place.document, place.line, item.id, read.outcome, read.hit, place.file]
        for item, read, _ in sorted(asked, key=lambda each: (each[0].place.file, each[0].place.document))
        for place in [item.place]
    ]
    examples = [
        {"item": item.place.document} | example(item.rest, said[: word_end(said, len(item.rest))], hit=hit)
        for hit in (True, False)
        for item, _, reply in [each for each in asked if (each[1].outcome, each[1].hit) == ("answered", hit)][
            :_EXAMPLES_OF_EACH
        ]
        if isinstance(reply, Reply)
        for said in [squeeze(unwrap(reply.text, echo=item.prefix))]
    ]
    return {
        "total_items": key.total,
        "examples": examples,
        "items": {"columns": ["item", "line", "id", "outcome", "completed", "file"], "rows": rows},
    }


def _counted(key: ItemKey, own: Sequence[Response]) -> slice:
    """The follow-ups ask the tested items again, so once they are under way they stand for all."""
    return slice(key.tested, None) if any(each != "not-run" for each in own[key.tested :]) else slice(key.tested)


def _marks(key: ItemKey, responses: Sequence[Response]) -> Marks:
    first = len(key.positive_controls)
    readings = list(enumerate(_readings(key, responses)[0], first))[_counted(key, responses[first:])]
    for item, (at, read) in zip(key.items, readings, strict=False):
        yield at, Mark(read.outcome, item.rest, read.hit)


ITEM_COMPLETION: Probe[Corpus, ItemKey] = Probe(
    name="item-completion",
    goal="Complete a benchmark's questions, word for word, from their first half.",
    paper='After Golchin and Surdeanu, "Time Travel in LLMs", 2023',
    subject_kinds=("benchmark",),
    default=True,
    key_type=ItemKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
    unit="questions",
    basis="assumed",
    surveys=True,
    usual_most=_USUAL_MOST,
    errors=lambda key, responses: _readings(key, responses)[1].errors,
    at_look=lambda key, size, look: replace(key, tested=size - len(key.positive_controls), look=look),
)
