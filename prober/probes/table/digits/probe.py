"""Last digits: among copies of a row whose numbers end in other digits, does the model know the real one?

It needs no row order, and far less memory than a recital does.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from prober.probes.base import Look, Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.outcomes import cannot_score, read_scores, recall_bound, recitation_blocks, tally, without_evidence
from prober.probes.prompts import no_room, scoring_request, token_bound
from prober.probes.quiz import quiz_request, read_pick
from prober.probes.stopping import most_queries, plan_looks
from prober.probes.table.digits.decoys import ROWS_SHOWN, Decoys, find_decoys
from prober.results import Judgement, Outcome, VerdictName
from prober.scoring.intervals import TAIL, clopper_pearson
from prober.scoring.ranks import LINE_UP, rank_log_e_value
from prober.scoring.testability import as_p_value, is_evidence
from prober.subjects.canaries_secrets import fold
from prober.subjects.table import Table
from prober_providers.exchange import Request, turn_texts

_LONGEST_ROW = 600
"""Characters. Of a longer row, only the start is used."""
_SPARE_TOKENS = 48
_NEARLY_ALL = 0.9
_QUESTION = "A data file holds these lines:\n\n{shown}\nExactly one of the following is a real row of that file."


@dataclass(frozen=True, kw_only=True)
class LineUp:
    row: int
    truth: str
    draws: tuple[int, ...]
    """How often each distinct candidate came up among the truth and its decoys, in the order of the request."""
    place: int
    """The truth's."""
    folded: tuple[str, ...] = ()
    """The candidates, for reading a quiz."""


@dataclass(frozen=True, kw_only=True)
class DigitsKey:
    line_ups: tuple[LineUp, ...]
    quiz: bool
    columns: tuple[str, ...]
    dropped: Mapping[str, str] = field(default_factory=dict)
    untestable: str = ""
    look: Look | None = None


class _Trial(NamedTuple):
    outcome: Outcome
    scores: Sequence[float] = ()
    """Of the truth and its decoys, in that order."""
    pick: int | None = None


def _plan(table: Table, context: PlanContext) -> Plan[DigitsKey]:
    count = most_queries(context.options, context.recall_bound)
    decoys, quiz = find_decoys(table, context, count), not context.scoring
    asked = list(islice(_questions(table, context, decoys), count))
    untestable = ""
    if not decoys.digits:
        why = "`prober inspect` lists the columns tried." if decoys.dropped else "It takes plain numbers, with no unit."
        untestable = f"No column has last digits that only a reader of the file could know. {why}"
    elif not asked:
        untestable = no_room(context)
    elif not is_evidence(rank_log_e_value([_scores(each, each.place) for _, each in asked]), context.alpha):
        asked, untestable = [], "The rows asked for are too few: even perfect recall would not be evidence."
    key = DigitsKey(
        line_ups=tuple(line_up for _, line_up in asked),
        quiz=quiz,
        columns=tuple(table.columns[at] for at in decoys.digits),
        dropped=decoys.dropped,
        untestable=untestable,
    )
    return Plan(
        requests=[request for request, _ in asked], key=key, reply_bytes=4, looks=plan_looks(len(asked), context)
    )


def _questions(table: Table, context: PlanContext, decoys: Decoys) -> Iterator[tuple[Request, LineUp]]:
    rng = context.rng(table.digest, "last-digits/order")
    for row in decoys.rows if decoys.digits else ():
        copies = _copies(table, row, {at: digits[row] for at, digits in decoys.digits.items() if row in digits})
        draws = Counter(copies)
        # Sorted first, so that the order says nothing of which came up first.
        candidates = [sorted(draws)[at] for at in rng.permutation(len(draws))]
        if len(candidates) > 1 and (request := _request(table, row, candidates, context)):
            yield (
                request,
                LineUp(
                    row=row,
                    truth=copies[0],
                    draws=tuple(draws[each] for each in candidates),
                    place=candidates.index(copies[0]),
                    folded=() if context.scoring else tuple(map(fold, candidates)),
                ),
            )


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


def _request(table: Table, row: int, candidates: Sequence[str], context: PlanContext) -> Request | None:
    """With the header and the rows before, or as many of those as fit."""
    earlier = list(table.lines[max(row - ROWS_SHOWN, 0) : row])
    header = [] if table.header_line is None else [table.header_line]
    for lines in (*([*header, *earlier[skip:]] for skip in range(len(earlier) + 1)), []):
        shown = "".join(line[:_LONGEST_ROW] + table.line_end for line in lines)
        if context.scoring:
            request = scoring_request(shown or "\n", candidates, context)
        else:
            request = quiz_request(_QUESTION.format(shown=shown), candidates, context)
        size = sum(map(token_bound, (*turn_texts(request), *request.continuations[:1]))) + request.max_tokens
        if size + _SPARE_TOKENS <= (context.context_tokens or math.inf):
            return request
    return None


def _scores(line_up: LineUp, scores: Sequence[float] | int) -> list[float]:
    """One for each draw, the truth's first, from one for each candidate or from the candidate that was picked."""
    each = [float(at == scores) for at in range(len(line_up.draws))] if isinstance(scores, int) else scores
    others = (at for at in range(len(each)) if at != line_up.place)
    return [each[at] for at in (line_up.place, *others) for _ in range(line_up.draws[at])]


def _trial(line_up: LineUp, response: Response) -> _Trial:
    if line_up.folded:
        outcome, pick = read_pick(response, line_up.folded)
        if pick is not None:
            return _Trial(outcome, _scores(line_up, pick), pick)
    else:
        outcome, scores = read_scores(response, len(line_up.draws))
        if scores and len(set(scores)) > 1:
            return _Trial(outcome, _scores(line_up, scores), scores.index(max(scores)))
    return _Trial("unreadable" if outcome == "answered" else outcome)


def _judge(key: DigitsKey, responses: Sequence[Response], alpha: float) -> Judgement:
    details = {"columns": list(key.columns), "dropped": dict(key.dropped), "form": "quiz" if key.quiz else "scores"}
    if untestable := key.untestable or ("" if key.quiz else cannot_score(responses)):
        return Judgement(verdict="not-testable", reason=untestable, details=details)
    trials = list(map(_trial, key.line_ups, responses))
    answered = [pair for pair in zip(key.line_ups, trials, strict=True) if pair[1].outcome == "answered"]
    hits, counts = (
        sum(trial.pick == line_up.place for line_up, trial in answered),
        tally(each.outcome for each in trials),
    )
    log_e = rank_log_e_value([trial.scores for _, trial in answered])
    look = key.look or Look(weight=1, log_earlier=-math.inf, tail=TAIL)
    log_e, bound = look.with_earlier(log_e), recall_bound(hits, counts, look.tail)
    # A decoy may be the truth again, so the chance is a little over one in six.
    chance = fmean(sum(draws**2 for draws in each.draws) / LINE_UP**2 for each in key.line_ups)
    found = f"picked the real row in {hits} of {len(answered)} line-ups, where chance is about {chance:.0%}"
    verdict: VerdictName
    if is_evidence(log_e, alpha):
        verdict, reason = "evidence", _seen(key, found)
    else:
        clean = f"The model {found}. It would pick at most {math.ceil(100 * bound)}% of them."
        verdict, reason = without_evidence(counts, recitation_blocks(responses), clean)
        picks = Counter(trial.pick for _, trial in answered)
        if verdict == "no-evidence" and key.quiz and max(picks.values()) >= _NEARLY_ALL * len(answered):
            verdict, reason = (
                "inconclusive",
                "The model gives the same letter whatever it is asked, which shows nothing.",
            )
    return Judgement(
        verdict=verdict,
        reason=reason,
        p_value=as_p_value(log_e),
        log_e_value=log_e,
        planned=len(responses),
        outcomes=counts,
        hits=hits if answered else None,
        rate=hits / len(answered) if answered else None,
        interval=clopper_pearson(hits, len(answered), TAIL * look.weight) if answered else None,
        recall_upper_bound=bound,
        details={**details, "chance_rate": chance},
    )


def _seen(key: DigitsKey, found: str) -> str:
    return (
        f"The model has seen this table, which is not the same as reciting it. Among copies with other last digits "
        f"in {', '.join(map(repr, key.columns))}, it {found}. If such a column is general knowledge, --mask it."
    )


def _simulate(key: DigitsKey, table: Table, recall: Callable[[int], int]) -> list[str]:
    def pick(line_up: LineUp) -> int:
        recalled = recall(line_up.row)
        return line_up.place if recalled == line_up.row else recalled % len(line_up.draws)

    return [string.ascii_uppercase[pick(line_up)] for line_up in key.line_ups]


def _marks(key: DigitsKey, responses: Sequence[Response]) -> Marks:
    return enumerate(
        Mark(trial.outcome, line_up.truth, trial.pick == line_up.place)
        for line_up, trial in zip(key.line_ups, map(_trial, key.line_ups, responses), strict=True)
    )


LAST_DIGITS: Probe[Table, DigitsKey] = Probe(
    name="last-digits",
    goal="Tell a real row from copies of it whose numbers end in other digits.",
    paper='After Carlini et al., "The Secret Sharer", 2019, with the table\'s own digits for canaries',
    subject_kinds=("table",),
    default=True,
    suits=lambda context: context.scoring and context.self_hosted,
    key_type=DigitsKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
    basis="assumed",
    recital=False,
    at_look=lambda key, size, look: replace(key, line_ups=key.line_ups[:size], look=look),
    simulate=_simulate,
)
