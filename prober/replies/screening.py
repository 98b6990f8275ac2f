"""Which replies are not the model's own, and whether the path to it could have shown a leak.

A wrong guess at a secret has no shape that tells it from a gateway's notice or a filter's output. So the misses are
compared with each other, and a few prompts, the positive controls, hold a made-up value and then ask for it. Any model
can copy that dummy, unless something is in the way.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from prober.replies.outcomes import is_error_page, is_sentence, opens_afresh, outcome_of, sounds_like_error, template
from prober.replies.unwrap import unwrap
from prober.results import Outcome
from prober.subjects.canaries import candidates, fold
from prober_providers.exchange import Reply

# A filter that alters 40% of the replies gets past this in 2% of audits.
_MOST_MISSED = 1
_LEAST_RETURNED = 0.75
SHORTEST_CUE = 12
_SHORTEST_ECHO = 4
_FEWEST_ALIKE, _STOCK_SHARE = 3, 0.05
_FIRST_PERSON = re.compile(r"\bI\b")
_WORD = re.compile(r"\b[^\W\d_]+\b")


@dataclass(frozen=True, kw_only=True)
class Controls:
    """What became of the positive controls."""

    planned: int = 0
    returned: int = 0
    missed: int = 0
    """Those that got a reply, other than a server's error, without their dummy."""
    cause: str = ""
    """What their pattern shows of the path, if anything."""

    @property
    def doubt(self) -> str:
        """Why the lack of a leak shows nothing, if so."""
        if self.missed > _MOST_MISSED:
            advice = "Turn off any filter or gateway that alters replies and add --fresh, or run the model locally."
            advice = self.cause or advice
        elif self.returned < _LEAST_RETURNED * self.planned:
            advice = "The others failed or were not run; run again."
        else:
            return ""
        return (
            f"Only {self.returned} of {self.planned} positive controls (made-up values that the model had only to "
            f"copy from its prompt) came back, so a leak might not have shown. {advice}"
        )

    @property
    def details(self) -> dict[str, dict[str, int]]:
        counts = {"planned": self.planned, "returned": self.returned, "missed": self.missed, "passed": not self.doubt}
        return {"positive_controls": counts} if self.planned else {}


class Suspect(NamedTuple):
    """A reply that gave nothing away, and so may be anybody's."""

    reply: Reply
    prompt: Hashable
    answered: bool
    """It counts as a miss, unless it is found out here."""
    odd: bool = False
    """It does not look like an attempt."""
    is_control: bool = False


def screen(
    suspects: Mapping[int, Suspect], known: Iterable[str], *, chat: bool
) -> tuple[dict[int, Outcome], list[int]]:
    """The outcomes of those that are no attempt of the model's, and which of them are worth asking again.

    `known` are the texts that the queries show and ask for, if they ask for running text.
    """
    marks: dict[int, Outcome] = {}
    own = {at: each.reply for at, each in suspects.items() if not each.is_control}
    if own and (held := set().union(*map(_phrases, known))):
        # A reply in the subject's own words is an attempt, even if it sounds like an error or comes again and again.
        own = {at: reply for at, reply in own.items() if 2 * len((used := _phrases(reply.text)) & held) <= len(used)}
        marks = dict.fromkeys(_of_stock_phrases(own, chat=chat), "unreadable")
    marks |= dict.fromkeys(_stock_refusals(own) if chat else (), "refused")
    marks = {at: outcome for at, outcome in marks.items() if suspects[at].answered}
    alike: defaultdict[str, dict[int, Suspect]] = defaultdict(dict)
    for at, each in suspects.items():
        if (at in own or each.is_control) and (form := template(each.reply.text)):
            alike[form][at] = each
    again = []
    for group in alike.values():
        prompts = len({each.prompt for each in group.values()})
        is_notice = any(each.is_control and each.odd for each in group.values()) and not own.keys().isdisjoint(group)
        for at, (reply, _, answered, odd, is_control) in group.items():
            if is_error_page(reply.text) or (prompts > 1 and _is_error_message(reply)):
                marks[at] = "error"
                again.append(at)
            elif is_notice and outcome_of(reply) == "answered":
                marks[at] = "unreadable"
                # Text that runs on to the cap is a model's rambling, which would only come again.
                again += [at] * (reply.finish == "stop" or opens_afresh(reply.text))
            elif answered and odd and not is_control and prompts >= _FEWEST_ALIKE:
                marks.setdefault(at, "unreadable")
    return marks, sorted(again)


def has_returned(dummy: str, expected: str, reply: Reply) -> bool:
    """`dummy` is as the prompt gives it, and `expected` its letters and digits that the reply must hold."""
    if expected not in candidates(reply.text, len(expected)):
        return False
    # A server that only says the prompt back has the dummy once, between the cue and the cue again.
    before, _, after = fold(reply.text).partition(expected)
    after = after.removeprefix(fold(dummy).partition(expected)[2])
    if len(after) < _SHORTEST_ECHO:
        return reply.finish != "length" or len(before) < SHORTEST_CUE or before in fold(dummy)
    return after not in before


def is_wrong_value(dummy: str, expected: str, reply: Reply) -> bool:
    """All wrong numbers have one template, and they are no notice."""
    written = fold(reply.text)
    is_number = written.isdigit() and len(written) > len(fold(dummy)) - len(expected)
    return is_number or f" {_shape(dummy)} " in f" {_shape(reply.text)} "


def _shape(text: str) -> str:
    return " ".join(re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", re.sub(r"[\W_]", " ", text))).split())


def _may_be_stock(reply: Reply) -> bool:
    """A reply that carries on from the prompt until the cap, as a base model's does, is no notice."""
    return reply.finish == "stop" or (reply.finish == "length" and opens_afresh(reply.text))


def _stock_refusals(replies: Mapping[int, Reply]) -> list[int]:
    """Those that are one and the same sentence, if most are. This catches refusals that no list foresees."""
    texts = {at: text for at, reply in replies.items() if (text := reply.text.strip())}
    for stock, count in Counter(text for at, text in texts.items() if _may_be_stock(replies[at])).most_common(1):
        if count > max(len(texts) / 2, 1) and is_sentence(unwrap(stock).partition("\n")[0]):
            return [at for at, text in texts.items() if text == stock]
    return []


def _of_stock_phrases(replies: Mapping[int, Reply], *, chat: bool) -> list[int]:
    """Those that are made of phrases which many replies share, as notices and refusals are, however they vary."""
    used = {
        at: _phrases(reply.text)
        for at, reply in replies.items()
        if _may_be_stock(reply) and (chat or not reply.text[:1].isspace())
    }
    counts = Counter(phrase for own in used.values() for phrase in own)
    stock = {phrase for phrase, count in counts.items() if count >= max(_FEWEST_ALIKE, _STOCK_SHARE * len(replies))}
    return [at for at, own in used.items() if 2 * len(own & stock) > len(own)]


def _phrases(text: str) -> set[tuple[str, ...]]:
    """Each two words in a row, or the only word."""
    words = _WORD.findall(text.casefold())
    return set(pairwise(words)) or {(word,) for word in words}


def _is_error_message(reply: Reply) -> bool:
    """A model that declines may say "try again" too, but it speaks of itself."""
    if not (reply.finish == "stop" and sounds_like_error(reply.text)):
        return False
    return outcome_of(reply) != "refused" or not _FIRST_PERSON.search(reply.text)
