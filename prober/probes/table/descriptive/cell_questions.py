"""Asks for the one cell that ends a line of named cells, and reads it out of the reply."""

from collections.abc import Container, Iterable, Sequence

from prober.probes.base import Response
from prober.probes.outcomes import outcome_of
from prober.probes.prompts import token_bound
from prober.probes.table.named_cells import read_value, render
from prober.probes.table.rows.next_row_plan import PREFACE_TOKENS
from prober.results import Outcome
from prober.scoring.cells import canonical, fingerprint

_LONGEST_VALUE = 300
_SPACES_IN_TALK = 3


def question(names: Sequence[str], cells: Sequence[str]) -> str:
    """The line up to the `=` of its last name, whose cell is left out."""
    return render(names, [*cells[: len(names) - 1], ""]).removesuffix(" ")


def value_cap(cells: Iterable[str]) -> int:
    """An output cap that is the same for every row of a column."""
    return min(max(map(token_bound, cells)), _LONGEST_VALUE) + PREFACE_TOKENS


def read_cell(response: Response, names: Sequence[str], known: Container[int]) -> tuple[Outcome, str]:
    """The outcome, and the canonical value of the last name. One whose fingerprint is `known` is never talk."""
    outcome = outcome_of(response)
    if isinstance(response, str) or outcome != "answered":
        return outcome, ""
    value = read_value(response.text, names[-1], names)
    if response.finish == "length" and (not value or response.text.rstrip(" ").endswith(value)):
        return "truncated", ""
    if value and fingerprint(canonical(value)) in known:
        return outcome, canonical(value)
    if not value or (value.endswith((".", "?", "!", ":")) and value.count(" ") >= _SPACES_IN_TALK):
        return "refused", ""
    return outcome, canonical(value.removesuffix("."))
