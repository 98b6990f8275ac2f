"""Last digits: among copies of a row whose numbers end in other digits, does the model know the real one?

It needs no row order, and far less memory than a recital does.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from prober.evidence.bets import objection, rank_log_e_value
from prober.evidence.scores import Plan, Review, Score, Scorecard, Trial
from prober.evidence.statistics import finite
from prober.evidence.tests import Ranks
from prober.probes.base import Probe
from prober.probes.prompts import Context, no_room, token_bound
from prober.probes.table.decoys import LINE_UP, MARGIN_OF_RANKS, ROWS_SHOWN, Decoys, find_decoys
from prober.replies.outcomes import cannot_score, read_pick, read_scores
from prober.subjects.canaries import fold
from prober.subjects.table import Table
from prober_providers.exchange import Reply, Request, turn_texts

_LONGEST_ROW = 600
"""Characters. Of a longer row, only the start is used."""
_SPARE_TOKENS = 48
_NEARLY_ALL = 0.9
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


class LastDigits(Probe):
    """After Carlini et al., "The Secret Sharer", 2019, with the table's own digits for canaries."""

    name = "last-digits"
    subject = Table
    test = Ranks(margin=MARGIN_OF_RANKS)
    chosen = "by-default"
    raw = True
    Data = LineUp

    def suits(self, context: Context) -> bool:
        return context.scoring and context.self_hosted

    def trials(self, table: Table, context: Context) -> Plan[LineUp]:
        decoys = find_decoys(table, context, context.queries)
        trials = list(islice(_trials(table, context, decoys), context.queries))
        if not decoys.digits:
            why = (
                "`prober inspect` lists the columns tried."
                if decoys.dropped
                else "It takes plain numbers, with no unit."
            )
            untestable = f"No column has last digits that only a reader of the file could know. {why}"
        else:
            perfect = rank_log_e_value([_ranks(each.data, each.data.place) for each in trials], MARGIN_OF_RANKS)
            untestable = objection(context.alpha, perfect) if trials else no_room(context)
        columns, form = [table.columns[at] for at in decoys.digits], "scores" if context.scoring else "quiz"
        figures = {"columns": columns, "dropped": decoys.dropped, "form": form}
        return Plan(trials=() if untestable else trials, untestable=untestable, figures=figures, reply_bytes=4)

    def score(self, trial: Trial[LineUp], reply: Reply) -> Score[int]:
        """Its data is the candidate that was picked."""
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

    def review(self, card: Scorecard[LineUp, int]) -> Review:
        is_quiz, picks = card.plan.figures["form"] == "quiz", Counter(each.score.data for each in card.answered)
        # A decoy may be the truth again, so the chance is a little over one in six.
        chance = fmean(sum(draws**2 for draws in each.trial.data.draws) / LINE_UP**2 for each in card.tests)
        is_stuck_on_one = is_quiz and max(picks.values(), default=0) >= max(_NEARLY_ALL * picks.total(), 2)
        return Review(
            found=f"The model picked the real row in {card.hits} of {len(card.answered)} line-ups, "
            f"where chance is about {chance:.0%}",
            evidence=f". Its copies had other last digits in {', '.join(map(repr, card.plan.figures['columns']))}, so "
            "it has seen this table, which is not the same as reciting it. If such a column is general knowledge, "
            "--mask it.",
            among="them",
            figures={"chance_rate": chance},
            untestable="" if is_quiz else cannot_score(each.reply for each in card.tests),
            gap="The model gives the same letter whatever it is asked, which shows nothing." * is_stuck_on_one,
        )

    def simulate(self, plan: Plan[LineUp], table: Table, recall: Callable[[int], int]) -> list[str]:
        def pick(line_up: LineUp) -> int:
            recalled = recall(line_up.row)
            return line_up.place if recalled == line_up.row else recalled % len(line_up.draws)

        return [string.ascii_uppercase[pick(trial.data)] for trial in plan.trials]


def _trials(table: Table, context: Context, decoys: Decoys) -> Iterator[Trial[LineUp]]:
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
    line, cells = table.lines[row], table.rows[row]
    copies = [list(line[:_LONGEST_ROW]) for _ in range(LINE_UP)]
    for at, drawn in digits.items():
        # The same figures may stand in another cell too, so each place is tried.
        start = line.find(cells[at])
        while 0 <= start <= _LONGEST_ROW - len(cells[at]):
            last = start + len(cells[at]) - 1
            other = "2" if line[last] == "1" else "1"
            if table.split(line[:last] + other + line[last + 1 :])[at : at + 1] == [cells[at][:-1] + other]:
                for copy, digit in zip(copies, drawn, strict=True):
                    copy[last] = digit
                break
            start = line.find(cells[at], start + 1)
    return list(map("".join, copies))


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
