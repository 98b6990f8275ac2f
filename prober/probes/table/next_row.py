"""Row completion and first token: shown some consecutive rows, does the model know the next, or how it starts?

Both follow Bordt et al., "Elephants Never Forget", 2024.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice, pairwise

import numpy as np

from prober.evidence.bets import BLOCK_ROWS, MARGIN, Integers, Urns, log_e_value, objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial, in_columns
from prober.evidence.statistics import binomial_tail
from prober.evidence.stopping import plan_looks
from prober.evidence.tests import Bets
from prober.guessing.analysis import Analysis, analyse, fingerprints, testable_plan
from prober.guessing.other_recall import Chances, Miss, blind_chances, other_recall
from prober.guessing.surprises import flat_share
from prober.probes.base import Probe
from prober.probes.prompts import PREFACE_TOKENS, Context, Prompter, first_seed, no_room, token_bound
from prober.probes.table.next_row_reading import Reading, Target, is_hit, opens_with_echo, read_next_row
from prober.replies.cells import CELL_END, NO_ANSWER, closeness, fingerprint
from prober.replies.outcomes import is_sentence
from prober.replies.rows import Layout
from prober.subjects.table import Table, row_pattern
from prober_providers.exchange import Reply, Request

EXAMPLES = 7
_FEWEST_SHOWN = 2
_ROW_START_GUESSERS_MARGIN = 1.25
"""Where the gate's simple guessers come close on a row's start, cleverer ones pass, so they get a head start."""
_INSTRUCTION = (
    "The user sends consecutive rows of a data file. Reply with the one row that comes next in that file, "
    "written exactly as the file has it, and nothing else. If you are unsure, give your best guess."
)
_FEWEST_VALUES = 3
_TOO_ALIKE = "The rows start too much alike: no start has three values with none covering half the rows."
_FORECASTERS_LUCK, _RARE = 0.02, 0.01
_ALWAYS, _FEWEST_FOR_A_HABIT = 0.98, 10

OutputCap = Callable[[Table, range], int]
"""Gives `max_tokens` from the rows shown, and so never from the answer."""
Readings = tuple[Reading, Reading | None]
"""The second is that of a reply which opens with an echo, should the model prove to open every reply so."""


@dataclass(frozen=True, kw_only=True)
class NextRowKey:
    layout: Layout
    chat: bool
    modal: int
    chances: Chances


class RowCompletion(Probe):
    name = "row-completion"
    subject = Table
    test = Bets(margin=MARGIN)
    unit = "rows"
    chosen = "by-default"
    raw = True
    Key, Data, Reading = NextRowKey, Target, Readings

    def trials(self, table: Table, context: Context) -> Plan[Target]:
        return testable_plan(partial(_plan, table, context, _whole_row_cap), table, context.options.mask)

    def score(self, trial: Trial[Target], reply: Reply) -> Score[Readings]:
        read = partial(read_next_row, trial.key.layout, trial.data, reply, chat=trial.key.chat)
        return _worth(
            trial, reply, read(), read(always_echoes=True) if opens_with_echo(trial.data, reply.text) else None
        )

    def revise(self, scored: Sequence[Scored[Target, Readings]], key: NextRowKey) -> None:
        replied = [(each, each.reply, each.score.data[1]) for each in scored if isinstance(each.reply, Reply)]
        if sum(bool(habit) for _, _, habit in replied) >= max(_FEWEST_FOR_A_HABIT, _ALWAYS * len(replied)):
            for each, reply, habit in replied:
                each.score = _worth(each.trial, reply, habit, habit) if habit else each.score

    def review(self, card: Scorecard[Target, Readings]) -> Review:
        key: NextRowKey = card.key
        if not card.answered:
            return Review()
        layout, answers = key.layout, [(each.trial.data, each.score.data[0]) for each in card.answered]
        misses = [
            _miss(key, target, read) for target, read in answers if read.cells and not is_hit(target, read.answer)
        ]
        elsewhere, doubt = other_recall(layout, key.chances, misses, len(answers))
        columns = _columns_that_count(layout, [read for _, read in answers])
        figures = {
            **closeness([(read.text, target.text) for target, read in answers]),
            "copy_previous_rate": card.share(lambda each: is_hit(each.trial.data, each.trial.data.recent[-1])),
            "examples": [
                each.example() | in_columns(layout.names, layout.split(each.trial.data.line), each.score.data[0].cells)
                for each in card.examples()
            ],
            "rows_from_elsewhere": elsewhere,
        }
        return Review(
            figures=figures,
            doubt=doubt or _beyond_luck(card.answered),
            evidence=", which guessing from earlier rows does not explain.",
            rests_on=columns,
            among=f"the {self.unit} of this copy in this order",
            modal_rate=card.share(lambda each: is_hit(each.trial.data, key.modal)),
        )

    def simulate(self, plan: Plan[Target], table: Table, recall: Callable[[int], int]) -> list[str]:
        return [table.lines[recall(trial.data.row)] for trial in plan.trials]


class FirstToken(RowCompletion):
    """It finds memory too faint for whole rows."""

    name = "first-token"
    unit = "row starts"

    def trials(self, table: Table, context: Context) -> Plan[Target]:
        starts = _row_starts(analyse(table, context.options.mask))
        cap = _whole_row_cap if context.with_row_completion else partial(_start_cap, starts.layout)
        return _plan(table, context, cap, starts)


def _worth(trial: Trial[Target], reply: Reply, reading: Reading, habit: Reading | None) -> Score[Readings]:
    key: NextRowKey = trial.key
    target, answer = trial.data, reading.answer
    attempt: bool | None = reading.outcome == "answered" or None
    if attempt and " " in reply.text and is_sentence(reply.text.strip()):
        attempt = fingerprint(key.layout.whole_answer(reading.cells)) in key.chances.rows
    if answer != NO_ANSWER and target.surprising is not None:
        share = flat_share(is_hit(target, answer), target.surprising)
    else:
        share = 0 if answer == NO_ANSWER or answer in target.recent else target.urn.count(answer) / len(target.urn)
    return Score(
        hit=is_hit(target, answer),
        chance=share or 1.0,
        outcome=reading.outcome,
        answer=reading.text,
        attempt=attempt,
        data=(reading, habit),
    )


def _beyond_luck(answered: Sequence[Scored[Target, Readings]]) -> str:
    """Bets without urns allow a guesser far more hits than it is likely to get, and would miss a partial memory."""
    wins = sum(each.hit for each in answered if each.trial.data.surprising)
    if binomial_tail(wins, len(answered), _FORECASTERS_LUCK) >= _RARE:
        return ""
    return f"But {wins} of those hold a number that no simple forecast comes near. It may know part of the table."


def _columns_that_count(layout: Layout, readings: Sequence[Reading]) -> list[str]:
    """The names of the columns that a hit rests on, unless it takes a whole row of several."""
    reached = len(layout.compared)
    if layout.token_length is not None:
        starts = (layout.whole_answer(reading.cells)[: layout.token_length] for reading in readings)
        reached = sorted(start.rstrip(CELL_END).count(CELL_END) + 1 for start in starts)[len(readings) // 2]
    elif reached > 1:
        return []
    return [layout.names[at] for at in layout.compared[:reached]]


def _miss(key: NextRowKey, target: Target, reading: Reading) -> Miss:
    answer, first = fingerprint(key.layout.whole_answer(reading.cells)), target.row - target.shown
    examples = key.chances.rows[: min(first, EXAMPLES * (target.shown + 1)) if key.chat else 0]
    in_prompt = answer in (*target.recent, *key.chances.rows[first : target.row], *examples)
    return Miss(target.row, reading.cells, key.layout.split(target.line), answer, in_prompt)


def _plan(table: Table, context: Context, cap: OutputCap, analysis: Analysis) -> Plan[Target]:
    order, prefix, length = _target_order(table, context), context.options.prefix_rows, analysis.layout.token_length
    queries = list(islice(_queries(table, context, order, cap), context.queries))
    rows = np.array([shown.stop for shown, _ in queries], np.int64)
    repeats = _repeats(analysis, rows, 1 if length else prefix)
    if not len(order):
        untestable = f"The table is too short to show {prefix} rows and ask for another."
    else:
        untestable = analysis.obstacle or (_rehearse(analysis, rows, repeats, context) if queries else no_room(context))
    figures = {"masked": analysis.masked} | ({"token_length": length} if length else {})
    if not queries or (untestable and not context.named):
        return Plan(untestable=untestable, figures=figures)
    whole_rows = analyse(table, context.options.mask) if length else analysis
    guessable, guessable_share = analysis.guessable(rows)
    trials = []
    for (shown, request), skipped, new, is_guessable in zip(
        queries, repeats.T.tolist(), _new_columns(analysis, rows, prefix), guessable.tolist(), strict=True
    ):
        target = _target(table, analysis, shown, skipped, new)
        where = {"row": target.row + 1}
        trials.append(Trial(request=request, truth=target.text, where=where, guessable=is_guessable, data=target))
    chances, looks = _chances(table, context, whole_rows, rows), None
    if follows := length and context.with_row_completion:
        # It shares the replies for whole rows, and so their looks.
        of_rows, share = whole_rows.guessable(rows)
        looks = plan_looks(of_rows.tolist(), context.recall_bound, _unasked(table, context, share, rows))
    sizes = [min(token_bound(table.lines[shown.stop]), request.max_tokens) for shown, request in queries]
    return Plan(
        trials=trials,
        key=NextRowKey(layout=analysis.layout, chat=context.mode == "chat", modal=analysis.modal(), chances=chances),
        untestable=untestable,
        figures=figures,
        unasked=_unasked(table, context, guessable_share, rows),
        loosest_bound=1.0 if follows else context.loosest_bound,
        looks=looks,
        reply_bytes=sum(sizes) // len(sizes),
    )


def _whole_row_cap(table: Table, shown: range) -> int:
    longest = max(map(token_bound, table.lines[shown.start : shown.stop]))
    return longest * 3 // 2 + PREFACE_TOKENS


def _row_starts(rows: Analysis) -> Analysis:
    length = _token_length(rows.answers)
    answers = [answer[: length or 1] for answer in rows.answers]
    return replace(
        rows,
        layout=replace(rows.layout, token_length=length or 1),
        obstacle=rows.obstacle or (None if length else _TOO_ALIKE),
        answers=answers,
        truth=fingerprints(answers),
    )


def _token_length(answers: Sequence[str]) -> int | None:
    """The fewest characters that give three or more values, none covering half the rows."""

    def is_varied(length: int) -> bool:
        counts = Counter([answer[:length] for answer in answers])
        return len(counts) >= _FEWEST_VALUES and 2 * max(counts.values()) < len(answers)

    lengths = range(max(map(len, answers), default=0) + 1)
    length = bisect_left(lengths, True, key=is_varied)
    return length if length in lengths else None


def _start_cap(layout: Layout, table: Table, shown: range) -> int:
    """Room for the token, and for the masked cells that the model must write on its way there."""
    length = layout.token_length or 1
    reached = layout.compared[:length]
    masked = [at for at in range(reached[-1]) if at not in reached]
    lead = max(sum(token_bound(table.rows[row][at]) + 3 for at in masked) for row in shown)
    return min(lead + 3 * length + PREFACE_TOKENS // 2, _whole_row_cap(table, shown))


def _example_count(context: Context) -> int:
    return EXAMPLES if context.options.examples is None else context.options.examples


def _target_order(table: Table, context: Context) -> Integers:
    """The rows, shuffled. Those at the top of the file are among them, with the few rows that come before."""
    if context.rows is not None:
        return np.array(context.rows, np.int64)
    prefix = context.options.prefix_rows
    stretches = pairwise([0, *table.breaks, len(table.lines)])
    rows = np.concatenate([np.arange(min(start + prefix, stop), stop) for start, stop in stretches])
    rows = context.random(table.digest, "targets").permutation(rows)
    if context.plain:
        # The rows of the worked examples come last, since a query about one cannot have them all.
        return rows[np.argsort(rows < _example_count(context) * (prefix + 1) + prefix, kind="stable")]
    # Drawn apart, so that a seed keeps the targets, and a run folder the replies, that it had without them.
    rng = context.random(table.digest, "top-targets")
    top = rng.permutation(np.arange(_FEWEST_SHOWN, prefix if len(rows) else 0))
    return np.insert(rows, rng.integers(len(rows) + 1, size=len(top)), top)


def _unasked(table: Table, context: Context, guessable_share: float, targets: Integers) -> float:
    """The share of the bounded rows that no draw of targets could have included."""
    prefix = context.options.prefix_rows
    if context.rows is not None:
        return 0.0
    if context.plain:
        top = min(_example_count(context) * (prefix + 1) + prefix, len(table.rows))
        return (top - int(np.count_nonzero(targets < top))) / table.total_rows
    return min(min(prefix, _FEWEST_SHOWN) / max(table.total_rows * (1 - guessable_share), 1), 1.0)


def _chances(table: Table, context: Context, rows: Analysis, targets: Integers) -> Chances:
    """Both probes that ask for the next row need them, and mostly for the same targets."""
    memo_key = (Chances, id(rows), context.seed, targets.tobytes())
    if memo_key not in table.memo:
        table.memo[memo_key] = blind_chances(rows, targets, context.random(table.digest, "chances"))
    chances: Chances = table.memo[memo_key]
    return chances


def _new_columns(analysis: Analysis, targets: Integers, prefix: int) -> list[tuple[int, ...]]:
    earlier = np.maximum(targets - np.arange(1, prefix + 1)[:, None], 0)
    is_new = np.array([(column.codes[earlier] != column.codes[targets]).all(axis=0) for column in analysis.columns])
    return [tuple(compress(analysis.layout.compared, flags)) for flags in is_new.T.tolist()]


def _queries(table: Table, context: Context, order: Integers, cap: OutputCap) -> Iterator[tuple[range, Request]]:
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
    """The answers that are not bet on, a column for each target, ending with the row before it.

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


def _rehearse(analysis: Analysis, targets: Integers, repeats: Integers, context: Context) -> str:
    truth = analysis.truth
    urns = Urns(truth, targets, analysis.block_ends[targets])

    def score(answers: Integers, margin: float = MARGIN) -> float:
        if analysis.surprises is not None:
            hits = answers == truth[targets]
            return log_e_value(hits, list(map(flat_share, hits, analysis.surprises[targets])))
        return urns.log_e_value(answers, (answers == NO_ANSWER) | (repeats == answers).any(axis=0), margin)

    margin = MARGIN if analysis.layout.token_length is None else _ROW_START_GUESSERS_MARGIN
    guessers = {name: score(guessed, margin) for name, guessed in analysis.blind_guesses(targets).items()}
    return objection(context.alpha, score(truth[targets]), guessers)


def _target(table: Table, analysis: Analysis, shown: range, repeats: list[int], new: tuple[int, ...]) -> Target:
    row = shown.stop
    *earlier, previous = repeats
    return Target(
        row=row,
        text=analysis.answers[row].replace(CELL_END, table.separator)
        if analysis.layout.token_length
        else table.lines[row],
        urn=tuple(analysis.truth[row : analysis.block_ends[row]].tolist()),
        recent=(*sorted(set(earlier) - {NO_ANSWER}), previous),
        shown=len(shown),
        shown_ends=(fingerprint(table.lines[shown.start].strip()), fingerprint(table.lines[row - 1].strip())),
        line=table.lines[row],
        new=new,
        surprising=None if analysis.surprises is None else bool(analysis.surprises[row]),
    )
