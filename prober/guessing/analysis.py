"""What the table probes need to know of a table, worked out once and kept in its memo."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers, block_ends
from prober.evidence.scores import Plan
from prober.guessing.columns import Column, encode, quantified
from prober.guessing.guessers import (
    NO_GUESS,
    STEP,
    SUCCESSOR,
    lucky_guessers,
    or_previous,
    pattern_guesses,
    step_guesses,
    successor_guesses,
)
from prober.guessing.masks import find_masks
from prober.guessing.surprises import surprising_rows
from prober.replies.cells import NO_ANSWER, Kind, fingerprint
from prober.replies.rows import Layout
from prober.subjects.table import Table

_TOP_ROWS = 50
_ROWS_SAMPLED = 600


@dataclass(frozen=True, kw_only=True)
class Analysis:
    layout: Layout
    masked: dict[str, str]
    """Why each masked column is masked."""
    obstacle: str | None
    """Why no probe of whole rows can give evidence."""
    columns: list[Column]
    """The compared columns."""
    carried: list[Integers | None]
    """Guesses for each of `columns` that is carried from earlier rows, but is not masked for it."""
    cues: dict[str, Integers]
    """The codes of the masked columns, which a guesser sees although they count in no hit."""
    answers: list[str]
    """The compared part of each row."""
    truth: Integers
    """The fingerprints of `answers`."""
    block_ends: Integers
    surprises: NDArray[np.bool_] | None
    """The rows on which a hit wins, if bets are placed without urns. See `surprises.py`."""

    def modal(self) -> int:
        """The fingerprint of the commonest answer."""
        values, counts = np.unique(self.truth[self.truth != NO_ANSWER], return_counts=True)
        return int(values[counts.argmax()]) if len(values) else NO_ANSWER

    def blind_guesses(self, targets: Integers) -> dict[str, Integers]:
        """Each blind guesser's answers for these rows, as fingerprints."""
        guesses = {name: guessed[targets] for name, guessed in pattern_guesses(self.truth)}
        guesses[STEP] = self._by_cell(map(step_guesses, self.columns), targets)
        successors = (successor_guesses(column.codes) for column in self.columns)
        guesses[f"{SUCCESSOR} in each column"] = self._by_cell(successors, targets)
        if any(carried is not None for carried in self.carried):
            nothing = np.full(len(self.truth), NO_GUESS)
            carries = (nothing if carried is None else carried for carried in self.carried)
            guesses["carrying values from earlier rows"] = self._by_cell(carries, targets)
        for name, cues in self.cues.items():
            guesses[f"{SUCCESSOR} by the column {name!r}"] = successor_guesses(self.truth, cues)[targets]
        return guesses

    def guessable(self, targets: Integers) -> tuple[NDArray[np.bool_], float]:
        """Which targets a bound leaves out, as blind guessers get them; and the share of all rows that are such."""
        sample = np.linspace(0, len(self.truth) - 1, min(len(self.truth), _ROWS_SAMPLED)).astype(np.int64)
        rows = np.concatenate([targets, sample])
        right = np.array([np.full(len(rows), self.modal()), *self.blind_guesses(rows).values()]) == self.truth[rows]
        lucky = right[lucky_guessers(right[:, len(targets) :], len(targets))].any(axis=0)
        return lucky[: len(targets)], float(lucky[len(targets) :].mean())

    def _by_cell(self, guesses: Iterable[Integers], targets: Integers) -> Integers:
        cells = [
            column.cells(or_previous(guessed, column.codes)[targets])
            for column, guessed in zip(self.columns, guesses, strict=True)
        ]
        return fingerprints(map(self.layout.join, zip(*cells, strict=True)))


def fingerprints(answers: Iterable[str]) -> Integers:
    return np.fromiter(map(fingerprint, answers), np.int64)


def testable_plan(plan: Callable[[Analysis], Plan], table: Table, mask: Sequence[str]) -> Plan:
    """The plan that bets on urns, unless it is not testable and the one that bets on surprises is."""
    if not (usual := plan(analyse(table, mask))).untestable:
        return usual
    return usual if (other := plan(analyse(table, mask, urns=False))).untestable else other


def analyse(table: Table, mask: Sequence[str] = (), *, urns: bool = True) -> Analysis:
    """`mask` names columns to mask besides those that order gives away. It may name other tables' columns."""
    memo_key = (Analysis, frozenset(mask).intersection(table.columns), urns)
    if memo_key not in table.memo:
        table.memo[memo_key] = _analyse(table, memo_key[1], urns=urns)
    analysis: Analysis = table.memo[memo_key]
    return analysis


def _analyse(table: Table, mask: frozenset[str], *, urns: bool) -> Analysis:
    ends = block_ends(len(table.rows), table.breaks)
    cells = list(zip(*table.rows, strict=True)) or [() for _ in table.columns]
    columns = [quantified(encode(column)) for column in cells]
    masked, carried = find_masks(dict(zip(table.columns, columns, strict=True)), mask, ends, urns=urns)
    unmasked = tuple(at for at, name in enumerate(table.columns) if name not in masked)
    layout = Layout(
        separator=table.separator,
        width=len(columns),
        compared=unmasked or tuple(range(len(columns))),  # Raw counts are still wanted when all are masked.
        wordy=any(" " in cell.strip() for row in table.rows[:_TOP_ROWS] for cell in row),
        header=fingerprint(table.header_line or ""),
        names=table.columns,
        form=table.form,
        kinds=tuple(map(Kind.of, zip(*table.rows, strict=True))),
        unsure_letters=table.guessed_encoding is not None,
    )
    compared = [columns[at] for at in layout.compared]
    answers = list(map(layout.join, zip(*(column.cells(column.codes) for column in compared), strict=True)))
    carries = [carried.get(table.columns[at]) for at in layout.compared]
    return Analysis(
        layout=layout,
        masked=masked,
        obstacle=None if unmasked else "Every column is masked, so nothing is left that would show memory.",
        columns=compared,
        carried=carries,
        cues={name: columns[at].codes for at, name in enumerate(table.columns) if name in masked},
        answers=answers,
        truth=fingerprints(answers),
        block_ends=ends,
        surprises=None if urns else surprising_rows(zip(compared, carries, strict=True), len(answers)),
    )
