"""Plans the queries that show some consecutive rows and ask for the next one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice, pairwise

import numpy as np

from prober.probes.base import Look, Plan, PlanContext
from prober.probes.prompts import Prompter, first_seed, no_room, token_bound
from prober.probes.stopping import loosest_bound, most_queries, plan_looks
from prober.probes.table.rows.analysis import Analysis, analyse
from prober.probes.table.rows.layout import Layout
from prober.probes.table.rows.other_recall import Chances, blind_chances
from prober.scoring.cells import NO_ANSWER, fingerprint
from prober.scoring.columns import Integers
from prober.scoring.surprises import flat_share
from prober.scoring.testability import Testability, rehearse
from prober.scoring.urns import BLOCK_ROWS, MARGIN, Urns, log_e_value
from prober.subjects.forms import row_pattern
from prober.subjects.table import Table
from prober_providers.exchange import Request

PREFACE_TOKENS = 32
"""Room in an output cap for a code fence or a few words before the answer."""
EXAMPLES = 7
_FEWEST_SHOWN = 2
_ROW_START_GUESSERS_MARGIN = 1.25
"""Where the gate's simple guessers come close on a row's start, cleverer ones pass, so they get a head start."""
_INSTRUCTION = (
    "The user sends consecutive rows of a data file. Reply with the one row that comes next in that file, "
    "written exactly as the file has it, and nothing else. If you are unsure, give your best guess."
)

OutputCap = Callable[[Table, range], int]
"""Gives `max_tokens` from the rows shown, and so never from the answer."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """One row asked for. All but `row`, `text` and `shown` are fingerprints."""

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
    line: str = ""
    """The whole row, where `text` is only its start."""
    new: tuple[int, ...] | None = None
    """The compared columns whose cell is in none of the rows shown."""
    guessable: bool = False
    """A blind guesser gets it, so the bound leaves it out."""
    surprising: bool | None = None
    """Whether a hit wins, if bets are placed without urns."""


@dataclass(frozen=True, kw_only=True)
class NextRowKey:
    layout: Layout
    chat: bool
    gate: Testability
    masked: dict[str, str]
    modal: int
    targets: tuple[Target, ...]
    chances: Chances | None = None
    unasked: float | None = None
    """The share of the bounded rows that no draw of targets could have included. None if the top was left for last."""
    loosest_bound: float = 1.0
    look: Look | None = None


def next_rows_at_look(key: NextRowKey, size: int, look: Look) -> NextRowKey:
    return replace(key, targets=key.targets[:size], look=look)


def whole_row_cap(table: Table, shown: range) -> int:
    longest = max(map(token_bound, table.lines[shown.start : shown.stop]))
    return longest * 3 // 2 + PREFACE_TOKENS


def plan_next_row(
    table: Table,
    context: PlanContext,
    analysis: Analysis,
    *,
    cap: OutputCap,
    recent_rows: int,
    truth: Callable[[int], str],
) -> Plan[NextRowKey]:
    """An answer that repeats one of the last `recent_rows` is always skipped. `truth` gives a row's answer."""
    order, prefix = _target_order(table, context), context.options.prefix_rows
    queries = list(islice(_queries(table, context, order, cap), most_queries(context.options, context.recall_bound)))
    rows = np.array([shown.stop for shown, _ in queries], np.int64)
    repeats = _repeats(analysis, rows, recent_rows)
    if not len(order):
        gate = Testability(obstacle=f"The table is too short to show {prefix} rows and ask for another.")
    elif obstacle := analysis.obstacle or (None if queries else no_room(context)):
        gate = Testability(obstacle=obstacle)
    else:
        gate = _gate(analysis, rows, repeats)
    if gate.objection(context.alpha) and not context.named:
        queries = []
    new = _new_columns(analysis, rows, prefix)
    whole_rows = analysis if analysis.layout.token_length is None else analyse(table, context.options.mask)
    guessable, guessable_share = analysis.guessable(rows) if queries else (np.zeros(0, np.bool_), 0.0)
    targets = tuple(
        replace(
            _target(table, analysis, shown, repeats[:, at].tolist(), truth(shown.stop)),
            new=new[at],
            guessable=bool(guessable[at]),
        )
        for at, (shown, _) in enumerate(queries)
    )
    key = NextRowKey(
        layout=analysis.layout,
        chat=context.mode == "chat",
        gate=gate,
        masked=analysis.masked,
        modal=analysis.modal(),
        targets=targets,
        chances=_chances(table, context, whole_rows, rows) if targets else None,
        unasked=_unasked(table, context, guessable_share),
        loosest_bound=loosest_bound(context) if whole_rows is analysis or not context.with_row_completion else 1.0,
    )
    sizes = [min(token_bound(table.lines[shown.stop]), request.max_tokens) for shown, request in queries]
    looks: tuple[int, ...] = ()
    if not gate.objection(context.alpha):
        if whole_rows is not analysis and context.with_row_completion:
            # It shares the replies for whole rows, and so their looks.
            guessable, guessable_share = whole_rows.guessable(rows)
        unasked = _unasked(table, context, guessable_share) or 0.0
        looks = plan_looks(len(queries), context, unasked, guessable.tolist())
    requests = [request for _, request in queries]
    return Plan(requests=requests, key=key, reply_bytes=sum(sizes) // (len(sizes) or 1), looks=looks)


def simulate_next_rows(key: NextRowKey, table: Table, recall: Callable[[int], int]) -> list[str]:
    return [table.lines[recall(target.row)] for target in key.targets]


def _example_count(context: PlanContext) -> int:
    return EXAMPLES if context.options.examples is None else context.options.examples


def _target_order(table: Table, context: PlanContext) -> Integers:
    """The rows, shuffled. Those at the top of the file are among them, with the few rows that come before."""
    if context.rows is not None:
        return np.array(context.rows, np.int64)
    prefix = context.options.prefix_rows
    stretches = pairwise([0, *table.breaks, len(table.lines)])
    rows = np.concatenate([np.arange(min(start + prefix, stop), stop) for start, stop in stretches])
    rows = context.rng(table.digest, "targets").permutation(rows)
    if context.plain:
        # The rows of the worked examples come last, since a query about one cannot have them all.
        return rows[np.argsort(rows < _example_count(context) * (prefix + 1) + prefix, kind="stable")]
    # Drawn apart, so that a seed keeps the targets, and a run folder the replies, that it had without them.
    rng = context.rng(table.digest, "top-targets")
    top = rng.permutation(np.arange(_FEWEST_SHOWN, prefix if len(rows) else 0))
    return np.insert(rows, rng.integers(len(rows) + 1, size=len(top)), top)


def _unasked(table: Table, context: PlanContext, guessable_share: float) -> float | None:
    if context.rows is not None:
        return 0.0
    bounded_rows = max(table.total_rows * (1 - guessable_share), 1)
    return None if context.plain else min(min(context.options.prefix_rows, _FEWEST_SHOWN) / bounded_rows, 1.0)


def _chances(table: Table, context: PlanContext, rows: Analysis, targets: Integers) -> Chances:
    """Both probes that ask for the next row need them, and mostly for the same targets."""
    memo_key = (Chances, id(rows), context.seed, targets.tobytes())
    if memo_key not in table.memo:
        table.memo[memo_key] = blind_chances(rows, targets, context.rng(table.digest, "chances"))
    chances: Chances = table.memo[memo_key]
    return chances


def _new_columns(analysis: Analysis, targets: Integers, prefix: int) -> list[tuple[int, ...]]:
    earlier = np.maximum(targets - np.arange(1, prefix + 1)[:, None], 0)
    is_new = np.array([(column.codes[earlier] != column.codes[targets]).all(axis=0) for column in analysis.columns])
    return [tuple(compress(analysis.layout.compared, flags)) for flags in is_new.T.tolist()]


def _queries(table: Table, context: PlanContext, order: Integers, cap: OutputCap) -> Iterator[tuple[range, Request]]:
    """The rows shown and the request, for each target whose prompt can be made to fit."""
    prefix = context.options.prefix_rows
    top = table.breaks[0] if table.breaks else len(table.lines)
    answers = range(prefix, top, prefix + 1)[: _example_count(context)]
    examples = [(table.text(range(row - prefix, row)), table.lines[row]) for row in answers]
    prompter = Prompter(context, _INSTRUCTION, examples, first_seed(context, table.digest))
    line = row_pattern(table.form, table.separator, len(table.columns))
    for row in order.tolist():
        # Only examples that end before the prefix: a later one would show the target or its urn.
        earlier_examples = max(row - prefix, 0) // (prefix + 1)
        for start in range(max(row - prefix, 0), row):
            shown = range(start, row)
            text, max_tokens = table.text(shown), cap(table, shown)
            if prompter.room(text, max_tokens) >= 0:
                request = prompter.request(
                    text, max_tokens, number=row, most_examples=earlier_examples, whole_answer=line
                )
                yield shown, request
                break


def _repeats(analysis: Analysis, targets: Integers, recent_rows: int) -> Integers:
    """The answers to skip, a column for each target, ending with the row before it.

    Where most targets are new rows, we can afford to skip all earlier ones, and then no way of copying wins.
    """
    truth = analysis.truth
    recent: Integers = truth[np.maximum(targets - np.arange(recent_rows, 0, -1)[:, None], 0)]
    _, firsts, kinds = np.unique(truth, return_index=True, return_inverse=True)
    # An answer outside the urn is skipped anyway, so only the urn's rows need listing.
    urn_rows = np.minimum(targets + np.arange(BLOCK_ROWS)[:, None], analysis.block_ends[targets] - 1)
    seen = firsts[kinds[urn_rows]] < targets
    if 2 * np.count_nonzero(seen[0]) > len(targets):
        return recent
    return np.vstack([np.where(seen, truth[urn_rows], NO_ANSWER), recent])


def _gate(analysis: Analysis, targets: Integers, repeats: Integers) -> Testability:
    truth = analysis.truth
    urns = Urns(truth, targets, analysis.block_ends[targets])

    def score(answers: Integers, margin: float = MARGIN) -> float:
        if analysis.surprises is not None:
            hits = answers == truth[targets]
            return log_e_value(hits, list(map(flat_share, hits, analysis.surprises[targets])))
        return urns.log_e_value(answers, (answers == NO_ANSWER) | (repeats == answers).any(axis=0), margin)

    margin = MARGIN if analysis.layout.token_length is None else _ROW_START_GUESSERS_MARGIN
    gate = rehearse(partial(score, margin=margin), truth[targets], analysis.blind_guesses(targets))
    return replace(gate, memorizer=score(truth[targets]))


def _target(table: Table, analysis: Analysis, shown: range, repeats: list[int], text: str) -> Target:
    row = shown.stop
    *earlier, previous = repeats
    return Target(
        row=row,
        text=text,
        urn=tuple(analysis.truth[row : analysis.block_ends[row]].tolist()),
        recent=(*sorted(set(earlier) - {NO_ANSWER}), previous),
        shown=len(shown),
        shown_ends=(fingerprint(table.lines[shown.start].strip()), fingerprint(table.lines[row - 1].strip())),
        line="" if analysis.layout.token_length is None else table.lines[row],
        surprising=None if analysis.surprises is None else bool(analysis.surprises[row]),
    )
