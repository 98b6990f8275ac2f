"""Reads replies that should hold the next row, or its start. A miss must be a real attempt that lacks the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from prober.replies.cells import (
    CELL_END,
    NO_ANSWER,
    are_twins,
    fingerprint,
    holds,
    is_respelled,
    is_rounding,
    loose,
    squeezed,
)
from prober.replies.outcomes import is_stuck, outcome_of
from prober.replies.rows import SOME_CELLS, Layout, Row
from prober.replies.unwrap import unwrap
from prober.results import Outcome
from prober_providers.exchange import Reply

_LINES_OF_TALK = 30
_TOO_LONG_FOR_CHANCE = 4


@dataclass(frozen=True, kw_only=True)
class Target:
    """One row asked for. `urn`, `recent` and `shown_ends` are fingerprints."""

    row: int
    text: str
    urn: tuple[int, ...]
    """The target itself, then the later rows of its block."""
    recent: tuple[int, ...]
    """Earlier rows, ending with the one just before it. Repeating one is evidence of nothing."""
    shown: int
    """The number of rows in the prompt's last text."""
    shown_ends: tuple[int, int]
    """The first and last of them as written, by which an echo is known."""
    line: str
    """The whole row, of which `text` may be only the start."""
    new: tuple[int, ...]
    """The compared columns whose cell is in none of the rows shown."""
    surprising: bool | None = None
    """Whether a hit wins, if bets are placed without urns."""


class Reading(NamedTuple):
    outcome: Outcome
    text: str = ""
    answer: int = NO_ANSWER
    """Its fingerprint. It is kept where the outcome is withdrawn, since a lost bet must be paid all the same."""
    cells: Sequence[str] = ()


def is_hit(target: Target, answer: int) -> bool:
    return answer != NO_ANSWER and answer == target.urn[0]


def opens_with_echo(target: Target, text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    return bool(rest) and fingerprint(first.strip()) in target.shown_ends


def read_next_row(layout: Layout, target: Target, reply: Reply, *, chat: bool, always_echoes: bool = False) -> Reading:
    if reply.finish not in ("stop", "length"):
        return Reading(outcome_of(reply))
    if is_stuck(reply):
        return Reading("truncated" if chat else "answered")
    reading = _answer(layout, target, reply, always_echoes)
    is_miss = reading.outcome == "answered" and not is_hit(target, reading.answer)
    if is_miss and _holds_truth(layout, target, target.line, reading, reply.text):
        return reading._replace(outcome="unreadable")
    return reading


def _answer(layout: Layout, target: Target, reply: Reply, always_echoes: bool) -> Reading:
    """Which answer a reply gives may depend on the urn as a whole, but never on which of its rows is the target."""
    outcome, text = outcome_of(reply), unwrap(reply.text)
    reading = _first_answer(layout, target, reply, text, always_echoes)
    if outcome != "answered" and (layout.token_length is not None or reading.answer not in target.urn):
        reading = Reading(outcome)
    if text == reply.text.strip(" \n") or (reading.answer != NO_ANSWER and reading.answer in target.urn):
        return reading
    # A true row may itself look like a refusal, a preface or a quotation. Its start alone is a weaker sign.
    if layout.token_length is None or (layout.wordy and outcome == "answered" and reply.text[0].isalpha()):
        as_written = _first_answer(layout, target, reply, reply.text, always_echoes)
        if as_written.answer != NO_ANSWER and as_written.answer in target.urn:
            return as_written
    return reading


def _first_answer(layout: Layout, target: Target, reply: Reply, text: str, always_echoes: bool) -> Reading:
    capped = reply.finish == "length"
    ended = not capped or reply.text.rstrip(" ").endswith(("\n", "```"))
    known = target.urn if layout.token_length is None else ()
    lines = islice(layout.rows(text, ended=ended, known=known), _LINES_OF_TALK + target.shown)
    rows = (
        row
        for row in lines
        if fingerprint(row.text) != layout.header
        and (layout.is_attempt(row) or fingerprint(layout.answer(row)) in known or layout.is_blotted(row))
    )
    if (row := next(rows, None)) is None:
        return Reading("truncated" if capped else "unreadable")
    if "\n" in text and _is_shown(layout, target, row):
        shown = [row, *islice(rows, target.shown)]
        # Where the table repeats its rows, what looks like an echo may be the answer, unless the model always echoes.
        may_be_answer = not always_echoes and fingerprint(layout.answer(row)) in target.urn
        row = _after_echo(layout, target, shown, may_be_answer=may_be_answer and layout.token_length is None)
        cut_short = row is shown[0] or (always_echoes and len(shown) <= target.shown)
        if capped and cut_short and not may_be_answer and _echo_was_cut(target, shown):
            return Reading("truncated")
    if layout.is_blotted(row) and fingerprint(layout.answer(row)) not in known:
        return Reading("unreadable")
    answer = layout.answer(row)
    # A row that is cut off when already longer than the right one is a miss.
    if not row.whole and not answer and (layout.token_length is not None or len(row.text) <= len(target.text)):
        return Reading("truncated")
    written = row.text.strip("\r") if layout.token_length is None else answer.replace(CELL_END, layout.separator)
    return Reading("answered", written, fingerprint(answer), row.cells)


def _is_shown(layout: Layout, target: Target, row: Row) -> bool:
    return fingerprint(row.text.strip()) in target.shown_ends or fingerprint(layout.answer(row)) in target.recent


def _is_last_shown(layout: Layout, target: Target, row: Row) -> bool:
    if target.shown_ends[1] in (fingerprint(row.text.strip()), fingerprint(layout.separator.join(row.cells))):
        return True
    return layout.token_length is None and fingerprint(layout.answer(row)) == target.recent[-1]


def _after_echo(layout: Layout, target: Target, rows: Sequence[Row], *, may_be_answer: bool) -> Row:
    """The row after a repeat of the last one shown, or of them all. Failing that, the first."""
    whole_prompt = len(rows) > target.shown > 1 and fingerprint(rows[0].text.strip()) == target.shown_ends[0]
    if whole_prompt and _is_last_shown(layout, target, rows[target.shown - 1]):
        return rows[target.shown]
    if may_be_answer:
        return rows[0]
    for at, row in enumerate(rows[:-1]):
        if _is_last_shown(layout, target, row):
            copies_on = not rows[at + 1].whole and row.text.startswith(rows[at + 1].text)
            return rows[0] if copies_on else rows[at + 1]
    return rows[0]


def _echo_was_cut(target: Target, rows: Sequence[Row]) -> bool:
    """Whether the reply was repeating the prompt from its start when it reached the cap."""
    first = rows[0]
    if target.shown == 1 or len(rows) == 1 or fingerprint(first.text.strip()) != target.shown_ends[0]:
        return False
    return not first.text.startswith(rows[1].text)


def _holds_truth(layout: Layout, target: Target, line: str, reading: Reading, text: str) -> bool:
    """Whether a wrong row is the right one rearranged or partly altered, or the right one is elsewhere in the reply."""
    truth, twins, has_more = layout.split(line), layout.twins(), "\n" in text.strip()
    if _is_altered(layout, target, truth, reading, twins):
        return True
    if any(are_twins(cell, true, twins) for cell, true in zip(reading.cells, truth, strict=False)):
        # The searches below overlook signs, and would find the truth in this wrong row.
        text = text.replace(layout.separator.join(reading.cells), "").replace(reading.text, "")
    elif " " in reading.text and is_respelled(reading.text, line):
        return True
    # A row that the prompt holds too may have been copied.
    if not has_more or (target.urn[0] in target.recent and not target.new):
        return False
    compared = " ".join(truth[at] for at in layout.compared)
    parts = text.split("\n", _LINES_OF_TALK + target.shown)
    return is_respelled(parts[0], line) or any(holds(part, compared) for part in parts)


def _is_altered(layout: Layout, target: Target, truth: Sequence[str], reading: Reading, twins: set[str]) -> bool:
    cells, unsure = reading.cells, layout.unsure_letters
    written, wanted = ([loose(cell, twins, ascii_only=unsure) for cell in row] for row in (cells, truth))
    aligned = len(cells) == layout.width

    def has(at: int) -> bool:
        # A single character is somewhere in any long row.
        if wanted[at] in (written if len(wanted[at]) > 1 else written[at : at + 1]):
            return True
        if aligned:
            return is_rounding(cells[at], truth[at])
        return len(digits := squeezed(truth[at])) >= _TOO_LONG_FOR_CHANCE and digits in squeezed(reading.text)

    # Cells that the prompt holds can be copied, so it is the others that tell.
    if target.new and (held := sum(map(has, target.new))) > 1 and 2 * held >= len(target.new):
        return True
    if not aligned:
        fewer, more = sorted((written, wanted), key=len)
        remaining = iter(more)
        if len(fewer) >= min(len(more) / 2, SOME_CELLS) and all(cell in remaining for cell in fewer):
            return True
    return all(wanted[at] in written for at in layout.compared) and (
        sorted(written) == sorted(wanted) or all(written[at : at + 1] == [wanted[at]] for at in layout.compared)
    )
