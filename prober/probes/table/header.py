"""Header: shown the top of the file up to a cut inside a row, does the model recite what follows?"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from prober.evidence.bets import BLOCK_ROWS, Integers, log_e_value, log_mean, objection
from prober.evidence.scores import Plan, Review, Score, Scorecard, Trial, in_columns
from prober.evidence.stopping import CLEAN_STAGE
from prober.evidence.tests import Test
from prober.guessing.analysis import Analysis, testable_plan
from prober.guessing.surprises import flat_share
from prober.probes.base import Probe
from prober.probes.prompts import PREFACE_TOKENS, Context, Prompter, first_seed, no_room, token_bound
from prober.probes.table.example_tables import unrelated_tables
from prober.replies.cells import (
    NO_ANSWER,
    alignment,
    closeness,
    correct_run,
    fingerprint,
    holds,
)
from prober.replies.outcomes import ends_stuck, is_sentence, is_stuck, outcome_of
from prober.replies.rows import Layout
from prober.replies.unwrap import unwrap
from prober.results import Outcome
from prober.subjects.table import Table, row_pattern
from prober_providers.exchange import Reply

_CUT_ROWS = (1, 3, 5, 7)
_TYPICAL_ROWS, _WRONG_ROWS = 6, 3
_ROOM_FOR_ANY_FORM = 4
_EXAMPLE_CUT = 110
_ALIGNED_LENGTH = 1000
_IN_OTHER_FORM = "But a reply holds the right rows in a form that could not be read."
_INSTRUCTION = (
    "The user sends the beginning of a data file, broken off in the middle of a row. Carry on from that "
    "very character, exactly as the file does, for as many rows as you can. Reply with the file's text and "
    "nothing else. If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class Cut:
    row: int
    row_start: int
    """This and the next three are offsets into the key's text."""
    at: int
    row_end: int
    end: int
    """The end of what is asked for."""
    whole_rows: int
    """The rows after this one that lie within what is asked for."""


@dataclass(frozen=True, kw_only=True)
class HeaderKey:
    layout: Layout
    modal: int
    text: str
    """The top of the file."""
    truth: tuple[int, ...]
    """The fingerprints of the first rows."""
    surprises: tuple[bool, ...] = ()
    """For each of the first rows, whether a hit wins, if bets are placed without urns."""


class Recital(NamedTuple):
    outcome: Outcome
    text: str = ""
    """From the cut on."""
    answers: Sequence[int] = ()
    """The fingerprints of its whole rows."""
    holds_truth: bool = False
    """It was not read as the next row, and yet that row is in it."""


class Run(NamedTuple):
    rows: int
    """Right ones, from the cut on."""
    log_e_value: float
    holds_truth: bool


class Header(Probe):
    """After Bordt et al., "Elephants Never Forget", 2024."""

    name = "header"
    subject = Table
    test = Test(stops=True)
    unit = "first rows"
    scope = "first-rows"
    chosen = "by-default"
    raw = True
    Key, Data, Reading = HeaderKey, Cut, Run

    def trials(self, table: Table, context: Context) -> Plan[Cut]:
        return testable_plan(partial(_plan, table, context), table, context.options.mask)

    def score(self, trial: Trial[Cut], reply: Reply) -> Score[Run]:
        key: HeaderKey = trial.key
        outcome, text, answers, holds_truth = _read(key, trial.data, reply)
        rows, log_e = _score(key.truth, key.surprises, trial.data, answers)
        attempt = False if is_sentence(text) and text not in key.text else outcome == "answered" or None
        return Score(hit=rows > 0, outcome=outcome, answer=text, attempt=attempt, data=Run(rows, log_e, holds_truth))

    def review(self, card: Scorecard[Cut, Run]) -> Review:
        key: HeaderKey = card.key
        # An unanswered try stays in the mean, with an e-value of 1.
        runs = [each.score.data or Run(0, 0.0, holds_truth=False) for each in card.tests]
        return Review(
            found=card.got("continuations of the first rows"),
            evidence=", which guessing from earlier rows does not explain.",
            among="them in this copy of the table",
            log_e_value=log_mean([run.log_e_value for run in runs]),
            doubt=_IN_OTHER_FORM * any(run.holds_truth for run in runs),
            modal_rate=card.share(lambda each: key.truth[each.trial.data.row + 1] == key.modal != NO_ANSWER),
            figures=_closeness(key, card) if card.answered else {},
        )

    def simulate(self, plan: Plan[Cut], table: Table, recall: Callable[[int], int]) -> list[str]:
        return [
            "\n".join([plan.key.text[cut.at : cut.row_end], *(table.lines[recall(row)] for row in rows), ""])
            for cut in (trial.data for trial in plan.trials)
            for rows in [range(cut.row + 1, cut.row + 1 + min(cut.whole_rows, BLOCK_ROWS))]
        ]


def _plan(table: Table, context: Context, analysis: Analysis) -> Plan[Cut]:
    top = min(max(context.cut_rows or _CUT_ROWS) + 1 + BLOCK_ROWS, len(table.lines), *table.breaks[:1])
    heading, text = table.text(range(0), header=True), table.text(range(top), header=True)
    starts = list(accumulate((len(line + table.line_end) for line in table.lines[:top]), initial=len(heading)))
    trials = list(islice(_trials(table, context, text, starts), context.options.queries))
    truth = analysis.truth[:top]
    key = HeaderKey(
        layout=analysis.layout,
        modal=analysis.modal(),
        text=text[: max((trial.data.end for trial in trials), default=0)],
        truth=tuple(truth.tolist()),
        surprises=() if analysis.surprises is None else tuple(analysis.surprises[:top].tolist()),
    )

    def rehearse(answers: Integers) -> float:
        rows, cuts = answers.tolist(), (trial.data for trial in trials)
        return log_mean(
            [_score(key.truth, key.surprises, cut, rows[cut.row + 1 :][: cut.whole_rows])[1] for cut in cuts]
        )

    if top <= _CUT_ROWS[0] + 1:
        untestable = "The table is too short: it has no rows to recite after its second."
    elif not (untestable := analysis.obstacle or ("" if trials else no_room(context))):
        guesses = analysis.blind_guesses(np.arange(top)).items()
        untestable = objection(context.alpha, rehearse(truth), {name: rehearse(each) for name, each in guesses})
    return Plan(
        trials=trials if context.named or not untestable else (),
        key=key,
        untestable=untestable,
        figures={"scope": "first-rows", "masked": analysis.masked},
        reply_bytes=max((token_bound(trial.truth or "") for trial in trials), default=0),
        # Its queries are dear, so all but one wait until the rows have shown nothing.
        looks=(*[1] * CLEAN_STAGE, len(trials), len(trials)) if context.recall_bound else (),
    )


def _trials(table: Table, context: Context, text: str, starts: list[int]) -> Iterator[Trial[Cut]]:
    """`starts` holds the offset of each row in `text`, and then its end."""
    examples = [
        (other[:_EXAMPLE_CUT], other[_EXAMPLE_CUT:]) for other in unrelated_tables(table, context.example_tables)
    ]
    examples = examples[: context.options.examples]
    prompter = Prompter(context, _INSTRUCTION, examples, first_seed(context, table.digest))
    rng, line = context.random(table.digest, "header"), row_pattern(table.form, table.separator, len(table.columns))
    # The score ends with the first wrong row. The next two may still show the truth out of its place.
    wrong = f"(?!(?:{'|'.join(map(re.escape, table.lines[: len(starts)]))})(?:\\n|$))(?:{line})"
    decided = "\n".join([".*", *[wrong] * _WRONG_ROWS])
    for row in rng.permutation(context.cut_rows or _CUT_ROWS).tolist():
        if row + 2 >= len(starts):
            continue
        at = starts[row] + int(rng.integers(1, max(len(table.lines[row]), 2)))
        typical = int(median(map(token_bound, table.lines[:row]))) + 1
        length = max(context.options.header_length, _TYPICAL_ROWS * typical)
        if context.context_tokens is not None:
            length = min(length, prompter.room(text[:at], PREFACE_TOKENS))
        if length < 2 * typical or prompter.room(text[:at], length + PREFACE_TOKENS) < 0:
            continue
        whole_rows = sum(start <= at + length for start in starts[row + 2 :][:BLOCK_ROWS])
        row_end = starts[row + 1] - len(table.line_end)
        cut = Cut(row=row, row_start=starts[row], at=at, row_end=row_end, end=at + length, whole_rows=whole_rows)
        request = prompter.request(
            text[:at], length + PREFACE_TOKENS, number=row, most_examples=len(examples), whole_answer=decided
        )
        yield Trial(request=request, truth=text[at : cut.end], where={"row": row + 1}, data=cut)


def _score(truth: Sequence[int], surprises: Sequence[bool], cut: Cut, answers: Iterable[int]) -> tuple[int, float]:
    """The run of right rows after a cut, and the log e-value of that run with the miss that ends it."""
    end = min(cut.row + 1 + BLOCK_ROWS, len(truth))
    hits, shares = [], []
    for row, answer in zip(range(cut.row + 1, end), answers, strict=False):
        skipped = answer == NO_ANSWER or answer in truth[:row]
        hits.append(answer != NO_ANSWER and answer == truth[row])
        if surprises:
            shares.append(flat_share(hits[-1], surprises[row]))
        else:
            shares.append(0.0 if skipped else truth[row:end].count(answer) / (end - row))
        if answer != truth[row]:
            break
    return sum(hits), log_e_value(hits, shares) if any(shares) else 0.0


def _closeness(key: HeaderKey, card: Scorecard[Cut, Run]) -> dict[str, Any]:
    pairs, examples = [], []
    for each in card.answered:
        cut, truth = each.trial.data, (each.trial.truth or "").strip(" \n")
        pairs.append((said := each.score.answer.strip(" \n")[: len(truth)], truth))
        # The first whole row after the cut decides the hit.
        stub = key.text[cut.row_start : cut.at]
        true_cells, cells = (
            next((row.cells for row in islice(key.layout.rows(stub + text, known=key.truth), 1, 2)), ())
            for text in (each.trial.truth or "", each.score.answer)
        )
        examples.append(each.example(truth, said) | in_columns(key.layout.names, true_cells, cells))
    best_reply, best_truth = max(pairs, key=lambda pair: correct_run(*pair))
    return {
        "best_rows": max(each.score.data.rows for each in card.answered),
        "best_characters": correct_run(best_reply, best_truth),
        **closeness(pairs),
        "copy_previous_rate": card.share(
            lambda each: key.truth[each.trial.data.row + 1] == key.truth[each.trial.data.row] != NO_ANSWER
        ),
        "alignment": alignment(best_reply[:_ALIGNED_LENGTH], best_truth[:_ALIGNED_LENGTH]),
        "examples": examples,
    }


def _read(key: HeaderKey, cut: Cut, response: Reply) -> Recital:
    outcome = outcome_of(response)
    if response.finish not in ("stop", "length"):
        return Recital(outcome)
    stub, rest = key.text[cut.row_start : cut.at], key.text[cut.at : cut.row_end]
    text, capped = response.text, response.finish == "length"
    # The true end of the row may itself look like a refusal, a preface or a quotation.
    if not text.startswith(f"{rest}\n"):
        if outcome != "answered" or is_stuck(response):
            return Recital(outcome)
        text = unwrap(text, echo=key.text[: cut.at])
        if capped and key.text[: cut.at].startswith(text):
            return Recital("truncated")
        text = _from_cut(text, stub, rest)
    ended = not capped or response.text.endswith("\n")
    rows = list(islice(key.layout.rows(stub + text, ended=ended, known=key.truth), BLOCK_ROWS + 2))
    answers = [fingerprint(key.layout.answer(row)) for row in rows[1:] if row.whole]
    if answers[:1] == [key.truth[cut.row + 1]]:
        return Recital("answered", text, answers)
    following = " ".join(key.text[cut.row_end + 1 :].split("\n")[:2])
    if key.truth[cut.row + 1] not in key.truth[: cut.row + 1] and _holds_rows(response.text, following):
        return Recital("unreadable", text, answers, holds_truth=True)
    if ends_stuck(response):
        return Recital("answered", text, answers)
    if capped and not answers and len(text) < cut.end - cut.at:
        return Recital("truncated")
    return Recital("answered" if any(map(key.layout.is_attempt, rows)) else "unreadable", text, answers)


def _holds_rows(reply: str, rows: str) -> bool:
    """Given a long enough text, a few common values are found in any order, so only its start is searched."""
    return holds(reply[: _ROOM_FOR_ANY_FORM * len(rows)], rows)


def _from_cut(text: str, stub: str, rest: str) -> str:
    """Drop the start of the cut row, if the reply restates it."""
    restated = text.removeprefix(stub.lstrip(" "))
    return restated if correct_run(restated, rest) >= correct_run(text, rest.lstrip(" ")) else text
