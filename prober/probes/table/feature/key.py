"""All that judging feature completion needs: each value asked for, with its urn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter

import numpy as np

from prober.probes.base import Look
from prober.probes.table.feature.checks import Check
from prober.probes.table.feature.target import NO_GROUP, Feature
from prober.probes.table.named_cells import as_read, one_line
from prober.scoring.cells import NO_ANSWER, canonical, fingerprint
from prober.scoring.kinds import Kind
from prober.scoring.predictors import is_numeric, scale
from prober.scoring.testability import Testability
from prober.scoring.urns import log_e_value
from prober.scoring.value_groups import line_up
from prober.subjects.table import Table


@dataclass(frozen=True, kw_only=True)
class Question:
    """One value asked for. `truth`, `urn` and `given` are fingerprints."""

    row: int
    text: str
    truth: int
    urn: tuple[int, ...]
    """The truth and the values of its group not yet asked for or shown. Empty if a hit would show nothing."""
    given: tuple[int, ...]
    """The values of the urn that stand in the prompt. Repeating one is evidence of nothing."""

    def is_hit(self, answer: int) -> bool:
        return answer != NO_ANSWER and answer == self.truth

    def share(self, answer: int) -> float:
        """The chance that the answer is right by luck, or 0 if it is skipped."""
        if answer == NO_ANSWER or answer in self.given or not self.urn:
            return 0.0
        return self.urn.count(answer) / len(self.urn)


@dataclass(frozen=True, kw_only=True)
class FeatureKey:
    target: str
    columns: tuple[str, ...]
    """The names that a reply may use."""
    numeric: bool
    chat: bool
    gate: Testability
    modal: int
    questions: tuple[Question, ...]
    kind: Kind | None = None
    shown: tuple[int, ...] = ()
    """The fingerprints of the examples' values."""
    unsure_letters: bool = False
    """The file's encoding was guessed, so its letters beyond ASCII may be wrong."""
    checked: bool = False
    """Whether the plan has all the `checks` that the table allows. Their requests come after the questions'."""
    checks: tuple[Check, ...] = ()
    loosest_bound: float = 1.0
    look: Look | None = None


def make_key(table: Table, feature: Feature, rows: Sequence[int], examples: Sequence[int], *, chat: bool) -> FeatureKey:
    """The key for asking about `rows` in that order, after showing `examples`."""
    column, filled = feature.column, len(scale(feature.column))
    mark = cache(lambda cell: fingerprint(canonical(as_read(one_line(cell)))))
    urns = _urn_rows(feature, rows, examples)
    in_examples = {mark(table.rows[row][feature.at]) for row in examples}
    questions = []
    for row in rows:
        cells = table.rows[row]
        # Popped, because a row that is asked for again is no new trial.
        urn = tuple(mark(column.values[code]) for code in column.codes[urns.pop(row, [])].tolist())
        in_prompt = in_examples.union(mark(cells[at]) for at in feature.shown)
        truth = mark(cells[feature.at]) if column.codes[row] < filled else NO_ANSWER
        given = tuple(sorted(in_prompt.intersection(urn)))
        questions.append(Question(row=row, text=one_line(cells[feature.at]), truth=truth, urn=urn, given=given))
    recall = log_e_value([True] * len(questions), [question.share(question.truth) for question in questions])
    obstacle = feature.flaw and f"The column {feature.flaw}, so getting it right would not show memory."
    return FeatureKey(
        target=table.columns[feature.at],
        columns=table.columns,
        numeric=is_numeric(column),
        chat=chat,
        gate=Testability(memorizer=recall, obstacle=obstacle),
        modal=mark(column.values[np.bincount(column.codes)[:filled].argmax()]) if filled else NO_ANSWER,
        questions=tuple(questions),
        kind=Kind.of(map(one_line, map(itemgetter(feature.at), table.rows))),
        shown=tuple(sorted(in_examples)),
        unsure_letters=table.guessed_encoding is not None,
    )


def _urn_rows(feature: Feature, rows: Sequence[int], examples: Sequence[int]) -> dict[int, list[int]]:
    waiting = feature.groups != NO_GROUP
    waiting[list(examples)] = False
    asked = [row for row in dict.fromkeys(rows) if waiting[row]]
    waiting[asked] = False
    queue = np.concatenate([np.array(asked, np.int64), np.flatnonzero(waiting)])
    order, starts, ends = line_up(feature.groups[queue], len(asked))
    return {row: queue[order[start:end]].tolist() for row, start, end in zip(asked, starts, ends, strict=True)}
