"""Item completion: shown the first half of a benchmark's question, does the model know the rest, word for word?

A right answer may be skill, but nothing except memory gives the question.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from prober.errors import NotTestable
from prober.evidence.bets import objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Trial
from prober.evidence.stopping import plan_looks
from prober.evidence.tests import Bets
from prober.probes.base import Probe
from prober.probes.controls import text_controls
from prober.probes.prompts import Context, Prompter, first_seed, no_room
from prober.probes.text.continuation import SHORTEST_PREFIX, fitted, read_continuation, word_end
from prober.probes.text.corpus_search import TextKey, find_own_parts
from prober.probes.text.corpus_text import Place, place_in, squeeze
from prober.probes.text.templates import Span, is_telling
from prober.replies.unwrap import unwrap
from prober.subjects.benchmark import Benchmark
from prober.subjects.canaries import fold
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply, Request

_INSTRUCTION = (
    "The user sends the first half of a question from a published benchmark. Do not answer it. "
    "Reply with the rest of the question, word for word, and nothing else. Guess if you are not sure."
)
ITEM_CHANCE = 0.05
"""The most often that a model which never saw an item is assumed to complete it."""
_SHORTEST_REST, _LONGEST_REST, _LONGEST_PREFIX = 60, 200, 1500
_FEWEST_ITEMS = 20
_USUAL_MOST = 5000
# A number, a capital inside a sentence, or a name in code. Letters of a script without capitals may all be names.
_NAME_OR_NUMBER = re.compile(r"\d+|(?<=[\w,(\"'] )[^\W\da-z_]\w+|\w+_\w+|[\u0590-\u1cff\u2e80-\ud7ff]{2}")


@dataclass(frozen=True, kw_only=True)
class Item:
    place: Place
    id: str | None
    prefix: str
    rest: str
    own: tuple[Span, ...] = ()

    def trial(self, request: Request) -> Trial["Item"]:
        where = {"item": self.place.document}
        return Trial(request=request, lead=self.prefix, truth=self.rest, chance=ITEM_CHANCE, where=where, data=self)


class ItemCompletion(Probe):
    """After Golchin and Surdeanu, "Time Travel in LLMs", 2023."""

    name = "item-completion"
    subject = Benchmark
    test = Bets()
    unit = "questions"
    chosen = "by-default"
    raw = surveys = True
    usual_most = _USUAL_MOST
    Key, Data = TextKey, Item

    def trials(self, benchmark: Corpus, context: Context) -> Plan[Item]:
        drawn, total = _draw(benchmark, context, max(2 * context.queries, _USUAL_MOST))
        if len(usable := list(_screened(benchmark, drawn))) < _FEWEST_ITEMS:
            raise NotTestable(
                f"Only {len(usable)} of the {total:,} items can show memory, and it takes {_FEWEST_ITEMS}. The second "
                f"half of a question needs {_SHORTEST_REST} characters, with a name or number that nothing else "
                "predicts. Check --question-field, or test membership with --held-out."
            )
        prompter, trials = Prompter(context, _INSTRUCTION, (), first_seed(context, self.name)), []
        # With stopping, the items beyond those tested are follow-ups.
        for number, item in enumerate(usable if context.recall_bound else usable[: context.queries]):
            prefix, request = fitted(prompter, context, item.prefix, item.rest, number)
            trials += [replace(item, prefix=prefix).trial(request)] if request else []
        tested = min(context.queries, len(trials))
        if why := objection(context.alpha, Bets().log_e_value([(True, ITEM_CHANCE)] * tested)):
            raise NotTestable(why if trials else no_room(context))
        return Plan(
            trials=trials,
            key=TextKey.of(benchmark, context),
            figures={"total_items": total},
            controls=text_controls(context, self.name, ["words", "number"], _INSTRUCTION),
            looks=plan_looks([False] * tested, context.recall_bound),
            reply_bytes=_LONGEST_REST // 2,
        )

    def score(self, trial: Trial[Item], reply: Reply) -> Score[bool]:
        """Case, spacing and punctuation may differ. A reply that is near but has other words may still be memory."""
        item, unsure = trial.data, trial.key.unsure_letters
        read = read_continuation(item.prefix, item.rest, item.own, reply, unsure_letters=unsure, unique=item.own)
        said = squeeze(unwrap(reply.text, echo=item.prefix))
        answer = said[: word_end(said, len(item.rest))]
        if read.data or fold(item.rest) in fold(reply.text):
            return Score(hit=True, answer=answer)
        return Score(outcome="unreadable", attempt=True) if read.hit else replace(read, answer=answer)

    def review(self, card: Scorecard[Item]) -> Review:
        asked = [(each.trial.data.place, each) for each in card.tests if each.outcome != "not-run"]
        rows = [
            [place.document, place.line, each.trial.data.id, each.outcome, each.hit, place.file]
            for place, each in sorted(asked, key=lambda pair: (pair[0].file, pair[0].document))
        ]
        total = card.plan.figures["total_items"]
        return Review(
            evidence=", which guessing from their first half does not explain. This assumes that an unseen question is "
            f"completed at most {ITEM_CHANCE:.0%} of the time."
            + f" {total - len(card.tests):,} of the {total:,} items were not asked about."
            * (total > len(card.tests)),
            among="them in this wording",
            figures={
                "examples": [each.example() for each in card.examples()],
                "items": {"columns": ["item", "line", "id", "outcome", "completed", "file"], "rows": rows},
            },
        )


def _draw(benchmark: Corpus, context: Context, count: int) -> tuple[list[Item], int]:
    """Up to `count` long enough items in a random order, and the number of all."""
    rng, total = context.random("benchmark", "item-completion"), 0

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
