"""Judges replies that should hold one value."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from prober.probes.base import Response
from prober.probes.outcomes import errors_among, is_sentence, is_stuck, opens_afresh, outcome_of, with_notices
from prober.probes.table.feature.checks import followed_input
from prober.probes.table.feature.key import FeatureKey, Question
from prober.probes.table.named_cells import as_read, read_value
from prober.probes.verdict import conclude, example
from prober.results import Judgement, Outcome
from prober.scoring.cells import NO_ANSWER, NUMBER, canonical, fingerprint
from prober.scoring.error_pages import sounds_like_error
from prober.scoring.kinds import Kind, are_twins, holds, is_respelled, is_rounding, loose
from prober.scoring.similarity import NEAR_MATCH, similarity
from prober.scoring.urns import log_e_value

_EXAMPLES_OF_EACH = 2
_SLACK = 8
_CELLS_OF_A_RAMBLE = 3
_BARE_CELL = re.compile(r"\d[,;\t|]\S")
_RUNS_ON = re.compile(r"[\d\s.,;:+-]*\d[\d\s.,;:+-]*|[-+]?[\d.]*\d[,;] .*=.*")
"""A number after which a base model has gone on, with more digits or with cells of its own naming."""


class Reading(NamedTuple):
    question: Question
    outcome: Outcome
    text: str = ""
    answer: int = NO_ANSWER
    """Its fingerprint. It is kept where the outcome is withdrawn, since a lost bet must be paid all the same."""

    @property
    def hit(self) -> bool:
        return self.question.is_hit(self.answer)


def read_features(key: FeatureKey, responses: Sequence[Response]) -> list[Reading]:
    """One for each question, and then one for each request of the checks."""
    kind = key.kind or Kind.of(question.text for question in key.questions)
    held = {key.modal, *key.shown}.union(*((question.truth, *question.urn) for question in key.questions))
    questions = [*key.questions, *(key.questions[each.question] for each in key.checks for _ in range(each.requests))]
    readings = [_read(key, kind, held, *pair) for pair in zip(questions, responses, strict=True)]
    made_up = [at for at, each in enumerate(readings) if each.outcome == "answered" and each.answer not in held]
    # Any words could be a value of a column of words. A placeholder gives itself away by coming again and again.
    counts = Counter(readings[at].text for at in made_up if readings[at].text and not kind.numeric)
    doubtful = [
        at
        for at in made_up
        if 2 * counts[text := readings[at].text] > len(readings)
        or (counts[text] and (not kind.patterns or (is_sentence(text) and sounds_like_error(text))))
    ]
    outcomes = with_notices(responses, [reading.outcome for reading in readings], doubtful)
    return [reading._replace(outcome=outcome) for reading, outcome in zip(readings, outcomes, strict=True)]


def feature_errors(key: FeatureKey, responses: Sequence[Response]) -> list[int]:
    return errors_among(responses, lambda: [reading.outcome for reading in read_features(key, responses)])


def judge_feature(key: FeatureKey, responses: Sequence[Response], alpha: float) -> Judgement:
    count, everything = len(key.questions), read_features(key, responses)
    readings, checks = everything[:count], everything[count:]
    answered = [reading for reading in readings if reading.outcome == "answered"]
    judgement = conclude(
        gate=key.gate,
        alpha=alpha,
        log_e_value=log_e_value(
            [reading.hit for reading in readings], [reading.question.share(reading.answer) for reading in readings]
        ),
        responses=responses[:count],
        outcomes=[reading.outcome for reading in readings],
        hits=sum(reading.hit for reading in answered),
        modal_hits=sum(reading.question.is_hit(key.modal) for reading in answered),
        unit=f"values of {key.target}",
        details={"scope": "table", "target": key.target, **(_closeness(answered) if answered else {})},
        guessing_from="the other cells",
        bounded="from the other cells of this copy of the table",
        columns=[key.target],
        look=key.look,
        loosest_bound=key.loosest_bound,
        unsure_letters=key.unsure_letters,
    )
    return _checked(key, judgement, checks) if judgement.verdict == "evidence" else judgement


def _checked(key: FeatureKey, judgement: Judgement, checks: Sequence[Reading]) -> Judgement:
    truths = [question.text for question in key.questions]
    if followed := followed_input(key.checks, truths, [reading.text for reading in checks]):
        reason = (
            f"The model got {judgement.hits} values of {key.target!r} right, but its answers follow {followed}. "
            f"That says nothing of this table. Run again with --mask {key.target!r}, or name another --target."
        )
        return replace(judgement, verdict="inconclusive", reason=reason, p_value=None, log_e_value=None)
    replied = sum(reading.outcome not in ("error", "not-run") for reading in checks)
    was_checked = key.checked and 2 * replied >= len(checks)
    return replace(judgement, details={**judgement.details, "checked_with_changed_inputs": was_checked})


def _read(key: FeatureKey, kind: Kind, held: set[int], question: Question, response: Response) -> Reading:
    outcome = outcome_of(response)
    if isinstance(response, str) or response.finish not in ("stop", "length"):
        return Reading(question, outcome)
    # A true value may itself read like a preface.
    value = as_read(response.text.lstrip())
    if not value or fingerprint(canonical(value)) not in (question.urn or (question.truth,)):
        value = read_value(response.text, key.target, key.columns) or ""
    if NUMBER.fullmatch(value.removesuffix(".")):
        value = value.removesuffix(".")
    answer = fingerprint(canonical(value))
    # A true value may itself read like a refusal.
    if is_stuck(response):
        return Reading(question, "truncated" if key.chat else outcome)
    if outcome != "answered" and not question.share(answer):
        return Reading(question, outcome)
    text = response.text.strip()
    searched = text if text[:1].isalpha() else value
    if (
        response.finish == "length"
        and _rambles(key, response.text)
        and not _holds_truth(key, question, value, searched)
    ):
        return Reading(question, "answered", value, answer)
    if response.finish == "length" and "\n" not in response.text.lstrip() and not text.partition(value or text)[2]:
        # A base model that is already past the right value's length has missed. A chat model may be mid-preface.
        if key.chat or len(value) <= len(question.text) + _SLACK:
            return Reading(question, "truncated")
        answer = NO_ANSWER
    is_attempt = bool(value) and (answer in held or kind.admits(value) or (kind.numeric and _RUNS_ON.fullmatch(value)))
    # The value of a worked example, in a row that the reply writes out, is an echo of the prompt.
    is_echo = answer in key.shown and text.startswith(tuple(f"{name} =" for name in key.columns if name != key.target))
    if question.is_hit(answer) or (is_attempt and not (is_echo or _holds_truth(key, question, value, response.text))):
        return Reading(question, "answered", value, answer)
    return Reading(question, "unreadable", value, answer)


def _rambles(key: FeatureKey, reply: str) -> bool:
    """A small model may write bare rows until its cap, or carry on in mid-sentence. No filter does either."""
    text = reply.strip()
    carries_on = reply.startswith(" ") and text[:1].islower()
    is_data = len(_BARE_CELL.findall(text)) > _CELLS_OF_A_RAMBLE and not text.startswith(("{", "[", "<", "|"))
    return (is_data or carries_on) and not opens_afresh(text) and not any(f"{name} =" in text for name in key.columns)


def _holds_truth(key: FeatureKey, question: Question, value: str, reply: str) -> bool:
    truth, unsure = question.text, key.unsure_letters
    if are_twins(value, truth, key.kind.twins if key.kind else ()):
        # The search below overlooks signs, and would find the truth in this wrong value.
        reply = reply.replace(value, "", 1)
    elif (
        loose(value, ascii_only=unsure) == loose(truth, ascii_only=unsure)
        or is_rounding(value, truth)
        or (not NUMBER.fullmatch(value) and is_respelled(value, truth))
    ):
        return True
    # The rows that a base model goes on to make up hold many numbers, and a short truth is among them by chance.
    text = reply if key.chat or len(truth) > 3 else reply.lstrip().partition("\n")[0]
    return question.truth not in question.given and holds(text, truth)


def _closeness(answered: Sequence[Reading]) -> dict[str, Any]:
    similarities = [similarity(reading.text, reading.question.text) for reading in answered]
    right = [reading for reading in answered if reading.hit][:_EXAMPLES_OF_EACH]
    wrong = [reading for reading in answered if not reading.hit][:_EXAMPLES_OF_EACH]
    return {
        "verbatim": similarities.count(1.0),
        "similarity": fmean(similarities),
        "near_match_rate": sum(value >= NEAR_MATCH for value in similarities) / len(answered),
        "examples": [
            {"row": reading.question.row + 1, **example(reading.question.text, reading.text, hit=reading.hit)}
            for reading in (*right, *wrong)
        ],
    }
