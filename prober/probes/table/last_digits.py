"""Last digits: does the model know which digit a table's numbers end in?

It needs no row order, and far less memory than a recital does. A model that can score each digit reads the whole table,
in windows. Any other is shown line-ups: a row, among copies of it whose numbers end in other digits.
"""

import math
import re
import string
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np

from prober.evidence.bets import objection, odds_log_e_value, rank_log_e_value
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.evidence.statistics import finite
from prober.evidence.tests import Ranks
from prober.guessing.columns import Floats
from prober.probes.base import Probe
from prober.probes.prompts import Context, no_room, token_bound
from prober.probes.table.decoys import LINE_UP, MARGIN_OF_RANKS, ROWS_SHOWN, Decoys, find_decoys, last_digit
from prober.replies.outcomes import Response, cannot_score, read_pick, read_scores, read_tokens
from prober.subjects.canaries import fold
from prober.subjects.table import Table
from prober_providers.exchange import Reply, Request, Token, turn_texts

_LONGEST_ROW = 600
"""Characters. Of a longer row, only the start is used."""
_SPARE_TOKENS = 48
_NEARLY_ALL = 0.9
_WINDOW_BYTES, _WINDOW_ROWS, _LEAD_ROWS = 960, 10, 2
"""In a longer window, what the model has just read drowns out more of what it remembers."""
_MOST_WINDOWS, _EXAMPLES = 200, 2
_LEANING = 0.02
"""By chance, a digit may be as much likelier as the model's probability for it, to this power."""
_QUESTION = "A data file holds these lines:\n\n{shown}\nExactly one of the following is a real row of that file."


@dataclass(frozen=True, kw_only=True)
class LineUp:
    row: int
    draws: tuple[int, ...]
    """How often each distinct candidate came up among the truth and its decoys, in the order of the request."""
    place: int
    """The truth's."""
    folded: tuple[str, ...] = ()
    """The candidates, for reading a quiz."""


class Cell(NamedTuple):
    at: int
    """The place of its last digit in the window."""
    column: int
    counts: tuple[int, ...]
    """How often each digit could as well have stood there."""


@dataclass(frozen=True, kw_only=True)
class Window:
    first_row: int
    cells: tuple[Cell, ...]
    ends: tuple[int, ...]
    """Of its rows."""


@dataclass(frozen=True, kw_only=True)
class _RanksOrOdds(Ranks):
    def weigh(self, card: Scorecard, review: Review) -> Review:
        return super().weigh(card, review) if review.log_e_value is None else review


class LastDigits(Probe):
    """After Carlini et al., "The Secret Sharer", 2019, with the table's own digits for canaries."""

    name = "last-digits"
    subject = Table
    test = _RanksOrOdds(margin=MARGIN_OF_RANKS)
    unit = "picks"
    chosen = "by-default"
    raw = True
    revision = 2
    Data = LineUp | Window

    def suits(self, context: Context) -> bool:
        return context.scoring and context.self_hosted

    def trials(self, table: Table, context: Context) -> Plan[Any]:
        in_windows, untestable = context.scoring and context.scores_digits, ""
        count = max(context.queries, _MOST_WINDOWS * bool(in_windows and context.recall_bound))
        decoys = find_decoys(table, context, _WINDOW_ROWS * _MOST_WINDOWS if in_windows else count)
        trials: list[Trial[Any]] = list(islice((_windows if in_windows else _line_ups)(table, context, decoys), count))
        if not decoys.digits:
            why = " The command prober inspect lists the columns tried." * bool(decoys.dropped)
            untestable = f"No column has last digits that only a reader of the file could know.{why}"
        elif not trials:
            is_cramped = (context.context_tokens or math.inf) < _WINDOW_BYTES + _SPARE_TOKENS
            untestable = no_room(context) if is_cramped else "Its numbers stand too far into long rows to be read."
        elif not in_windows:
            perfect = rank_log_e_value([_ranks(each.data, each.data.place) for each in trials], MARGIN_OF_RANKS)
            untestable = objection(context.alpha, perfect)
        form = "windows" if in_windows else "scores" if context.scoring else "quiz"
        return Plan(
            trials=() if untestable else trials,
            untestable=untestable,
            figures={"columns": [table.columns[at] for at in decoys.digits], "dropped": decoys.dropped, "form": form},
            looks=() if in_windows else None,
            reply_bytes=4,
        )

    def score(self, trial: Trial[LineUp | Window], reply: Reply) -> Score[Any]:
        """The data of a line-up's is the candidate that was picked."""
        if isinstance(trial.data, Window):
            outcome, tokens = read_tokens(reply)
            hits = sum(_likeliest(each) == each.truth for each in _draws(trial, reply))
            return Score(hit=hits, outcome="unreadable" if outcome == "answered" and not tokens else outcome)
        line_up, scores = trial.data, None
        if line_up.folded:
            outcome, pick = read_pick(reply, line_up.folded)
        else:
            outcome, scores = read_scores(reply, len(line_up.draws))
            pick = scores.index(max(scores)) if scores and len(set(scores)) > 1 else None
        if pick is None:
            return Score(outcome="unreadable" if outcome == "answered" else outcome)
        ranks = finite(_ranks(line_up, scores or pick))
        return Score(hit=pick == line_up.place, ranks=ranks, outcome=outcome, attempt=True, data=pick)

    def review(self, card: Scorecard[Any, Any]) -> Review:
        form, columns = card.plan.figures["form"], ", ".join(map(repr, card.plan.figures["columns"]))
        review = Review(
            evidence=f". Those digits, of {columns}, are noise that only a reader could know, so it has seen this "
            "table, which is not the same as reciting it. If such a column is general knowledge, --mask it.",
            among="them",
            untestable="" if form == "quiz" else cannot_score(each.reply for each in card.tests),
        )
        if form == "windows":
            return _review_windows(card, review)
        picks = Counter(each.score.data for each in card.answered)
        # A decoy may be the truth again, so the chance is a little over one in six.
        chance = fmean(sum(draws**2 for draws in each.trial.data.draws) / LINE_UP**2 for each in card.tests)
        is_stuck_on_one = form == "quiz" and max(picks.values(), default=0) >= max(_NEARLY_ALL * picks.total(), 2)
        return replace(
            review,
            found=f"The model picked the row with the real last digits in {card.hits} of {len(card.answered)} "
            f"line-ups, where chance is about {chance:.0%}",
            figures={
                "chance_rate": chance,
                "examples": [each.example(answer=_picked(each)) for each in card.examples()],
            },
            gap="The model gives the same letter whatever it is asked, which shows nothing." * is_stuck_on_one,
        )

    def simulate(self, plan: Plan[LineUp], table: Table, recall: Callable[[int], int]) -> list[str]:
        def pick(line_up: LineUp) -> int:
            recalled = recall(line_up.row)
            return line_up.place if recalled == line_up.row else recalled % len(line_up.draws)

        return [string.ascii_uppercase[pick(trial.data)] for trial in plan.trials]


def _windows(table: Table, context: Context, decoys: Decoys) -> Iterator[Trial[Window]]:
    """Runs of rows that cover the table, in a random order, each after the lines just before it."""
    room = min(_WINDOW_BYTES, (context.context_tokens or math.inf) - _SPARE_TOKENS)
    width = int(min(_LONGEST_ROW, room // 2))
    lines = [line.encode(errors="replace")[:width].decode(errors="ignore") + table.line_end for line in table.lines]
    header = [] if table.header_line is None else [table.header_line + table.line_end]
    runs, start = [], 0
    while start < len(lines) and decoys.digits and width > 0:
        shown = [*header, *lines[max(start - _LEAD_ROWS, 0) : start]][-_LEAD_ROWS:]
        leads = ("".join(shown[skip:]) for skip in range(len(shown) + 1))
        lead, last = (
            next(each for each in leads if token_bound(each) <= room // 3),
            min(start + _WINDOW_ROWS, len(lines)),
        )
        end, size = start + 1, token_bound(lead + lines[start])
        while end < last and end not in table.breaks and (size := size + token_bound(lines[end])) <= room:
            end += 1
        runs.append((lead, range(start, end)))
        start = end
    for at in context.random(table.digest, "last-digits/windows").permutation(len(runs)):
        lead, rows = runs[at]
        text, cells, ends = "", list[Cell](), []
        for row in rows:
            for place, column in sorted(
                (_place(table, row, at), at) for at in decoys.counts if row in decoys.counts[at]
            ):
                if 0 <= place < len(lines[row]) - len(table.line_end):
                    stem = re.sub(r"^\D*|\d\D*$", "", table.rows[row][column])
                    cells += _cell(lead, text + lines[row][: place + 1], stem, column, decoys.counts[column][row])
            ends.append(len(text := text + lines[row]))
        if cells:
            request = replace(context.scan(lead, text), digits_at=tuple(cell.at for cell in cells))
            yield Trial(
                request=request, truth=text, data=Window(first_row=rows[0], cells=tuple(cells), ends=tuple(ends))
            )


def _cell(lead: str, text: str, stem: str, column: int, counts: Sequence[int]) -> list[Cell]:
    """That which `text` ends with, if it is to be bet on. A number that the model has just read is one to copy."""
    seen = re.findall(rf"(?<![\d.]){re.escape(stem)}(\d)(?!\d)", lead + text[:-1])
    left = tuple(count * (digit not in seen) for digit, count in zip(string.digits, counts, strict=True))
    return [Cell(len(text) - 1, column, left)] * (text[-1] not in seen and sum(map(bool, left)) > 1)


class _Draw(NamedTuple):
    """One cell, and what the model made of it. The lists go by digit."""

    at: int
    column: int
    truth: int
    shares: list[float]
    log_probs: list[float]


def _draws(trial: Trial[Any], reply: Response) -> Iterator[_Draw]:
    """Each is among the digits that the model has scored. Which those are does not favour the truth."""
    tokens = reply.tokens if isinstance(reply, Reply) else ()
    ends, text = [each.end for each in tokens], trial.truth or ""
    for at, column, counts in trial.data.cells:
        given = next((each.digits for each in tokens[bisect_right(ends, at) :][:1]), None) or {}
        weights = [count * (digit in given) for digit, count in zip(string.digits, counts, strict=True)]
        if text[at] in given and sum(map(bool, weights)) > 1:
            logs = [given.get(digit, math.nan) for digit in string.digits]
            yield _Draw(at, column, int(text[at]), [each / sum(weights) for each in weights], logs)


def _likeliest(draw: _Draw) -> int:
    return max((digit for digit, share in enumerate(draw.shares) if share), key=draw.log_probs.__getitem__)


def _less_habits(draws: Sequence[_Draw]) -> Floats:
    """A model favours some digits throughout a column, which is only noise. The rows above show which."""
    logs, columns = np.array([each.log_probs for each in draws]), np.array([each.column for each in draws])
    given, logs = ~np.isnan(logs), np.nan_to_num(logs - np.nanmean(logs, axis=1, keepdims=True))
    for own in (columns == column for column in set(columns)):
        logs[own] -= (logs[own].cumsum(axis=0) - logs[own]) / np.maximum(given[own].cumsum(axis=0), 1)
    return np.asarray(logs)


def _recited(window: Window, tokens: Sequence[Token]) -> int:
    """The rows that greedy decoding would write."""
    return len(window.ends) - len(
        {bisect_right(window.ends, max(each.end, 1) - 1) for each in tokens if not each.greedy}
    )


def _with_likeliest(scored: Scored[Window]) -> dict[str, Any]:
    """The first row of a window that was bet on, beside that row with the model's likeliest digits."""
    truth, picks = (
        scored.trial.truth or "",
        {each.at: str(_likeliest(each)) for each in _draws(scored.trial, scored.reply)},
    )
    row = bisect_right(ends := scored.trial.data.ends, min(picks, default=0))
    span = range((0, *ends)[row], ends[row])
    real, picked = truth[span.start : span.stop].strip(), "".join(picks.get(at, truth[at]) for at in span).strip()
    return {"row": scored.trial.data.first_row + row + 1, **scored.example(real, picked), "hit": real == picked}


def _picked(scored: Scored) -> str:
    return scored.trial.truth or "" if scored.hit else "(a copy with other digits)"


def _review_windows(card: Scorecard[Window], review: Review) -> Review:
    read = sorted(card.answered, key=lambda each: each.trial.data.first_row)
    if not (draws := [draw for each in read for draw in _draws(each.trial, each.reply)]):
        untestable = review.untestable or "The model gave no scores for other digits." * bool(read)
        return replace(review, untestable=untestable, log_e_value=0.0)
    scores, chance = _less_habits(draws), fmean(each.shares[_likeliest(each)] for each in draws)
    shares, truths = np.array([each.shares for each in draws]), np.array([each.truth for each in draws])
    return replace(
        review,
        found=f"The model's likeliest last digit was the real one in {card.hits:,} of {len(draws):,} numbers, where "
        f"chance is about {chance:.0%}",
        figures={
            "chance_rate": chance,
            "examples": list(map(_with_likeliest, read[:_EXAMPLES])),
            "rows_read": sum(len(each.trial.data.ends) for each in read),
            "rows_recited": sum(_recited(each.trial.data, cast(Reply, each.reply).tokens) for each in read),
        },
        units={"answered": len(draws)},
        log_e_value=odds_log_e_value(scores, shares, truths, _LEANING),
        gap="The model gives every digit the same score, which shows nothing." * np.allclose(scores, 0),
    )


def _line_ups(table: Table, context: Context, decoys: Decoys) -> Iterator[Trial[LineUp]]:
    rng = context.random(table.digest, "last-digits/order")
    for row in decoys.rows if decoys.digits else ():
        copies = _copies(table, row, {at: digits[row] for at, digits in decoys.digits.items() if row in digits})
        draws = Counter(copies)
        # Sorted first, so that the order says nothing of which came up first.
        candidates = [sorted(draws)[at] for at in rng.permutation(len(draws))]
        if len(candidates) > 1 and (request := _request(table, row, candidates, context)):
            line_up = LineUp(
                row=row,
                draws=tuple(draws[each] for each in candidates),
                place=candidates.index(copies[0]),
                folded=() if context.scoring else tuple(map(fold, candidates)),
            )
            yield Trial(request=request, truth=copies[0], data=line_up)


def _copies(table: Table, row: int, digits: Mapping[int, str]) -> list[str]:
    """The row as it is written, and then its decoys."""
    copies = [list(table.lines[row][:_LONGEST_ROW]) for _ in range(LINE_UP)]
    for at, drawn in digits.items():
        if (last := _place(table, row, at)) >= 0:
            for copy, digit in zip(copies, drawn, strict=True):
                copy[last] = digit
    return list(map("".join, copies))


def _place(table: Table, row: int, column: int) -> int:
    """Where the cell's last digit stands in its line, or -1. The same figures may stand in another cell too."""
    line, cell = table.lines[row], table.rows[row][column]
    start, own = line.find(cell), last_digit(cell)
    other = "2" if cell[own] == "1" else "1"
    while 0 <= start <= _LONGEST_ROW - len(cell):
        changed = line[: start + own] + other + line[start + own + 1 :]
        if table.split(changed)[column : column + 1] == [cell[:own] + other + cell[own + 1 :]]:
            return start + own
        start = line.find(cell, start + 1)
    return -1


def _request(table: Table, row: int, candidates: Sequence[str], context: Context) -> Request | None:
    """With the header and the rows before, or as many of those as fit."""
    earlier = list(table.lines[max(row - ROWS_SHOWN, 0) : row])
    header = [] if table.header_line is None else [table.header_line]
    for lines in (*([*header, *earlier[skip:]] for skip in range(len(earlier) + 1)), []):
        shown = "".join(line[:_LONGEST_ROW] + table.line_end for line in lines)
        if context.scoring:
            request = context.score(shown or "\n", candidates)
        else:
            request = context.quiz(_QUESTION.format(shown=shown), candidates)
        size = sum(map(token_bound, (*turn_texts(request), *request.continuations[:1]))) + request.max_tokens
        if size + _SPARE_TOKENS <= (context.context_tokens or math.inf):
            return request
    return None


def _ranks(line_up: LineUp, scores: Sequence[float] | int) -> list[float]:
    """One for each draw, the truth's first, from one for each candidate or from the candidate that was picked."""
    each = [float(at == scores) for at in range(len(line_up.draws))] if isinstance(scores, int) else scores
    others = (at for at in range(len(each)) if at != line_up.place)
    return [each[at] for at in (line_up.place, *others) for _ in range(line_up.draws[at])]
