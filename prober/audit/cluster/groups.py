"""Dividing subjects into groups, and reading what the groups' tasks hand back."""

import math
from collections.abc import Sequence

from prober.audit.cluster.jobs import Outcome
from prober.engine.sender import OUT_OF_BUDGET
from prober.results import Notice

Group = tuple[int, ...]
"""Subjects, by their place."""
_GROUPS_PER_SEAT = 2
_MOST_IN_A_GROUP = 32


def divide(keys: Sequence[str], seats: int, *, at_once: bool = False) -> list[Group]:
    """Subjects with one key stay together, so copies are paid for once. `at_once` leaves no group waiting."""
    alike: dict[str, list[int]] = {}
    for place, key in enumerate(keys):
        alike.setdefault(key, []).append(place)
    rounds = 1 if at_once else max(_GROUPS_PER_SEAT, math.ceil(len(alike) / seats / _MOST_IN_A_GROUP))
    sets, count = list(alike.values()), min(len(alike), seats * rounds)
    return [tuple(place for places in sets[first::count] for place in places) for first in range(count)]


def ran_short(outcome: Outcome) -> bool:
    return any(notice.message == OUT_OF_BUDGET for notice in outcome.notices)


def still_needed(outcome: Outcome) -> int:
    not_run = sum(service.not_run for service in outcome.judged.services)
    return outcome.need.expected * min(not_run, outcome.need.requests) // max(1, outcome.need.requests)


def distinct(notices: Sequence[Notice]) -> list[Notice]:
    """Groups repeat each other. A model gets one reason for stopping, and one remark on its bills."""
    first: dict[object, Notice] = {}
    for notice in notices:
        first.setdefault((notice.model, notice.incomplete) if notice.model else notice.message, notice)
    return list(first.values())
