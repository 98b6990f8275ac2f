"""Feature completion: shown the other cells of a row, does the model know the one left out?"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, islice
from operator import itemgetter

import numpy as np

from prober.evidence.bets import MARGIN, log_e_value, objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.evidence.tests import Bets
from prober.guessing.predictors import line_up, scale
from prober.probes.base import Probe
from prober.probes.prompts import PREFACE_TOKENS, Context, Prompter, first_seed, no_room, token_bound
from prober.probes.table.feature_targets import (
    NO_GROUP,
    Check,
    Feature,
    altered_rows,
    candidates,
    followed_input,
    study,
)
from prober.replies.cells import (
    NO_ANSWER,
    NUMBER,
    Kind,
    are_twins,
    canonical,
    closeness,
    fingerprint,
    holds,
    is_respelled,
    is_rounding,
    loose,
)
from prober.replies.outcomes import is_sentence, is_stuck, opens_afresh, outcome_of, sounds_like_error
from prober.replies.rows import as_read, one_line, read_value, render
from prober.results import Outcome
from prober.subjects.table import Table
from prober_providers.exchange import Reply, Request

_EXAMPLES = 5
_FLAWS_TOLD = 3
_INSTRUCTION = (
    "The user sends one row of a data file as named cells, with the last value left out. Reply with that value, "
    "written exactly as the file has it, and nothing else. If you are unsure, give your best guess."
)
_SLACK = 8
_CELLS_OF_A_RAMBLE = 3
_BARE_CELL = re.compile(r"\d[,;\t|]\S")
_RUNS_ON = re.compile(r"[\d\s.,;:+-]*\d[\d\s.,;:+-]*|[-+]?[\d.]*\d[,;] .*=.*")
"""A number after which a base model has gone on, with more digits or with cells of its own naming."""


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
    chat: bool
    modal: int
    kind: Kind
    shown: tuple[int, ...]
    """The fingerprints of the examples' values."""
    held: frozenset[int]
    """Those of all the values that the plan knows of."""
    unsure_letters: bool = False
    """The file's encoding was guessed, so its letters beyond ASCII may be wrong."""
    checked: bool = False
    """Whether the plan has all the `checks` that the table allows. Their trials come after the tests."""
    checks: tuple[Check, ...] = ()


class FeatureCompletion(Probe):
    """After Bordt et al., "Elephants Never Forget", 2024."""

    name = "feature-completion"
    subject = Table
    test = Bets(margin=MARGIN)
    unit = "values"
    chosen = "by-default"
    raw = True
    Key, Data = FeatureKey, Question

    def trials(self, table: Table, context: Context) -> Plan[Question]:
        chosen = [study(table, context, at) for at, name in enumerate(table.columns) if name == context.options.target]
        plan = _plan(table, context, chosen[0]) if chosen else _default_plan(table, context)
        return replace(plan, trials=()) if plan.untestable and not (chosen or context.named) else plan

    def score(self, trial: Trial[Question], reply: Reply) -> Score[bool]:
        """Its data says whether the answer is made up, and could be a placeholder."""
        key: FeatureKey = trial.key
        outcome, value, answer = _read(key, trial.data, reply)
        made_up = outcome == "answered" and answer not in key.held and bool(value) and not key.kind.numeric
        is_odd = made_up and (not key.kind.patterns or (is_sentence(value) and sounds_like_error(value)))
        return Score(
            hit=trial.data.is_hit(answer),
            chance=trial.data.share(answer) or 1.0,
            outcome=outcome,
            answer=value,
            attempt=False if is_odd else outcome == "answered" or None,
            data=made_up,
        )

    def revise(self, scored: Sequence[Scored[Question, bool]], key: FeatureKey) -> None:
        """Any words could be a value of a column of words. A placeholder gives itself away by recurring."""
        counts = Counter(each.score.answer for each in scored if each.score.data)
        for each in scored:
            if each.score.data and 2 * counts[each.score.answer] > len(scored):
                each.revise(attempt=False)

    def review(self, card: Scorecard[Question, bool]) -> Review:
        key: FeatureKey = card.key
        checks, planned = card.of_role("check"), sum(check.requests for check in key.checks)
        truths = [each.trial.data.text for each in card.tests]
        followed = checks and followed_input(key.checks, truths, [each.score.answer for each in checks])
        void = (
            f"The model got {card.hits} values of {key.target!r} right, but its answers follow {followed}. "
            f"That says nothing of this table. Run again with --mask {key.target!r}, or name another --target."
        )
        replied = sum(each.outcome not in ("error", "not-run") for each in checks)
        pairs = [(each.score.answer, each.trial.data.text) for each in card.answered]
        return Review(
            found=card.got(f"values of {key.target}"),
            figures=closeness(pairs) | {"examples": [each.example() for each in card.examples()]} if pairs else {},
            void=void if followed else "",
            evidence=", which guessing from the other cells does not explain.",
            evidence_figures={"checked_with_changed_inputs": key.checked and 2 * replied >= planned},
            rests_on=[key.target],
            among="them from the other cells of this copy of the table",
            modal_rate=card.share(lambda each: each.trial.data.is_hit(key.modal)),
        )

    def simulate(self, plan: Plan[Question], table: Table, recall: Callable[[int], int]) -> list[str]:
        at = table.columns.index(plan.key.target)
        # An empty reply would count as a refusal.
        return [
            (trial.role == "test" and one_line(table.rows[recall(trial.data.row)][at])) or "?" for trial in plan.trials
        ]


def plan_about(
    table: Table, context: Context, feature: Feature, asked: Sequence[tuple[int, Request]], examples: Sequence[int] = ()
) -> Plan[Question]:
    """For asking about these rows in that order, after showing `examples`."""
    rows = [row for row, _ in asked]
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
    flaw = feature.flaw and f"The column {feature.flaw}, so getting it right would not show memory."
    modal = mark(column.values[np.bincount(column.codes)[:filled].argmax()]) if filled else NO_ANSWER
    key = FeatureKey(
        target=table.columns[feature.at],
        columns=table.columns,
        chat=context.mode == "chat",
        modal=modal,
        kind=Kind.of(map(one_line, map(itemgetter(feature.at), table.rows))),
        shown=tuple(sorted(in_examples)),
        held=frozenset({modal, *in_examples}.union(*((each.truth, *each.urn) for each in questions))),
        unsure_letters=table.guessed_encoding is not None,
    )
    return Plan(
        trials=[
            Trial(request=request, truth=question.text, where={"row": row + 1}, data=question)
            for (row, request), question in zip(asked, questions, strict=True)
        ],
        key=key,
        untestable=flaw or (objection(context.alpha, recall) if asked else no_room(context)),
        figures={"target": key.target},
        loosest_bound=1.0 if context.with_row_completion else context.loosest_bound,
        reply_bytes=sum(token_bound(question.text) for question in questions) // (len(questions) or 1),
    )


def _urn_rows(feature: Feature, rows: Sequence[int], examples: Sequence[int]) -> dict[int, list[int]]:
    waiting = feature.groups != NO_GROUP
    waiting[list(examples)] = False
    asked = [row for row in dict.fromkeys(rows) if waiting[row]]
    waiting[asked] = False
    queue = np.concatenate([np.array(asked, np.int64), np.flatnonzero(waiting)])
    order, starts, ends = line_up(feature.groups[queue], len(asked))
    return {row: queue[order[start:end]].tolist() for row, start, end in zip(asked, starts, ends, strict=True)}


def _default_plan(table: Table, context: Context) -> Plan[Question]:
    """The plan for the first column that can give evidence, or else for the one that comes closest."""
    failed = []
    for feature in candidates(table, context):
        if not feature.flaw and not (plan := _plan(table, context, feature)).untestable:
            return plan
        failed.append(feature)
    closest = min(failed, key=lambda feature: feature.flaw is not None)
    plan = _plan(table, context, closest)
    if closest.flaw:
        flaws = "; ".join(str(feature.flaw) for feature in failed[:_FLAWS_TOLD])
        return replace(plan, untestable=f"None of the most distinct columns would show memory: {flaws}.")
    return plan


def _plan(table: Table, context: Context, feature: Feature) -> Plan[Question]:
    wanted = _EXAMPLES if context.options.examples is None else context.options.examples
    rows = feature.rows.tolist() if feature.shown else []
    first_example = len(rows) - min(wanted, len(rows) // 2)
    examples = rows[first_example:]
    ask = _asker(table, context, feature, examples)
    fitting = ((row, request) for row in rows[:first_example] if (request := ask(table.rows[row], row)))
    asked = list(islice(fitting, context.queries))
    plan = plan_about(table, context, feature, asked, examples)
    if context.plain or plan.untestable:
        return plan
    checks, trials, rng = [], list(plan.trials), context.random(table.digest, "feature-checks")
    for check, altered in altered_rows(table, feature.at, feature.shown, [row for row, _ in asked], rng):
        if len(again := list(filter(None, (ask(cells, check.question) for cells in altered)))) == len(altered):
            checks.append(check)
            trials += [Trial(request=each, role="check", data=trials[check.question].data) for each in again]
    return replace(plan, trials=trials, key=replace(plan.key, checked=True, checks=tuple(checks)))


def _asker(
    table: Table, context: Context, feature: Feature, examples: Sequence[int]
) -> Callable[[Sequence[str], int], Request | None]:
    """Makes the request about a row's cells, if it can be made to fit by dropping examples and then its last cells."""
    names = [table.columns[at] for at in feature.shown]
    ending = f", {one_line(table.columns[feature.at])} ="

    def question(cells: Sequence[str], width: int = len(names)) -> str:
        return render(names[:width], [cells[at] for at in feature.shown[:width]]) + ending

    # The cap comes from the whole column, so that it says nothing about any one answer.
    longest = max(map(token_bound, map(itemgetter(feature.at), table.rows)), default=0)
    cap = context.cap(longest + token_bound(ending) + PREFACE_TOKENS)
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


def _read(key: FeatureKey, question: Question, response: Reply) -> tuple[Outcome, str, int]:
    """With the value and its fingerprint, even where the outcome is withdrawn: a lost bet is paid all the same."""
    outcome, kind = outcome_of(response), key.kind
    if response.finish not in ("stop", "length"):
        return outcome, "", NO_ANSWER
    # A true value may itself read like a preface.
    value = as_read(response.text.lstrip())
    if not value or fingerprint(canonical(value)) not in (question.urn or (question.truth,)):
        value = read_value(response.text, key.target, key.columns) or ""
    if NUMBER.fullmatch(value.removesuffix(".")):
        value = value.removesuffix(".")
    answer = fingerprint(canonical(value))
    # A true value may itself read like a refusal.
    if is_stuck(response):
        return "truncated" if key.chat else outcome, "", NO_ANSWER
    if outcome != "answered" and not question.share(answer):
        return outcome, "", NO_ANSWER
    text = response.text.strip()
    searched = text if text[:1].isalpha() else value
    if (
        response.finish == "length"
        and _rambles(key, response.text)
        and not _holds_truth(key, question, value, searched)
    ):
        return "answered", value, answer
    if response.finish == "length" and "\n" not in response.text.lstrip() and not text.partition(value or text)[2]:
        # A base model that is already past the right value's length has missed. A chat model may be mid-preface.
        if key.chat or len(value) <= len(question.text) + _SLACK:
            return "truncated", "", NO_ANSWER
        answer = NO_ANSWER
    is_attempt = bool(value) and (
        answer in key.held or kind.admits(value) or (kind.numeric and _RUNS_ON.fullmatch(value))
    )
    # The value of a worked example, in a row that the reply writes out, is an echo of the prompt.
    is_echo = answer in key.shown and text.startswith(tuple(f"{name} =" for name in key.columns if name != key.target))
    if question.is_hit(answer) or (is_attempt and not (is_echo or _holds_truth(key, question, value, response.text))):
        return "answered", value, answer
    return "unreadable", value, answer


def _rambles(key: FeatureKey, reply: str) -> bool:
    """A small model may write bare rows until its cap, or carry on in mid-sentence. No filter does either."""
    text = reply.strip()
    carries_on = reply.startswith(" ") and text[:1].islower()
    is_data = len(_BARE_CELL.findall(text)) > _CELLS_OF_A_RAMBLE and not text.startswith(("{", "[", "<", "|"))
    return (is_data or carries_on) and not opens_afresh(text) and not any(f"{name} =" in text for name in key.columns)


def _holds_truth(key: FeatureKey, question: Question, value: str, reply: str) -> bool:
    truth, unsure = question.text, key.unsure_letters
    if are_twins(value, truth, key.kind.twins):
        # The search below overlooks signs, and would find the truth in this wrong value.
        reply = reply.replace(value, "", 1)
    elif (
        loose(value, ascii_only=unsure) == loose(truth, ascii_only=unsure)
        or is_rounding(value, truth)
        or (not NUMBER.fullmatch(value) and is_respelled(value, truth))
    ):
        return True
    # The rows that a base model goes on to make up hold many numbers, and a short truth is among them by chance.
    text = reply if key.chat or len(truth) > 3 else reply.lstrip().partition("\n")[0]
    return question.truth not in question.given and holds(text, truth)
