"""Judges replies that should hold one value."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from prober.probes.base import Response
from prober.probes.feature.key import FeatureKey, Question
from prober.probes.named_cells import as_read, read_value
from prober.probes.outcomes import is_stuck, outcome_of, refuse_stock_reply
from prober.probes.urn_verdict import conclude, example
from prober.results import Judgement, Outcome
from prober.scoring.cells import NO_ANSWER, NUMBER, canonical, fingerprint
from prober.scoring.similarity import NEAR_MATCH, similarity
from prober.scoring.urns import log_e_value

_EXAMPLES_OF_EACH = 2
_SLACK = 8


class Reading(NamedTuple):
    question: Question
    outcome: Outcome
    text: str = ""
    answer: int = NO_ANSWER

    @property
    def hit(self) -> bool:
        return self.question.is_hit(self.answer)


def read_features(key: FeatureKey, responses: Sequence[Response]) -> list[Reading]:
    held = {key.modal}.union(*((question.truth, *question.urn) for question in key.questions))
    responses = refuse_stock_reply(responses, lambda text: fingerprint(canonical(text)) in held)
    return [_read(key, question, response) for question, response in zip(key.questions, responses, strict=True)]


def judge_feature(key: FeatureKey, responses: Sequence[Response], alpha: float) -> Judgement:
    readings = read_features(key, responses)
    answered = [reading for reading in readings if reading.outcome == "answered"]
    hits = [reading.hit for reading in answered]
    return conclude(
        gate=key.gate,
        alpha=alpha,
        log_e_value=log_e_value(hits, [reading.question.share(reading.answer) for reading in answered]),
        responses=responses,
        outcomes=[reading.outcome for reading in readings],
        hits=sum(hits),
        modal_hits=sum(reading.question.is_hit(key.modal) for reading in answered),
        unit=f"values of {key.target}",
        details={"scope": "table", "target": key.target, **(_closeness(answered) if answered else {})},
        guessing_from="the other cells",
    )


def _read(key: FeatureKey, question: Question, response: Response) -> Reading:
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
    if is_stuck(response) or (outcome != "answered" and not question.share(answer)):
        return Reading(question, outcome)
    if response.finish == "length" and "\n" not in response.text.lstrip() and response.text.rstrip().endswith(value):
        # A base model that is already past the right value's length has missed. A chat model may be mid-preface.
        missed = not key.chat and len(value) > len(question.text) + _SLACK
        return Reading(question, "answered", value) if missed else Reading(question, "truncated")
    is_talk = key.chat and key.numeric and (" " in value or not value.isascii()) and not any(map(str.isdigit, value))
    return Reading(question, "refused") if is_talk or not value else Reading(question, "answered", value, answer)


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
