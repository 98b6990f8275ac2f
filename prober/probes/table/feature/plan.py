"""Plans the queries that show a row's other cells and ask for one."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from operator import itemgetter

from prober.probes.base import Plan, PlanContext
from prober.probes.prompts import Prompter, first_seed, no_room, token_bound
from prober.probes.stopping import loosest_bound, most_queries, plan_looks
from prober.probes.table.feature.checks import altered_rows
from prober.probes.table.feature.key import FeatureKey, make_key
from prober.probes.table.feature.target import Feature, candidates, study
from prober.probes.table.named_cells import one_line, render
from prober.probes.table.rows.next_row_plan import PREFACE_TOKENS
from prober.scoring.testability import Testability
from prober.subjects.table import Table
from prober_providers.exchange import Request

_EXAMPLES = 5
_FLAWS_TOLD = 3
_INSTRUCTION = (
    "The user sends one row of a data file as named cells, with the last value left out. Reply with that value, "
    "written exactly as the file has it, and nothing else. If you are unsure, give your best guess."
)


def plan_feature(table: Table, context: PlanContext) -> Plan[FeatureKey]:
    chosen = [study(table, context, at) for at, name in enumerate(table.columns) if name == context.options.target]
    plan = _plan(table, context, chosen[0]) if chosen else _default_plan(table, context)
    if plan.key.gate.objection(context.alpha) and not (chosen or context.named):
        return Plan(requests=[], key=replace(plan.key, questions=(), checks=()))
    return plan


def _default_plan(table: Table, context: PlanContext) -> Plan[FeatureKey]:
    """The plan for the first column that can give evidence, or else for the one that comes closest."""
    failed = []
    for feature in candidates(table, context):
        if not feature.flaw and not (plan := _plan(table, context, feature)).key.gate.objection(context.alpha):
            return plan
        failed.append(feature)
    closest = min(failed, key=lambda feature: feature.flaw is not None)
    plan = _plan(table, context, closest)
    if closest.flaw:
        flaws = "; ".join(str(feature.flaw) for feature in failed[:_FLAWS_TOLD])
        gate = Testability(obstacle=f"None of the most distinct columns would show memory: {flaws}.")
        return replace(plan, key=replace(plan.key, gate=gate))
    return plan


def _plan(table: Table, context: PlanContext, feature: Feature) -> Plan[FeatureKey]:
    wanted = _EXAMPLES if context.options.examples is None else context.options.examples
    rows = feature.rows.tolist() if feature.shown else []
    first_example = len(rows) - min(wanted, len(rows) // 2)
    examples = rows[first_example:]
    ask = _asker(table, context, feature, examples)
    fitting = ((row, request) for row in rows[:first_example] if (request := ask(table.rows[row], row)))
    queries = dict(islice(fitting, most_queries(context.options, context.recall_bound)))
    key = make_key(table, feature, list(queries), examples, chat=context.mode == "chat")
    if not context.with_row_completion:
        key = replace(key, loosest_bound=loosest_bound(context))
    if not queries and not feature.flaw:
        key = replace(key, gate=Testability(obstacle=no_room(context)))
    size = sum(token_bound(question.text) for question in key.questions) // (len(queries) or 1)
    requests = list(queries.values())
    if not (context.plain or key.gate.objection(context.alpha)):
        checks, rng = [], context.rng(table.digest, "feature-checks")
        for check, altered in altered_rows(table, feature.at, feature.shown, list(queries), rng):
            if len(again := list(filter(None, (ask(cells, check.question) for cells in altered)))) == len(altered):
                checks.append(check)
                requests += again
        key = replace(key, checked=True, checks=tuple(checks))
    looks = () if key.gate.objection(context.alpha) else plan_looks(len(queries), context)
    return Plan(requests=requests, key=key, reply_bytes=size, looks=looks)


def _asker(
    table: Table, context: PlanContext, feature: Feature, examples: Sequence[int]
) -> Callable[[Sequence[str], int], Request | None]:
    """Makes the request about a row's cells, if it can be made to fit by dropping examples and then its last cells."""
    names = [table.columns[at] for at in feature.shown]
    ending = f", {one_line(table.columns[feature.at])} ="

    def question(cells: Sequence[str], width: int = len(names)) -> str:
        return render(names[:width], [cells[at] for at in feature.shown[:width]]) + ending

    # The cap comes from the whole column, so that it says nothing about any one answer.
    longest = max(map(token_bound, map(itemgetter(feature.at), table.rows)), default=0)
    cap = longest + token_bound(ending) + PREFACE_TOKENS
    cap = min(cap, context.context_tokens // 2) if context.context_tokens else cap
    solved = [(question(table.rows[row]), one_line(table.rows[row][feature.at])) for row in examples]
    prompter = Prompter(context, _INSTRUCTION, solved, first_seed(context, table.digest))
    lines = [f"{text} {answer}\n" for text, answer in solved] if context.mode == "base" else []
    sizes = list(accumulate(map(token_bound, lines)))

    def ask(cells: Sequence[str], number: int) -> Request | None:
        for width in range(len(names), 0, -1):
            text = question(cells, width)
            if (room := prompter.room(text, cap)) >= 0:
                text = "".join(lines[: bisect_right(sizes, room)]) + text
                return prompter.request(
                    text, cap, number=number, most_examples=len(solved), whole_answer=r" *[^\s=][^=]*"
                )
        return None

    return ask
