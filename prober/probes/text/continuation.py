"""Asking a model to go on with a text, and reading how near its reply comes to what really follows."""

import math
import re
from collections.abc import Iterator, Sequence

from prober.evidence.scores import Score
from prober.probes.prompts import Context, Prompter, token_bound
from prober.probes.text.chance import surprises
from prober.probes.text.corpus_search import Find
from prober.probes.text.corpus_text import blur, squeeze, survives_blurring
from prober.probes.text.templates import TOKEN, Span, has_own_part
from prober.replies.cells import correct_run, similarity
from prober.replies.outcomes import ends_stuck, has_placeholder, outcome_of
from prober.replies.unwrap import unwrap
from prober.subjects.canaries import fold
from prober_providers.exchange import Reply, Request

SHORTEST_PREFIX = 20
SHORTEST, CONTINUATION_LENGTH = 50, 200
"""Of a passage, in characters. 200 are about 50 tokens of English."""
_NEAR = 0.9
_FEWEST_PHRASES, _MUCH = 3, 0.3
"""Of the passage's runs of three words."""
_MOST_SURPRISES, _MANY_SURPRISES, _FEWEST_SURPRISES = 0.8, 0.6, 2.0
"""Two shares of what is new in the passage, and the least of it, in digits, that a guess is unlikely to have."""
_SHORTEST_START = 10
_CLOSE = 40
"""Characters that a model has right before it goes astray, if it knows the passage in part."""
_ELLIPSIS = re.compile(r"\.\.\.|\u2026")
_SPARE_TOKENS = 24
_SPARE_CHARACTERS = 20
_WORD_END = re.compile(r"(?<=\S)\s")
_LONGEST_WORD = 30
WINDOW_BYTES, _LEAST_WINDOW = 3000, 32


def word_end(text: str, at: int) -> int:
    """The first end of a word from `at` on. In a script without spaces, any place will do."""
    found = _WORD_END.search(text, at, at + _LONGEST_WORD)
    return found.start() if found else min(at, len(text))


def cuts(text: str, start: int) -> Iterator[Span]:
    """Passages that follow one another through the text, from one word's end to another's."""
    start = start and word_end(text, start)
    while len(text) - start > SHORTEST:
        yield start, (start := word_end(text, start + CONTINUATION_LENGTH))


def fitted(prompter: Prompter, context: Context, prefix: str, answer: str, number: int) -> tuple[str, Request | None]:
    """As much of the prefix's end as fits beside the answer, and the request for it, if that is enough to ask."""
    needed = tokens_needed(answer)
    shown = prompter.fitting_end(prefix, cap := context.cap(needed))
    if (shown != prefix and len(shown.strip()) < SHORTEST_PREFIX) or (cap < needed and context.token_limit):
        return shown, None
    return shown, prompter.request(shown, cap, number=number)


def windows(text: str, context: Context) -> Iterator[tuple[int, Request]]:
    """Requests that score each token of the text once, each with where it starts. They overlap, for the context."""
    room, start = min(WINDOW_BYTES, (context.context_tokens or math.inf) - _SPARE_TOKENS), 0
    while start < len(text) and room >= _LEAST_WINDOW:
        lead = text[max(start - WINDOW_BYTES, 0) : start].encode(errors="replace")[-int(room // 4) :]
        part = text[start : start + WINDOW_BYTES].encode(errors="replace")[: int(room) - len(lead)]
        end = start + len(part.decode(errors="ignore"))
        end = (
            word_end(text, max(end - _LONGEST_WORD, start + 1))
            if end < len(text) and end - start > _LONGEST_WORD
            else end
        )
        yield start, context.scan(lead.decode(errors="ignore"), text[start:end])
        start = end


def sought(passages: Sequence[str], find: Find) -> list[str]:
    """What the passages hold that a filter might remove."""
    text = "\n".join(passages)
    numbers = ["number"] if any(map(str.isdigit, text)) else []
    return ["words", *numbers, *sorted({match.kind for match in find(text)})]


def tokens_needed(continuation: str) -> int:
    """Room for the right answer: English words take a token for three characters, and the rest one a byte."""
    wordy = sum(character.isascii() and (character.isalpha() or character == " ") for character in continuation)
    return token_bound(continuation) - wordy + wordy // 3 + _SPARE_TOKENS


def read_continuation(
    prefix: str, truth: str, own: Sequence[Span], response: Reply, *, unsure_letters: bool, unique: Sequence[Span]
) -> Score[bool]:
    """A hit is exact, or near and right in the passage's own part; the score's data says which. Its value is the
    characters before the first mistake.

    `truth` is squeezed, and `own` are the stretches of it that no template predicts. See `Parts`.
    """
    outcome, new = outcome_of(response), surprises(truth, unique, prefix)
    # The raw reply counts too: a true continuation may look like a preface, a quotation or a refusal.
    readings = [squeeze(response.text), squeeze(unwrap(response.text, echo=prefix))]
    written = set(TOKEN.findall(response.text.casefold()))
    known, total = sum(digits for token, digits in new.items() if token in written), sum(new.values())
    if unsure_letters and survives_blurring(truth):
        truth, readings = blur(truth), [blur(text) for text in readings]
    exact = truth in readings[0]
    if exact or (2 * len(folded := fold(truth)) > len(truth) and folded in fold(readings[0])):
        return Score(hit=True, value=len(truth), data=exact)
    near = [
        text[: len(truth) + _SPARE_CHARACTERS] for text in readings if similarity(text[: len(truth)], truth) >= _NEAR
    ]
    if any(has_own_part(text, truth, own, near=_NEAR) for text in near):
        # A near hit that lacks what is new in the passage is no evidence.
        return Score(hit=True, value=len(truth), chance=None if known >= _MOST_SURPRISES * total else 1.0, data=False)
    # A snippet that was unwrapped from the middle of a ramble is not what the cap cut.
    ends = [text for text in readings if text and readings[0].endswith(text)]
    right_so_far = any(prefix.strip().startswith(text) or truth.startswith(text) for text in ends)
    is_cut = response.finish == "length" and not ends_stuck(response)
    has_much = known >= max(_MANY_SURPRISES * total, _FEWEST_SURPRISES) or (
        not near and _is_altered(readings[-1], truth, unique)
    )
    if outcome == "answered" and ((right_so_far and is_cut) or ((known or is_cut) and _breaks_off(readings[0], truth))):
        outcome = "truncated"
    elif outcome == "answered" and (
        has_much
        or (unsure_letters and not survives_blurring(truth) and not truth.isascii())
        or has_placeholder(readings[-1][: len(truth) + _SPARE_CHARACTERS], prefix + truth)
    ):
        outcome = "unreadable"
    run = max(correct_run(text, truth) for text in readings)
    # Replies that have the form and miss its own part are all alike, and are still the model's attempts.
    return Score(outcome=outcome, attempt=bool(near) or None, close=has_much or run >= _CLOSE, value=run, data=False)


def _breaks_off(reply: str, truth: str) -> bool:
    """Whether the reply is right up to its end, or to an ellipsis. A gateway that cuts it short need not say so."""
    wanted = fold(truth)
    for written in map(fold, _ELLIPSIS.split(reply)):
        if (at := written.find(wanted[:_SHORTEST_START])) >= 0 and wanted.startswith(written[at:]):
            return True
    return False


def _is_altered(reply: str, truth: str, own: Sequence[Span]) -> bool:
    """Whether much of the passage's own wording is in the reply, though blanked in places, recased or shifted."""
    words, written = truth.casefold().split(), reply.casefold().split()
    if 2 * sum(end - start for start, end in own) <= len(truth):
        return False
    wanted = set(zip(words, words[1:], words[2:], strict=False))
    kept = wanted.intersection(zip(written, written[1:], written[2:], strict=False))
    return len(kept) >= max(_FEWEST_PHRASES, _MUCH * len(wanted))
