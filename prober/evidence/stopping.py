"""Stopping once a verdict is decided.

A probe is judged at a few looks, each on the first so many queries of its fixed random order. Each look gives an
e-value of its own, and the probe's is their mean, with weights fixed in advance and 0 for a look not taken. That is at
most the mean over all looks, so it is valid whatever decides when to stop, and in whatever order replies come.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from prober.evidence.verdicts import Look, Traits
from prober.replies.outcomes import Response
from prober.results import Judgement

EARLY_LOOKS = (10, 24, 40)
CLEAN_STAGE = len(EARLY_LOOKS)
"""The look at which a model with no hit reaches the bound. One more, on the whole plan, follows."""
_WEIGHTS = (0.1, 0.1, 0.1, 0.2, 0.5)
_TAILS = (0.0015, 0.0015, 0.002, 0.04, 0.005)
"""Each look's share of the 5% chance that the bound is wrong."""
Why = Literal["evidence", "bound", "futility", "other-probe", "end-of-plan"]


def queries_for_bound(bound: float, unasked: float = 0.0) -> float:
    """The misses in a row that bound recall so, if a share of the table cannot be asked about."""
    if bound <= unasked:
        return math.inf
    return math.ceil(math.log(_TAILS[CLEAN_STAGE]) / math.log1p(-(bound - unasked) / (1 - unasked)))


def bound_after(misses: int, clean: int) -> float:
    """The bound after so many misses and no hit, in a plan whose clean look comes at `clean`."""
    stage = next((stage for stage, size in enumerate((*EARLY_LOOKS, clean)) if misses <= size), CLEAN_STAGE)
    return float(1 - _TAILS[stage] ** (1 / misses))


def plan_looks(guessable: Sequence[bool], bound: float | None, unasked: float = 0.0) -> tuple[int, ...]:
    """How many of the tests each look takes in. Those that are `guessable` do nothing for the bound."""
    if bound is None or not guessable:
        return ()
    counted = np.cumsum(np.logical_not(guessable))
    clean = min(len(guessable), int(np.searchsorted(counted, queries_for_bound(bound, unasked))) + 1)
    return (*(min(size, clean) for size in EARLY_LOOKS), clean, len(guessable))


@dataclass(frozen=True, kw_only=True)
class Rule:
    alpha: float
    recall_bound: float = 0.05
    sweep_size: int = 1
    """The verdicts of the run. Evidence must be strong enough to hold across them all, even if it is the only one."""


class Judgeable(Protocol):
    """One probe's trials, and a model's responses to them."""

    responses: Sequence[Response]
    looks: Sequence[int]
    """Trials past the last are follow-ups, which are asked only to confirm evidence."""
    follows: str | None
    """The probe whose replies it shares."""

    @property
    def probe(self) -> Traits: ...

    def judge(self, alpha: float, places: Sequence[int], staked: int, look: Look) -> Judgement: ...


@dataclass
class Course:
    """How far one probe has come."""

    case: Judgeable
    alpha: float
    size: int = 0
    look: Look = field(default_factory=Look)
    confirming: bool = False
    stopped: Why | None = None

    @cached_property
    def judgement(self) -> Judgement:
        return self.case.judge(self.alpha, self.used, self.size, self.look)

    @property
    def used(self) -> list[int]:
        """The places of the trials that it is judged on."""
        return [*range(self.size), *(self._follow_ups if self.confirming else ())]

    @property
    def possible(self) -> Sequence[int]:
        """Those that it may come to be judged on."""
        return self.used if self.stopped else range(len(self.case.responses))

    @property
    def waits(self) -> bool:
        return any(self.case.responses[at] == "not-run" for at in self.used)

    @property
    def unconfirmed(self) -> bool:
        return self.judgement.verdict == "evidence" and bool(self._follow_ups) and not self.confirming

    @property
    def _follow_ups(self) -> range:
        return range(self.size if self.case.probe.surveys else self.case.looks[-1], len(self.case.responses))

    def advance(self, stage: int) -> None:
        looks = self.case.looks
        if looks[stage] != self.size:
            # In a short table, several looks fall together.
            same = [at for at, size in enumerate(looks) if size == looks[stage]]
            so_far = self.judgement.log_e_value if self.size else None
            self.size = looks[stage]
            self.look = Look(
                weight=sum(_WEIGHTS[at] for at in same),
                tail=sum(_TAILS[at] for at in same),
                log_earlier=-math.inf if so_far is None else so_far,
            )
            vars(self).pop("judgement", None)

    def confirm(self) -> None:
        self.confirming = True
        del self.judgement

    def conclusion(self) -> Judgement:
        if not self.case.looks or self.stopped is None:
            return self.judgement
        judgement, most = self.judgement, self.case.looks[-1]
        details = {**judgement.details, "stopped": {"after": self.size, "of": most, "why": self.stopped}}
        if self.stopped == "other-probe" and judgement.verdict != "evidence":
            reason = f"It stopped after {self.size} of {most} queries, since another probe had found evidence."
            return replace(judgement, verdict="inconclusive", reason=reason, details=details)
        return replace(judgement, details=details)


def replay(cases: Mapping[str, Judgeable], rule: Rule) -> dict[str, Course]:
    """Take the looks in turn, until all the probes that can have stopped, or a look lacks replies.

    It depends on the stored replies alone, and so not on timing, a kill, or what else was asked.
    """
    everyone = {
        name: Course(case, rule.alpha, 0 if case.looks else len(case.responses)) for name, case in cases.items()
    }
    courses = {name: course for name, course in everyone.items() if course.case.looks}
    tests = sum(bool(case.probe.test.basis and case.responses) for case in cases.values())
    decisive = math.log(max(tests, 1) * rule.sweep_size / rule.alpha)
    for stage in range(len(_WEIGHTS)):
        going = [course for course in courses.values() if not course.stopped]
        for course in going:
            course.advance(stage)
        if any(course.waits for course in going) or _stop_for_evidence(courses, decisive):
            break
        for course in [course for course in going if course.unconfirmed]:
            course.confirm()
        if any(course.waits for course in going) or _stop_for_evidence(courses, decisive):
            break
        for course in going:
            course.stopped = _own_stop(course, courses, rule, decisive)
    return everyone


def _stop_for_evidence(courses: Mapping[str, Course], decisive: float) -> bool:
    """Only what stands by itself counts: not the top of the file, a row's start beside whole rows, or a value that
    has yet to be confirmed."""
    deciding = [
        course
        for course in courses.values()
        if course.judgement.verdict == "evidence" and course.case.probe.scope == "table"
        if course.case.probe.recital and not (course.case.follows or course.unconfirmed)
    ]
    logs = [course.judgement.log_e_value or 0.0 for course in deciding]
    if not logs or np.logaddexp.reduce(logs) < decisive:
        return False
    for course in courses.values():
        course.stopped = course.stopped or ("evidence" if course.judgement.verdict == "evidence" else "other-probe")
    return True


def _own_stop(course: Course, courses: Mapping[str, Course], rule: Rule, decisive: float) -> Why | None:
    judgement = course.judgement
    # With no e-value, its follow-ups have shown that its answers are worked out.
    if course.size == course.case.looks[-1] or judgement.log_e_value is None:
        return "end-of-plan"
    if course.case.follows:
        # It costs nothing while the other goes on, and is not worth the price alone unless it has found something.
        return None if judgement.verdict == "evidence" else courses[course.case.follows].stopped
    if judgement.verdict == "evidence" and not course.case.probe.recital and judgement.log_e_value >= decisive:
        return "evidence"
    if judgement.verdict != "no-evidence":
        return None
    if (judgement.recall_upper_bound or 1) <= rule.recall_bound:
        return "bound"
    # Hits that are no better than chance keep the bound wide, however many more queries are asked.
    by_chance = judgement.hits and judgement.log_e_value <= math.log(sum(_WEIGHTS[:-1]))
    return "futility" if by_chance and course.size == course.case.looks[CLEAN_STAGE] else None
