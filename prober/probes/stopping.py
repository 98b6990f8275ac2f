"""Stopping once a verdict is decided.

A probe is judged at a few looks, each on the first so many queries of its fixed random order. Each look gives an
e-value of its own, and the probe's is their mean, with weights fixed in advance and 0 for a look not taken. That is at
most the mean over all looks, so it is valid whatever decides when to stop, and in whatever order replies come.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from prober.probes.base import Look, Marks, PlanContext, Probe, Response
from prober.probes.options import ProbeOptions
from prober.probes.outcomes import LOOSEST_BOUND
from prober.results import Judgement
from prober.scoring.intervals import clopper_pearson

EARLY_LOOKS = (10, 24, 40)
CLEAN_STAGE = len(EARLY_LOOKS)
"""The look at which a model with no hit reaches the bound. One more, on the whole plan, follows."""
_WEIGHTS = (0.1, 0.1, 0.1, 0.2, 0.5)
_TAILS = (0.0015, 0.0015, 0.002, 0.04, 0.005)
"""Each look's share of the 5% chance that the bound is wrong."""
_ROUGH_QUERIES = 20
"""With fewer, a single hit takes the bound past the loosest."""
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


def most_queries(options: ProbeOptions, bound: float | None) -> int:
    return max(options.queries, 0 if bound is None else int(queries_for_bound(bound)) * 3 // 2)


def loosest_bound(context: PlanContext) -> float:
    """The widest bound that is still a clean verdict. A user may ask for a wider one, or for too few queries."""
    if context.recall_bound is not None:
        return max(LOOSEST_BOUND, context.recall_bound)
    queries = context.options.queries
    return LOOSEST_BOUND if queries >= _ROUGH_QUERIES else clopper_pearson(1, queries)[1]


def plan_looks(
    count: int, context: PlanContext, unasked: float = 0.0, guessable: Sequence[bool] = ()
) -> tuple[int, ...]:
    """How many of a plan's `count` queries each look takes in. With no bound, there is no stopping.

    The queries that are `guessable` do nothing for the bound.
    """
    if (bound := context.recall_bound) is None or not count:
        return ()
    counted = np.cumsum(np.logical_not(guessable or [False] * count))
    clean = min(count, int(np.searchsorted(counted, queries_for_bound(bound, unasked))) + 1)
    return (*(min(size, clean) for size in EARLY_LOOKS), clean, count)


@dataclass(frozen=True, kw_only=True)
class Rule:
    alpha: float
    recall_bound: float
    sweep_size: int
    """The verdicts of the run. Evidence must be strong enough to hold across them all, even if it is the only one."""


class Case(NamedTuple):
    probe: Probe[Any, Any]
    key: Any
    responses: Sequence[Response]
    looks: Sequence[int]
    """Requests past the last are follow-ups, which are asked only to confirm evidence."""
    follows: str | None = None
    """The probe whose replies it shares."""


@dataclass
class Course:
    """How far one probe has come."""

    case: Case
    judgement: Judgement = field(init=False)
    size: int = 0
    look: Look | None = None
    confirming: bool = False
    stopped: Why | None = None

    @property
    def used(self) -> list[int]:
        """The places of the requests that it is judged on."""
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
        return range(self.case.looks[-1], len(self.case.responses))

    def advance(self, stage: int, alpha: float) -> None:
        looks = self.case.looks
        if looks[stage] == self.size:
            return
        # In a short table, several looks fall together.
        same = [at for at, size in enumerate(looks) if size == looks[stage]]
        so_far = self.judgement.log_e_value if self.look else None
        self.size = looks[stage]
        self.look = Look(
            weight=sum(_WEIGHTS[at] for at in same),
            tail=sum(_TAILS[at] for at in same),
            log_earlier=-math.inf if so_far is None else so_far,
        )
        self.judge(alpha)

    def judge(self, alpha: float) -> None:
        self.judgement = self.case.probe.judge(*self._so_far(), alpha)

    def marks(self) -> Marks:
        places = [*range(self.size), *self._follow_ups]
        return ((places[at], mark) for at, mark in self.case.probe.marks(*self._so_far()))

    def _so_far(self) -> tuple[Any, list[Response]]:
        probe, key, responses = self.case[:3]
        assert probe.at_look and self.look
        follow_ups: list[Response] = [responses[at] if self.confirming else "not-run" for at in self._follow_ups]
        return probe.at_look(key, self.size, self.look), [*responses[: self.size], *follow_ups]

    def conclusion(self) -> Judgement:
        judgement, most = self.judgement, self.case.looks[-1]
        if self.stopped is None:
            return judgement
        details = {**judgement.details, "stopped": {"after": self.size, "of": most, "why": self.stopped}}
        if self.stopped == "other-probe" and judgement.verdict != "evidence":
            reason = f"It stopped after {self.size} of {most} queries, since another probe had found evidence."
            return replace(judgement, verdict="inconclusive", reason=reason, details=details)
        return replace(judgement, details=details)


def replay(cases: Mapping[str, Case], rule: Rule, *, others: int = 0) -> dict[str, Course]:
    """Take the looks in turn, until all the probes have stopped or a look lacks replies.

    It depends on the stored replies alone, and so not on timing, a kill, or what else was asked. `others`
    counts the subject's tests that do not stop, with which these share alpha.
    """
    decisive = math.log((len(cases) + others) * rule.sweep_size / rule.alpha) if cases else 0.0
    courses = {name: Course(case) for name, case in cases.items()}
    for stage in range(len(_WEIGHTS)):
        going = [course for course in courses.values() if not course.stopped]
        for course in going:
            course.advance(stage, rule.alpha)
        if any(course.waits for course in going) or _stop_for_evidence(courses, decisive):
            break
        for course in [course for course in going if course.unconfirmed]:
            course.confirming = True
            course.judge(rule.alpha)
        if any(course.waits for course in going) or _stop_for_evidence(courses, decisive):
            break
        for course in going:
            course.stopped = _own_stop(course, courses, rule, decisive)
    return courses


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
