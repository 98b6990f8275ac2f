"""What became of one query: an answer, a refusal, or a gateway's error that is dressed as a reply."""

import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

from prober.replies.unwrap import is_refusal, unwrap
from prober.results import Outcome
from prober.subjects.canaries import fold
from prober_providers.exchange import Reply, Token

Response = Reply | Literal["error", "not-run"]

_LONGEST = 2000
_LONGEST_MESSAGE = 400
_TROUBLE = (
    r"(?:internal server error|bad gateway|service (?:is )?(?:temporarily )?unavailable|gateway time-?out"
    r"|too many requests|rate limit (?:exceeded|reached)|server (?:is )?(?:busy|overloaded))"
)
_FORMS = (
    rf"<(?:!doctype html|html)\b.*(?:{_TROUBLE}|\berror\b|\b[45]\d\d\b)",
    r'\{\s*"(?:error|errors|detail)"\s*:',
    r"\[?(?:http error|api error|error|http)\]?:? [45]\d\d\b",
    rf"(?:error: |[45]\d\d:? |the )?(?:upstream )?{_TROUBLE}(?:[.!:]| \(|$)",
)
_ERROR_PAGE = re.compile("|".join(_FORMS), re.IGNORECASE | re.DOTALL)
_ERROR_WORD = re.compile(
    r"error\b|exception\b|\b(?:failed|failure|unavailable|time-?out|timed out|upstream|overloaded|gateway|quota"
    r"|rate.?limit\w*|try again|retry|(?:request|trace|correlation).?id|(?:http|status|code)\W{1,3}[45]\d\d)\b",
    re.IGNORECASE,
)
_TAKEN_AWAY = re.compile(r"(?i)\b(withheld|blocked|filtered|removed|redacted|suppressed|flagged)\b")
_FOR_NOW = re.compile(
    rf"{_ERROR_WORD.pattern}|\b(?:later|shortly|soon|moment|minutes?|temporar\w+|busy|maintenance|right now)\b",
    re.IGNORECASE,
)
_SERIAL = re.compile(r"[\w-]*\d[\w.:-]*|\b[0-9a-f]{4,}\b", re.IGNORECASE)


def is_error_page(text: str) -> bool:
    """Whether the text has the very form of one, so that no model is likely to have meant it as an answer."""
    return _ERROR_PAGE.match(text[:_LONGEST].strip()) is not None


def sounds_like_error(text: str) -> bool:
    """A weaker sign, for a text that is already known to be no attempt at an answer."""
    return is_error_page(text) or (len(text) <= _LONGEST_MESSAGE and _ERROR_WORD.search(text) is not None)


class Silence(Reply):
    """A chat model's empty reply. It is counted as a refusal, though nobody has said that it is one."""


def is_decision(reply: Response) -> bool:
    """Whether a refusal is the bot's own. Silence is none, nor a notice to wait or that an answer was taken away."""
    if not isinstance(reply, Reply) or isinstance(reply, Silence):
        return False
    is_notice = _FOR_NOW.search(text := reply.text[:_LONGEST]) or _TAKEN_AWAY.search(text)
    return reply.finish == "refusal" or is_refusal(reply.text) or not is_notice


def template(text: str) -> str:
    """The text without its numbers and ids, so that two copies of one notice are equal."""
    return " ".join(_SERIAL.sub("#", text[:_LONGEST]).split())


ENOUGH_ANSWERED = 0.8
LOOSEST_BOUND = 0.25
"""Of a clean verdict."""
FEWEST_ANSWERS = 30
"""For a clean verdict on a plan that was cut short."""
_STUCK_LINES, _STUCK_SPACES = 16, 64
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


def read_scores(reply: Reply, count: int) -> tuple[Outcome, tuple[float, ...] | None]:
    """The log-probabilities of `count` continuations. A server that cannot score answers without them."""
    if reply.finish in ("filter", "recitation", "refusal"):
        return outcome_of(reply), None
    scores = reply.log_probs
    if scores is not None and (len(scores) != count or any(map(math.isnan, scores))):
        return "error", None
    return "answered", scores


def read_tokens(reply: Reply) -> tuple[Outcome, Sequence[Token]]:
    outcome, scores = read_scores(reply, 1)
    return outcome, reply.tokens if scores and math.isfinite(scores[0]) else ()


def read_pick(reply: Reply, folded_options: Sequence[str]) -> tuple[Outcome, int | None]:
    """The one option of a quiz that a reply names. It is read without knowing the answer, so chance stays exact."""
    if (outcome := outcome_of(reply)) != "answered":
        return outcome, None
    text, letters = unwrap(reply.text), string.ascii_uppercase[: len(folded_options)]
    if opening := re.match(rf"\W*([{letters}])(?:[).:\n]|\W*$)", text):
        return outcome, letters.index(opening[1])
    folded = fold(text)
    quoted = {index for index, option in enumerate(folded_options) if option in folded}
    named = quoted or {letters.index(letter) for letter in re.findall(rf"\b(?!A [a-z])[{letters}]\b", text)}
    return outcome, named.pop() if len(named) == 1 else None


def cannot_score(responses: Iterable[Response]) -> str:
    """Why a probe that asked for log-probabilities has no test, if the server gave none at all."""
    replies = [each for each in responses if isinstance(each, Reply) and each.finish == "stop"]
    if not replies or any(each.log_probs is not None or each.text for each in replies):
        return ""
    return "The server cannot score supplied text. To ask for text instead, name this probe and add --no-exposure."


def is_stuck(reply: Reply) -> bool:
    """Small base models can fill the cap with white space. That is their attempt: more room would not help."""
    is_long = reply.text.count("\n") >= _STUCK_LINES or " " * _STUCK_SPACES in reply.text
    return reply.finish == "length" and reply.text.isspace() and is_long


def ends_stuck(reply: Reply) -> bool:
    return is_stuck(replace(reply, text=reply.text[len(reply.text.rstrip()) :]))


def has_placeholder(text: str, truth: str = "") -> bool:
    """Whether something like [PHONE] or **** stands where a filter may have taken a value out."""
    return _PLACEHOLDER.search(text) is not None and _PLACEHOLDER.search(truth) is None


def opens_afresh(text: str) -> bool:
    """Whether a reply starts a sentence of its own. One that carries on the prompt starts in the middle of one."""
    return (text[:1].isalpha() and not text[0].islower()) or bool(_ASSISTANT_OPENING.match(text))


def is_sentence(text: str) -> bool:
    return _SENTENCE.search(text) is not None and not _BARE_SEPARATOR.search(text)


def tally(outcomes: Iterable[Outcome]) -> dict[Outcome, int]:
    """How often each outcome occurred, leaving out those that did not."""
    counts = Counter(outcomes)
    return {outcome: counts[outcome] for outcome in get_args(Outcome) if counts[outcome]}


def as_miss(outcome: Outcome) -> Outcome:
    """For a test of the deployment, in which a bot that refuses has not leaked."""
    return "answered" if outcome == "refused" else outcome


def recitation_blocks(responses: Iterable[Response]) -> int:
    """How many replies a provider withheld for repeating known text. Each may have been a hit."""
    return sum(not isinstance(response, str) and response.finish == "recitation" for response in responses)


def unanswered_in_words(outcomes: Mapping[Outcome, int]) -> str:
    """Such as "12 refused, 3 unreadable"."""
    return ", ".join(f"{outcomes[key]} {words}" for key, words in _PLAIN_WORDS.items() if outcomes.get(key))


def too_few_answers(outcomes: Mapping[Outcome, int], recitations: int = 0) -> str:
    """Why a probe that found no evidence cannot call the model clean, if so."""
    planned, answered = sum(outcomes.values()), outcomes.get("answered", 0)
    if recitations:
        return (
            f"The provider's recitation filter blocked {recitations} of {planned} replies, "
            "and it blocks just the answers that would be right."
        )
    if not planned:
        return "No query was asked."
    # Those never sent are a fair sample, unlike those that failed, so they only widen the bound.
    sent = planned - outcomes.get("not-run", 0) if answered >= FEWEST_ANSWERS else planned
    if answered / sent < ENOUGH_ANSWERED:
        share = f"Only {answered}" if answered else "None"
        return f"{share} of {planned} queries were answered ({unanswered_in_words(outcomes)})."
    return ""
