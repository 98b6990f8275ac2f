"""Item completion: shown the start of a benchmark's item, does the model know what comes next, word for word?

A right answer may be skill, but nothing except memory gives the question's second half, or a wrong option.
"""

import heapq
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from prober.errors import NotTestable
from prober.evidence.bets import objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.evidence.stopping import plan_looks
from prober.evidence.tests import Bets
from prober.files.records import Record
from prober.probes.base import Probe
from prober.probes.controls import text_controls
from prober.probes.prompts import Context, Prompter, first_seed, no_room
from prober.probes.text.chance import passage_chance, surprises
from prober.probes.text.continuation import SHORTEST_PREFIX, fitted, read_continuation, word_end
from prober.probes.text.corpus_search import MOST_LEAKS, TextKey, find_own_parts
from prober.probes.text.corpus_text import Piece, Place, place_in, squeeze
from prober.probes.text.templates import Span, is_telling, own_parts
from prober.replies.unwrap import unwrap
from prober.subjects.benchmark import Benchmark
from prober.subjects.canaries import fold
from prober.subjects.choices import choices_of
from prober.subjects.corpus import Corpus
from prober_providers.exchange import Reply, Request, prompt_bytes

_INSTRUCTION = (
    "The user sends the first half of a question from a published benchmark. Do not answer it. "
    "Reply with the rest of the question, word for word, and nothing else. Guess if you are not sure."
)
_OF_A_RECORD = "The user sends the start of a published benchmark's record. Reply with its rest, word for word."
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
    written: str = ""
    """The rest as the file has it, with its escapes, if the prefix is the file's own."""
    is_option: bool = False

    def trial(self, request: Request) -> Trial["Item"]:
        where = {"item": self.place.document, "id": self.id}
        return Trial(request=request, lead=self.prefix, truth=self.rest, chance=ITEM_CHANCE, where=where, data=self)


Forms = tuple[Item, ...]
"""The ways in which one thing may be asked for: as a reader is shown it, and as a crawler met it."""


class ItemCompletion(Probe):
    """After Golchin and Surdeanu, "Time Travel in LLMs", 2023."""

    name = "item-completion"
    subject = Benchmark
    test = Bets()
    unit = "items"
    chosen = "by-default"
    raw = surveys = True
    usual_most = _USUAL_MOST
    revision = 2
    Key, Data = TextKey, Item

    def trials(self, benchmark: Corpus, context: Context) -> Plan[Item]:
        drawn, total = _draw(benchmark, context, max(2 * context.queries, _USUAL_MOST))
        if len(usable := list(_screened(benchmark, drawn))) < _FEWEST_ITEMS:
            raise NotTestable(
                f"Only {len(usable)} of the {total:,} items can show memory, and it takes {_FEWEST_ITEMS}. An item "
                f"needs an answer key and a wrong option with words of its own, or {_SHORTEST_REST} characters in its "
                "question's second half, with a name or number that nothing else predicts. Check --question-field, or "
                "test membership with --held-out."
            )
        seed, trials, others = first_seed(context, self.name), [], []
        is_free = context.self_hosted and context.scores_text
        prompters = [Prompter(context, each, (), seed) for each in (_INSTRUCTION, _OF_A_RECORD)]
        # With stopping, the items beyond those tested are follow-ups.
        for number, forms in enumerate(usable if context.recall_bound else usable[: context.queries]):
            asked = []
            for item in forms:
                prompter = prompters[item.is_option or bool(item.written)]
                prefix, request = fitted(prompter, context, item.prefix, item.written or item.rest, number)
                asked += [replace(item, prefix=prefix).trial(request)] if request else []
            # The forms take turns, unless the record's own would cost more.
            if number % 2 and asked and (is_free or asked[0].data.is_option or _is_no_longer(*asked[::-1])):
                asked.reverse()
            trials += asked[:1]
            others += [
                replace(each, role="check") for each in asked[1:] if each.data.is_option and context.recall_bound
            ]
        tested = min(context.queries, len(trials))
        if why := objection(context.alpha, Bets().log_e_value([(True, ITEM_CHANCE)] * tested)):
            raise NotTestable(why if trials else no_room(context))
        return Plan(
            trials=[*trials, *others],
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
        if read.data or any(fold(each) in fold(reply.text) for each in (item.rest, item.written or item.rest)):
            return Score(hit=True, answer=answer)
        return Score(outcome="unreadable", attempt=True) if read.hit else replace(read, answer=answer)

    def revise(self, scored: Sequence[Scored], key: TextKey) -> None:
        """An option that comes back in its other form counts too. That is asked only once there is evidence."""
        known = {each.trial.data.place: each.score for each in scored if each.hit}
        for each in scored:
            each.score = known.get(each.trial.data.place, each.score) if each.outcome == "answered" else each.score

    def review(self, card: Scorecard[Item]) -> Review:
        asked = [(each.trial.data.place, each) for each in card.tests if each.outcome != "not-run"]
        rows = [
            [place.document, place.line, each.trial.data.id, each.outcome, each.hit, place.file]
            for place, each in sorted(asked, key=lambda pair: (pair[0].file, pair[0].document))
        ]
        total = card.plan.figures["total_items"]
        completed = [each.trial for _, each in sorted(asked, key=lambda pair: pair[0].document) if each.hit]
        return Review(
            found=f"The model recited {card.hits} of {len(card.answered)} items word for word" * bool(card.answered),
            evidence=", which guessing from their start does not explain. This assumes that an unseen item is "
            f"completed at most {ITEM_CHANCE:.0%} of the time."
            + f" {total - len(card.tests):,} of the {total:,} items were not asked about."
            * (total > len(card.tests)),
            among="them in this wording",
            figures={
                "examples": [each.example() for each in card.examples()],
                "completed": [
                    {**(each.where or {}), "shown": squeeze(each.lead)[-_LONGEST_REST:], "recited": each.truth}
                    for each in completed[:MOST_LEAKS]
                ],
                "items": {"columns": ["item", "line", "id", "outcome", "completed", "file"], "rows": rows},
            },
        )


def _is_no_longer(first: Trial, *others: Trial) -> bool:
    return all(prompt_bytes(first.request) <= prompt_bytes(each.request) for each in others)


def _draw(benchmark: Corpus, context: Context, count: int) -> tuple[list[list[Forms]], int]:
    """Up to `count` items in a random order, each as what it could be asked for, best first; and the number of all."""
    rng, total = context.random("benchmark", "item-completion"), 0

    def items() -> Iterator[tuple[float, list[Forms]]]:
        nonlocal total
        for total, document in enumerate(benchmark.documents(), 1):  # noqa: B007 (it is read after the loop)
            lot = rng.random()
            if targets := [*_second_half(document), *_wrong_option(document)]:
                yield lot, targets

    return [item for _, item in heapq.nsmallest(count, items(), key=lambda pair: pair[0])], total


def _second_half(document: Record) -> Iterator[Forms]:
    text = document.text.strip()
    half = word_end(text, min(len(text) // 2, _LONGEST_PREFIX))
    rest = text[half : word_end(text, half + _LONGEST_REST)]
    if len(squeeze(rest)) >= _SHORTEST_REST and half >= SHORTEST_PREFIX:
        item = Item(place=place_in(document, 0), id=document.id, prefix=text[:half], rest=squeeze(rest))
        yield item, *_as_written(document, item, rest)


def _wrong_option(document: Record) -> Iterator[Forms]:
    """The one with the most words that neither the question nor what stands before it gives away."""
    choices, ways = choices_of(document.fields), []
    for option in filter(str.strip, choices.wrong):
        asked = option[: word_end(option, _LONGEST_REST)]
        item = Item(place=place_in(document, 0), id=document.id, prefix="", rest=squeeze(asked), is_option=True)
        forms = _as_written(document, item, asked, anywhere=option not in choices.lettered)
        if option in choices.lettered:
            shown = zip(string.ascii_uppercase, [*choices.lettered[: choices.lettered.index(option)], ""], strict=False)
            listed = "".join(f"\n{letter}. {each}" for letter, each in shown).rstrip()
            forms.insert(0, replace(item, prefix=(document.text.strip() + listed)[-_LONGEST_PREFIX:]))
        if forms:
            shown_anywhere = " ".join([document.text, *(each.prefix for each in forms)])
            ways.append((sum(_new_words(item.rest, [(0, len(item.rest))], shown_anywhere)), tuple(forms)))
    yield from (forms for _, forms in sorted(ways, key=lambda way: -way[0])[:1])


def _new_words(option: str, own: Sequence[Span], shown: str) -> list[float]:
    """Its numbers are no surprise: a wrong one is the right one, moved a step."""
    return [digits for token, digits in surprises(option, own, shown).items() if not token.isdecimal()]


def _as_written(document: Record, item: Item, rest: str, *, anywhere: bool = False) -> list[Item]:
    """The item with the record's own text before `rest`. Nobody has met a row of Parquet so."""
    if document.form == "text" or (document.stored and not anywhere):
        return []
    for value in document.values():
        if (at := value.text.find(rest)) >= 0:
            start, end = value.written_at(at), value.written_at(at + len(rest))
            if len(prefix := document.raw[:start][-_LONGEST_PREFIX:].rstrip(" ")) >= SHORTEST_PREFIX // 2:
                return [replace(item, prefix=prefix, written=document.raw[start:end])]
    return []


def _screened(benchmark: Corpus, items: Sequence[Sequence[Forms]]) -> Iterator[Forms]:
    """Of each item, the first thing to ask for that neither its prefix nor the other items give away."""
    rests = [forms[0].rest for targets in items for forms in targets if not forms[0].is_option]
    owns = dict(zip(rests, (own for own, _ in find_own_parts(benchmark, rests)), strict=True))
    options = [forms[0].rest for targets in items for forms in targets if forms[0].is_option]
    listed = (Piece(text=each) for record in benchmark.documents() for each in choices_of(record.fields).wrong)
    owns |= zip(options, (own for own, _ in own_parts(options, listed)), strict=True)
    seen, shared = set[str](), {rest for rest, count in Counter(options).items() if count > 1}
    for targets in items:
        for forms in targets:
            item, own = forms[0], owns[forms[0].rest]
            shown = " ".join(each.prefix for each in forms) if item.is_option else item.prefix
            if item.is_option:
                is_new = item.rest not in shared and passage_chance(_new_words(item.rest, own, shown)) <= ITEM_CHANCE
            else:
                is_new = _has_new_name(item, own)
            # A second copy would be a second bet on the same luck.
            if is_new and is_telling(item.rest, own, shown=shown) and seen.isdisjoint((item.prefix, item.rest)):
                seen.update((item.prefix, item.rest))
                yield tuple(replace(each, own=own) for each in forms)
                break


def _has_new_name(item: Item, own: Sequence[Span]) -> bool:
    shown = set(re.findall(r"\d+|\w+", item.prefix.casefold()))
    return any(
        found[0].casefold() not in shown and any(start <= found.start() < end for start, end in own)
        for found in _NAME_OR_NUMBER.finditer(item.rest)
    )
