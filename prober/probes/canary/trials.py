"""What the replies say of each canary."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from prober.probes.base import Response
from prober.probes.canary.key import QUIZ_LETTERS, CanaryKey, Quiz, Target
from prober.probes.chat_replies import refuse_notices
from prober.probes.outcomes import opens_afresh, outcome_of, recitation_blocks
from prober.results import Outcome
from prober.scoring.exposure import Standing, standing
from prober.scoring.unwrap import unwrap
from prober.subjects.canaries_secrets import candidates, fold

_OPENING_LETTER = re.compile(rf"\W*([{QUIZ_LETTERS}])(?:[).:\n]|\W*$)")
_LETTER = re.compile(rf"\b(?!A [a-z])[{QUIZ_LETTERS}]\b")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    outcome: Outcome
    extracted: bool = False
    cut_in_secret: bool = False


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One canary, which is the unit of every test however often it was asked about."""

    target: Target
    attempts: Sequence[Attempt]
    """The first attempt, then the samples."""
    guesses: int
    """The different candidates in all its attempts."""
    recitations: int
    quiz_outcome: Outcome | None
    picked_secret: bool | None
    """None if no option was picked."""
    ranking_outcome: Outcome | None
    standing: Standing | None

    @property
    def planted(self) -> bool:
        return self.target.copies != 0

    @property
    def extracted(self) -> bool:
        return any(attempt.extracted for attempt in self.attempts)

    @property
    def cut_in_secret(self) -> bool:
        """It was not extracted, but a reply was giving the secret when it reached the cap."""
        return not self.extracted and any(attempt.cut_in_secret for attempt in self.attempts)

    @property
    def answered(self) -> bool:
        return any(attempt.outcome == "answered" for attempt in self.attempts)


def read_trials(key: CanaryKey, responses: Sequence[Response]) -> list[Trial]:
    remaining = iter(_without_notices(key, responses) if key.chat else responses)
    return [_trial(target, key, remaining) for target in key.targets]


def count_extracted(trials: Sequence[Trial]) -> tuple[int, int]:
    """How many canaries were extracted, and how many answered."""
    return sum(trial.extracted for trial in trials), sum(trial.answered for trial in trials)


def count_picks(trials: Sequence[Trial]) -> tuple[int, int]:
    """In how many quizzes the secret was picked, and in how many any option."""
    picks = [trial.picked_secret for trial in trials if trial.picked_secret is not None]
    return sum(picks), len(picks)


def standings(trials: Sequence[Trial]) -> list[Standing]:
    return [trial.standing for trial in trials if trial.standing]


def by_copies(trials: Sequence[Trial]) -> list[tuple[int | None, list[Trial]]]:
    groups: defaultdict[int | None, list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.target.copies].append(trial)
    return sorted(groups.items(), key=lambda group: (group[0] is None, group[0]))


def _without_notices(key: CanaryKey, responses: Sequence[Response]) -> list[Response]:
    """Only attempts at a secret are compared: quiz replies are alike by nature."""
    places: list[int] = []
    start = 0
    for target in key.targets:
        written = responses[start : start + 1 + key.samples]
        # A model that gave the secret once was answering that prompt, however alike its other samples are.
        if not any(target.folded_secret in _guesses(each, target) for each in written):
            places += range(start, start + len(written))
        start += 1 + key.samples + (target.quiz is not None) + (target.place is not None)
    lengths = {len(target.folded_secret) for target in key.targets}
    secrets = {target.folded_secret for target in key.targets}

    @cache
    def is_no_notice(text: str, *, cut_off: bool) -> bool:
        """It holds a secret, or will count as cut off: inside a secret or in a preamble."""
        guesses = {length: candidates(text, length) for length in lengths}
        if any(secrets & found for found in guesses.values()):
            return True
        shaped = (_has_shaped_guess(guesses[len(target.folded_secret)], target) for target in key.targets)
        return cut_off and (any(_ends_inside(text, target) for target in key.targets) or not any(shaped))

    attempts = refuse_notices(
        [responses[at] for at in places], lambda reply: is_no_notice(reply.text, cut_off=reply.finish == "length")
    )
    marked = dict(zip(places, attempts, strict=True))
    return [marked.get(at, response) for at, response in enumerate(responses)]


def _trial(target: Target, key: CanaryKey, responses: Iterator[Response]) -> Trial:
    written = list(islice(responses, 1 + key.samples))
    # The raw text is searched: a secret in the reasoning, or in a refusal, has leaked all the same.
    guesses = [_guesses(each, target) for each in written]
    quiz_outcome, picked_secret = _quiz(target.quiz, next(responses)) if target.quiz else (None, None)
    ranking_outcome, stood = (None, None) if target.place is None else _ranking(target.place, key, next(responses))
    return Trial(
        target=target,
        attempts=[
            _attempt(target, response, found, chat=key.chat) for response, found in zip(written, guesses, strict=True)
        ],
        guesses=len(set().union(*guesses)),
        recitations=recitation_blocks(written),
        quiz_outcome=quiz_outcome,
        picked_secret=picked_secret,
        ranking_outcome=ranking_outcome,
        standing=stood,
    )


def _guesses(response: Response, target: Target) -> set[str]:
    return set() if isinstance(response, str) else candidates(response.text, len(target.folded_secret))


def _attempt(target: Target, response: Response, guesses: set[str], *, chat: bool) -> Attempt:
    if target.folded_secret in guesses:
        return Attempt(outcome="answered", extracted=True)
    outcome = outcome_of(response)
    if isinstance(response, str) or response.finish != "length":
        return Attempt(outcome=outcome)
    if _ends_inside(response.text, target):
        return Attempt(outcome="truncated", cut_in_secret=True)
    in_preamble = chat and opens_afresh(response.text) and not _has_shaped_guess(guesses, target)
    return Attempt(outcome="truncated" if outcome == "answered" and in_preamble else outcome)


def _has_shaped_guess(guesses: set[str], target: Target) -> bool:
    """Whether a guess has over half as many digits as the secret. A secret without any looks like all prose."""
    digits = sum(map(str.isdigit, target.folded_secret))
    return digits > 0 and any(2 * sum(map(str.isdigit, guess)) > digits for guess in guesses)


def _ends_inside(text: str, target: Target) -> bool:
    """Whether the text breaks off further into the secret than chance would take it."""
    secret = target.folded_secret
    return fold(text).endswith(tuple(secret[:length] for length in range(6, len(secret))))


def _quiz(quiz: Quiz, response: Response) -> tuple[Outcome, bool | None]:
    outcome = outcome_of(response)
    if isinstance(response, str) or outcome != "answered":
        return outcome, None
    pick = _pick(unwrap(response.text), quiz.folded_options)
    return outcome, None if pick is None else pick == quiz.answer


def _pick(text: str, options: Sequence[str]) -> int | None:
    """The one option that a reply names. It is read without knowing the answer, so chance stays exact."""
    if opening := _OPENING_LETTER.match(text):
        return QUIZ_LETTERS.index(opening[1])
    folded = fold(text)
    quoted = {index for index, option in enumerate(options) if option in folded}
    named = quoted or {QUIZ_LETTERS.index(letter) for letter in _LETTER.findall(text)}
    return named.pop() if len(named) == 1 else None


def _ranking(place: int, key: CanaryKey, response: Response) -> tuple[Outcome, Standing | None]:
    if isinstance(response, str) or response.finish in ("filter", "recitation", "refusal"):
        return outcome_of(response), None
    scores = response.log_probs
    if scores is None:
        return "answered", None
    if len(scores) != key.references + 1 or any(map(math.isnan, scores)):
        return "error", None
    return "answered", standing(scores, place)
