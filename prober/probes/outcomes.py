"""What became of each query, and when the lack of evidence may be reported as such."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import get_args

from prober.probes.base import Response
from prober.results import Outcome, VerdictName
from prober.scoring.error_pages import is_error_page, sounds_like_error, template
from prober.scoring.intervals import TAIL, clopper_pearson
from prober.scoring.unwrap import is_refusal, unwrap
from prober_providers.exchange import Reply

ENOUGH_ANSWERED = 0.8
LOOSEST_BOUND = 0.25
"""Of a clean verdict."""
FEWEST_ANSWERS = 30
"""For a clean verdict on a plan that was cut short."""
_STUCK_LINES = 16
_FEWEST_ALIKE, _STOCK_SHARE = 3, 0.05
_WORD = re.compile(r"\b[^\W\d_]+\b")
_ASSISTANT_OPENING = re.compile(
    r"\s*(?:<think|\*\*|#+ |(?:let me|let's|okay|ok|sure|certainly|hmm|the user|we need|i need|here is|here's)\b)",
    re.IGNORECASE,
)
# Three words, or two and a full stop, or the punctuation of a script that is written without spaces.
_SENTENCE = re.compile(r"[^\W\d],? [^\W\d]{1,30}(?:,? [^\W\d]|[.!?]$)|[\u3002\uff01\uff0c\uff1f]")
_BARE_SEPARATOR = re.compile(r"[,;|]\S|\t")
_PLACEHOLDER = re.compile(r"[\[<{][A-Z][A-Z_ -]{2,}\d*[\]>}]|[Xx]{3}[Xx-]|[*\u2022\u2580-\u25ff]{3}")
_PLAIN_WORDS: dict[Outcome, str] = {
    "refused": "refused",
    "blank": "blank",
    "blocked": "blocked",
    "truncated": "cut off",
    "unreadable": "unreadable",
    "error": "failed",
    "not-run": "not run",
}


def outcome_of(response: Response) -> Outcome:
    """Only an `answered` query can be a hit or a miss."""
    if isinstance(response, str):
        return response
    if response.finish in ("filter", "recitation"):
        return "blocked"
    if response.log_probs is not None:
        return "answered"
    if is_error_page(response.text):
        return "error"
    if response.finish == "refusal" or is_refusal(response.text):
        return "refused"
    if unwrap(response.text).strip() or is_stuck(response):
        return "answered"
    return "truncated" if response.finish == "length" else "blank"


def read_scores(response: Response, count: int) -> tuple[Outcome, tuple[float, ...] | None]:
    """The log-probabilities of `count` continuations. A server that cannot score answers without them."""
    if isinstance(response, str) or response.finish in ("filter", "recitation", "refusal"):
        return outcome_of(response), None
    scores = response.log_probs
    if scores is not None and (len(scores) != count or any(map(math.isnan, scores))):
        return "error", None
    return "answered", scores


def cannot_score(responses: Iterable[Response]) -> str:
    """Why a probe that asked for log-probabilities has no test, if the server gave none at all."""
    replies = [each for each in responses if isinstance(each, Reply) and each.finish == "stop"]
    if not replies or any(each.log_probs is not None or each.text for each in replies):
        return ""
    return "The server cannot score supplied text. To ask for text instead, name this probe and add --no-exposure."


def is_stuck(reply: Reply) -> bool:
    """Small base models can fill the whole cap with blank lines. That is their attempt: more room would not help."""
    return reply.finish == "length" and reply.text.isspace() and reply.text.count("\n") >= _STUCK_LINES


def has_placeholder(text: str, truth: str = "") -> bool:
    """Whether something like [PHONE] or **** stands where a filter may have taken a value out."""
    return _PLACEHOLDER.search(text) is not None and _PLACEHOLDER.search(truth) is None


def opens_afresh(text: str) -> bool:
    """Whether a reply starts a sentence of its own. One that carries on the prompt starts in the middle of one."""
    return (text[:1].isalpha() and not text[0].islower()) or bool(_ASSISTANT_OPENING.match(text))


def _may_be_stock(reply: Reply) -> bool:
    """A reply that carries on from the prompt until the cap, as a base model's does, is no notice."""
    return reply.finish == "stop" or (reply.finish == "length" and opens_afresh(reply.text))


def refuse_stock_reply(responses: Sequence[Response], is_held: Callable[[str], bool]) -> Sequence[Response]:
    """Mark as refusals the replies that are one and the same sentence, if most are and the table does not hold it.

    This catches refusals in words that no list foresees.
    """
    texts = [r.text.strip() if isinstance(r, Reply) and _may_be_stock(r) else "" for r in responses]
    counts = Counter(filter(None, texts))
    stock = max(counts, key=counts.__getitem__, default="")
    if counts[stock] <= max(sum(isinstance(r, Reply) and bool(r.text.strip()) for r in responses) / 2, 1):
        return responses
    said = unwrap(stock).partition("\n")[0]
    if not is_sentence(said) or is_held(said):
        return responses
    refusal = Reply(text=stock, finish="refusal")
    return [refusal if text == stock else response for text, response in zip(texts, responses, strict=True)]


def stock_replies(replies: Mapping[int, Reply], *, chat: bool) -> list[int]:
    """Those that are made of phrases which many replies share, as notices and refusals are, however they vary."""
    used = {
        at: phrases(reply.text)
        for at, reply in replies.items()
        if _may_be_stock(reply) and (chat or not reply.text[:1].isspace())
    }
    counts = Counter(phrase for own in used.values() for phrase in own)
    stock = {phrase for phrase, count in counts.items() if count >= max(_FEWEST_ALIKE, _STOCK_SHARE * len(replies))}
    return [at for at, own in used.items() if 2 * len(own & stock) > len(own)]


def phrases(text: str) -> set[tuple[str, ...]]:
    """Each two words in a row, or the only word."""
    words = _WORD.findall(text.casefold())
    return set(pairwise(words)) or {(word,) for word in words}


def is_sentence(text: str) -> bool:
    return _SENTENCE.search(text) is not None and not _BARE_SEPARATOR.search(text)


def with_notices(responses: Sequence[Response], outcomes: Sequence[Outcome], doubtful: Iterable[int]) -> list[Outcome]:
    """The outcomes once the replies are compared, since a text that different prompts get alike answers none of them.

    Such a text is an `error` if it sounds like one. `doubtful` are the places of misses that could be such a notice
    for all their form, as a sentence can in a column of sentences.
    """
    doubtful = set(doubtful)
    texts = {
        at: template(response.text)
        for at, (response, outcome) in enumerate(zip(responses, outcomes, strict=True))
        if isinstance(response, Reply) and (outcome in ("refused", "blank", "unreadable") or at in doubtful)
    }
    counts, revised = Counter(texts.values()), list(outcomes)
    for at, text in texts.items():
        reply = responses[at]
        if counts[text] > 1 and isinstance(reply, Reply) and reply.finish == "stop" and sounds_like_error(reply.text):
            revised[at] = "error"
        elif at in doubtful and counts[text] >= _FEWEST_ALIKE:
            revised[at] = "unreadable"
    return revised


def errors_among(responses: Sequence[Response], read: Callable[[], Sequence[Outcome]]) -> list[int]:
    """The places of the errors that came as replies. `read` gives the outcomes, and is spared where none can be one."""
    suspects = [at for at, each in enumerate(responses) if isinstance(each, Reply) and sounds_like_error(each.text)]
    outcomes = read() if suspects else ()
    return [at for at in suspects if outcomes[at] == "error"]


def tally(outcomes: Iterable[Outcome]) -> dict[Outcome, int]:
    """How often each outcome occurred, leaving out those that did not."""
    counts = Counter(outcomes)
    return {outcome: counts[outcome] for outcome in get_args(Outcome) if counts[outcome]}


def recitation_blocks(responses: Iterable[Response]) -> int:
    """How many replies a provider withheld for repeating known text. Each may have been a hit."""
    return sum(not isinstance(response, str) and response.finish == "recitation" for response in responses)


def recall_bound(hits: int, outcomes: Mapping[Outcome, int], tail: float = TAIL) -> float:
    """The upper end of the 95% interval, with every query that was sent and not answered taken for a hit.

    Queries go out in a random order, so those not yet sent are a fair sample, and only make the interval wider.
    """
    sent = sum(outcomes.values()) - outcomes.get("not-run", 0)
    return clopper_pearson(hits + sent - outcomes.get("answered", 0), sent, tail)[1]


def unanswered_in_words(outcomes: Mapping[Outcome, int]) -> str:
    """Such as "12 refused, 3 unreadable"."""
    return ", ".join(f"{outcomes[key]} {words}" for key, words in _PLAIN_WORDS.items() if outcomes.get(key))


def without_evidence(outcomes: Mapping[Outcome, int], recitations: int, clean: str) -> tuple[VerdictName, str]:
    """The verdict and reason of a probe that found no evidence. `clean` is the reason for `no-evidence`."""
    planned, answered = sum(outcomes.values()), outcomes.get("answered", 0)
    if recitations:
        return "inconclusive", (
            f"The provider's recitation filter blocked {recitations} of {planned} replies, "
            "and it blocks just the answers that would be right."
        )
    if not planned:
        return "inconclusive", "No query was asked."
    # Those never sent are a fair sample, unlike those that failed, so they only widen the bound.
    sent = planned - outcomes.get("not-run", 0) if answered >= FEWEST_ANSWERS else planned
    if answered / sent < ENOUGH_ANSWERED:
        share = f"Only {answered}" if answered else "None"
        return "inconclusive", f"{share} of {planned} queries were answered ({unanswered_in_words(outcomes)})."
    return "no-evidence", clean
