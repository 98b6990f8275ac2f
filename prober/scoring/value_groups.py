"""Groups of rows whose values lie too close together for the rest of the row to tell them apart.

A target's urn is itself and the rows of its group that are asked for later, or never.
"""

import numpy as np

from prober.scoring.columns import Floats, Integers

GROUP_ROWS = 20


def group_numbers(places: Floats, widest: float) -> Integers:
    """Each row's group: up to 20 rows next in value, at most `widest` apart. Ties keep their order."""
    order = np.argsort(places, kind="stable")
    reach = np.searchsorted(places[order], places[order] + widest, side="right").tolist()
    groups, start = np.empty(len(places), np.int64), 0
    while start < len(places):
        stop = min(start + GROUP_ROWS, reach[start])
        groups[order[start:stop]] = start
        start = stop
    return groups


def line_up(groups: Integers, asked: int) -> tuple[Integers, Integers, Integers]:
    """For rows listed in the order of asking: their order by group, and where the first `asked` urns start and end."""
    order = np.argsort(groups, kind="stable")
    return order, np.argsort(order)[:asked], np.searchsorted(groups[order], groups[:asked], side="right")
