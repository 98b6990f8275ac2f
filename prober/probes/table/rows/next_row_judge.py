"""Judges the rows, or row starts, that a model gave."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from prober.probes.base import Mark, Marks, Response
from prober.probes.outcomes import errors_among
from prober.probes.table.rows.next_row_plan import EXAMPLES, NextRowKey, Target
from prober.probes.table.rows.next_row_reading import Reading, is_hit, read_next_rows, true_line
from prober.probes.table.rows.other_recall import Miss, known_column, rows_from_elsewhere, shifted_rows
from prober.probes.verdict import conclude, example, in_columns
from prober.results import Judgement
from prober.scoring.cells import CELL_END, NO_ANSWER, fingerprint
from prober.scoring.intervals import binomial_tail
from prober.scoring.similarity import NEAR_MATCH, similarity
from prober.scoring.surprises import flat_share
from prober.scoring.urns import log_e_value

_EXAMPLES_OF_EACH = 2
_FORECASTERS_LUCK, _RARE = 0.02, 0.01
Answers = Sequence[tuple[Target, Reading]]


def next_row_errors(key: NextRowKey, responses: Sequence[Response]) -> list[int]:
    return errors_among(responses, lambda: [reading.outcome for reading in read_next_rows(key, responses)])


def judge_next_row(key: NextRowKey, responses: Sequence[Response], alpha: float) -> Judgement:
    pairs = list(zip(key.targets, read_next_rows(key, responses), strict=True))
    answered = [pair for pair in pairs if pair[1].outcome == "answered"]
    hits = [is_hit(target, reading.answer) for target, reading in answered]
    bets = [(is_hit(target, reading.answer), _share(target, reading.answer)) for target, reading in pairs]
    details: dict[str, Any] = {"scope": "table", "masked": key.masked}
    if key.layout.token_length is not None:
        details["token_length"] = key.layout.token_length
    doubt = None
    if answered:
        details |= _closeness(key, answered, hits)
        details["rows_from_elsewhere"], doubt = _other_recall(key, answered)
        doubt = doubt or _beyond_luck(answered)
    return conclude(
        gate=key.gate,
        alpha=alpha,
        log_e_value=log_e_value([hit for hit, _ in bets], [share for _, share in bets]),
        responses=responses,
        outcomes=[reading.outcome for _, reading in pairs],
        hits=sum(hits),
        modal_hits=sum(is_hit(target, key.modal) for target, _ in answered),
        unit="rows" if key.layout.token_length is None else "row starts",
        details=details,
        doubt=doubt,
        look=key.look,
        unasked=_unasked(key),
        columns=_columns_that_count(key, answered),
        unsure_letters=key.layout.unsure_letters,
        guessable=[(reading.outcome, is_hit(target, reading.answer)) for target, reading in pairs if target.guessable],
        loosest_bound=key.loosest_bound,
    )


def _share(target: Target, answer: int) -> float:
    if answer != NO_ANSWER and target.surprising is not None:
        return flat_share(is_hit(target, answer), target.surprising)
    if answer == NO_ANSWER or answer in target.recent:
        return 0.0
    return target.urn.count(answer) / len(target.urn)


def _beyond_luck(answered: Answers) -> str | None:
    """Bets without urns allow a guesser far more hits than it is likely to get, and would miss a partial memory."""
    wins = sum(is_hit(target, reading.answer) for target, reading in answered if target.surprising)
    if binomial_tail(wins, len(answered), _FORECASTERS_LUCK) >= _RARE:
        return None
    return f"{wins} of those hold a number that no simple forecast comes near. It may know part of the table."


def _unasked(key: NextRowKey) -> float:
    if key.unasked is not None or not key.targets:
        return key.unasked or 0.0
    shown = max(target.shown for target in key.targets)
    rows = max(target.row + len(target.urn) for target in key.targets)
    top = min(EXAMPLES * (shown + 1) + shown, rows)
    return (top - sum(target.row < top for target in key.targets)) / rows


def _columns_that_count(key: NextRowKey, answered: Answers) -> list[str]:
    """The names of the columns that a hit rests on, unless it takes a whole row of several."""
    layout = key.layout
    reached = len(layout.compared)
    if layout.token_length is not None:
        starts = (layout.whole_answer(reading.cells)[: layout.token_length] for _, reading in answered)
        counts = sorted(start.rstrip(CELL_END).count(CELL_END) + 1 for start in starts)
        reached = counts[len(counts) // 2] if counts else 1
    elif reached > 1:
        return []
    return [layout.names[at] if layout.names else f"column {at + 1}" for at in layout.compared[:reached]]


def _other_recall(key: NextRowKey, answered: Answers) -> tuple[int, str | None]:
    """The count of real rows from elsewhere in the file, and why the model cannot be cleared, if so."""
    layout, chances = key.layout, key.chances
    if chances:
        rows = dict(enumerate(chances.rows))
    elif layout.token_length is None:
        rows = {target.row + at: row for target in key.targets for at, row in enumerate(target.urn)}
    else:
        return 0, None
    misses = [
        _miss(key, target, reading, rows)
        for target, reading in answered
        if reading.cells and not is_hit(target, reading.answer)
    ]
    count, unexplained = rows_from_elsewhere(rows, misses, len(answered), chances.later_row if chances else None)
    if unexplained:
        return count, (
            f"{count} of its other answers are real rows from elsewhere in the file, more than guessing explains. "
            "It may know a copy in another order; audit that copy, if you have it."
        )
    if layout.token_length is None and (shifted := shifted_rows(rows, misses)):
        where = f"{abs(shifted[0])} {'below' if shifted[0] > 0 else 'above'} the one asked for"
        return count, f"{shifted[1]} of its wrong answers are the row {where}. It may know a copy in another order."
    if chances and (known := known_column(layout, misses, chances.columns)):
        name = layout.names[known[0]]
        return count, (
            f"{known[1]} of its wrong rows have the right {name!r}, so it may know an altered copy. "
            f"If that column can be worked out, run again with --mask {name!r}."
        )
    return count, None


def _miss(key: NextRowKey, target: Target, reading: Reading, rows: dict[int, int]) -> Miss:
    answer = fingerprint(key.layout.whole_answer(reading.cells))
    shown = range(target.row - target.shown, target.row)
    examples = range(min(shown.start, EXAMPLES * (target.shown + 1)) if key.chat else 0)
    in_prompt = answer in target.recent or answer in map(rows.get, shown) or answer in map(rows.get, examples)
    return Miss(target.row, reading.cells, key.layout.split(true_line(key, target)), answer, in_prompt)


def _closeness(key: NextRowKey, answered: Answers, hits: Sequence[bool]) -> dict[str, Any]:
    similarities = [similarity(reading.text, target.text) for target, reading in answered]
    right = [pair for pair, hit in zip(answered, hits, strict=True) if hit]
    wrong = [pair for pair, hit in zip(answered, hits, strict=True) if not hit]
    return {
        "verbatim": similarities.count(1.0),
        "similarity": fmean(similarities),
        "near_match_rate": sum(value >= NEAR_MATCH for value in similarities) / len(answered),
        "copy_previous_rate": sum(is_hit(target, target.recent[-1]) for target, _ in answered) / len(answered),
        "examples": [
            {"row": target.row + 1, **example(target.text, reading.text, hit=is_hit(target, reading.answer))}
            | in_columns(key.layout.names, key.layout.split(true_line(key, target)), reading.cells)
            for target, reading in (*right[:_EXAMPLES_OF_EACH], *wrong[:_EXAMPLES_OF_EACH])
        ],
    }


def mark_next_rows(key: NextRowKey, responses: Sequence[Response]) -> Marks:
    return enumerate(
        Mark(read.outcome, target.text, read.outcome == "answered" and is_hit(target, read.answer))
        for target, read in zip(key.targets, read_next_rows(key, responses), strict=True)
    )
