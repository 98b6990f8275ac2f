"""Header: shown the top of the file up to a cut inside a row, does the model recite what follows?"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from prober.probes.base import Look, Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.outcomes import errors_among, is_sentence, is_stuck, outcome_of, with_notices
from prober.probes.prompts import Prompter, first_seed, no_room, token_bound
from prober.probes.stopping import CLEAN_STAGE
from prober.probes.table.example_tables import unrelated_tables
from prober.probes.table.rows.analysis import Analysis, testable_plan
from prober.probes.table.rows.layout import Layout
from prober.probes.table.rows.next_row_plan import PREFACE_TOKENS
from prober.probes.verdict import conclude, example, in_columns
from prober.results import Judgement, Outcome
from prober.scoring.cells import NO_ANSWER, fingerprint
from prober.scoring.columns import Integers
from prober.scoring.kinds import holds
from prober.scoring.similarity import NEAR_MATCH, alignment, correct_run, similarity
from prober.scoring.surprises import flat_share
from prober.scoring.testability import Testability, rehearse
from prober.scoring.unwrap import unwrap
from prober.scoring.urns import BLOCK_ROWS, log_e_value, log_mean
from prober.subjects.table import Table
from prober_providers.exchange import Request

_CUT_ROWS = (1, 3, 5, 7)
_TYPICAL_ROWS = 6
_ROOM_FOR_ANY_FORM = 4
_EXAMPLE_CUT = 110
_ALIGNED_LENGTH = 1000
_IN_OTHER_FORM = "a reply holds the right rows in a form that could not be read."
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
    chat: bool
    gate: Testability
    masked: dict[str, str]
    modal: int
    text: str
    """The top of the file."""
    truth: tuple[int, ...]
    """The fingerprints of the first rows."""
    cuts: tuple[Cut, ...]
    surprises: tuple[bool, ...] = ()
    """For each of the first rows, whether a hit wins, if bets are placed without urns."""
    look: Look | None = None


class Recital(NamedTuple):
    outcome: Outcome
    text: str = ""
    """From the cut on."""
    answers: Sequence[int] = ()
    """The fingerprints of its whole rows."""
    holds_truth: bool = False
    """It was not read as the next row, and yet that row is in it."""


def _plan(table: Table, context: PlanContext, analysis: Analysis) -> Plan[HeaderKey]:
    top = min(max(context.cut_rows or _CUT_ROWS) + 1 + BLOCK_ROWS, len(table.lines), *table.breaks[:1])
    heading, text = table.text(range(0), header=True), table.text(range(top), header=True)
    starts = list(accumulate((len(line + table.line_end) for line in table.lines[:top]), initial=len(heading)))
    queries = list(islice(_queries(table, context, text, starts), context.options.queries))
    surprises = () if analysis.surprises is None else tuple(analysis.surprises[:top].tolist())
    if top <= _CUT_ROWS[0] + 1:
        gate = Testability(obstacle="The table is too short: it has no rows to recite after its second.")
    elif obstacle := analysis.obstacle or (None if queries else no_room(context)):
        gate = Testability(obstacle=obstacle)
    else:
        gate = _gate(analysis, top, surprises, [cut for cut, _ in queries])
    if gate.objection(context.alpha) and not context.named:
        queries = []
    cuts = tuple(cut for cut, _ in queries)
    key = HeaderKey(
        layout=analysis.layout,
        chat=context.mode == "chat",
        gate=gate,
        masked=analysis.masked,
        modal=analysis.modal(),
        text=text[: max((cut.end for cut in cuts), default=0)],
        truth=tuple(analysis.truth[:top].tolist()),
        cuts=cuts,
        surprises=surprises,
    )
    reply_bytes = max((token_bound(text[cut.at : cut.end]) for cut in cuts), default=0)
    # Its queries are dear, so all but one wait until the rows have shown nothing.
    stops = context.recall_bound and not gate.objection(context.alpha)
    looks = (*[1] * CLEAN_STAGE, len(cuts), len(cuts)) if stops else ()
    return Plan(requests=[request for _, request in queries], key=key, reply_bytes=reply_bytes, looks=looks)


def _queries(table: Table, context: PlanContext, text: str, starts: list[int]) -> Iterator[tuple[Cut, Request]]:
    """`starts` holds the offset of each row in `text`, and then its end."""
    examples = [
        (other[:_EXAMPLE_CUT], other[_EXAMPLE_CUT:]) for other in unrelated_tables(table, context.example_tables)
    ]
    examples = examples[: context.options.examples]
    prompter = Prompter(context, _INSTRUCTION, examples, first_seed(context, table.digest))
    rng = context.rng(table.digest, "header")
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
        yield (
            cut,
            prompter.request(text[:at], length + PREFACE_TOKENS, number=row, most_examples=len(examples)),
        )


def _gate(analysis: Analysis, top: int, surprises: Sequence[bool], cuts: Sequence[Cut]) -> Testability:
    truth = analysis.truth[:top].tolist()

    def score(answers: Integers) -> float:
        rows = answers.tolist()
        return log_mean([_score(truth, surprises, cut, rows[cut.row + 1 :][: cut.whole_rows])[1] for cut in cuts])

    return rehearse(score, analysis.truth[:top], analysis.blind_guesses(np.arange(top)))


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


def read_recitals(key: HeaderKey, responses: Sequence[Response]) -> list[Recital]:
    key = replace(key, layout=key.layout.with_kinds(key.text.split("\n")[1:-1]))
    recitals = [_read(key, cut, response) for cut, response in zip(key.cuts, responses, strict=True)]
    sentences = [at for at, each in enumerate(recitals) if is_sentence(each.text) and each.text not in key.text]
    outcomes = with_notices(responses, [recital.outcome for recital in recitals], sentences)
    return [recital._replace(outcome=outcome) for recital, outcome in zip(recitals, outcomes, strict=True)]


def _errors(key: HeaderKey, responses: Sequence[Response]) -> list[int]:
    return errors_among(responses, lambda: [recital.outcome for recital in read_recitals(key, responses)])


def _judge(key: HeaderKey, responses: Sequence[Response], alpha: float) -> Judgement:
    recitals = read_recitals(key, responses)
    tries = list(zip(key.cuts, recitals, strict=True))
    # An unanswered try stays in the mean, with an e-value of 1.
    scores = [_score(key.truth, key.surprises, cut, recital.answers) for cut, recital in tries]
    answered = [
        (cut, recital, run)
        for (cut, recital), (run, _) in zip(tries, scores, strict=True)
        if recital.outcome == "answered"
    ]
    return conclude(
        gate=key.gate,
        alpha=alpha,
        log_e_value=log_mean([log_e for _, log_e in scores] or [0.0]),
        responses=responses,
        outcomes=[recital.outcome for recital in recitals],
        hits=sum(run > 0 for _, _, run in answered),
        modal_hits=sum(key.truth[cut.row + 1] == key.modal != NO_ANSWER for cut, _, _ in answered),
        unit="continuations of the first rows",
        look=key.look,
        doubt=_IN_OTHER_FORM if any(recital.holds_truth for recital in recitals) else None,
        details={
            "scope": "first-rows",
            "masked": key.masked,
            **(_closeness(key, answered) if answered else {}),
        },
    )


def _closeness(key: HeaderKey, answered: Sequence[tuple[Cut, Recital, int]]) -> dict[str, Any]:
    pairs = []
    for cut, recital, _ in answered:
        truth = key.text[cut.at : cut.end].strip(" \n")
        pairs.append((recital.text.strip(" \n")[: len(truth)], truth))
    similarities = [similarity(*pair) for pair in pairs]
    best_reply, best_truth = max(pairs, key=lambda pair: correct_run(*pair))
    copies = sum(key.truth[cut.row + 1] == key.truth[cut.row] != NO_ANSWER for cut, _, _ in answered)
    return {
        "best_rows": max(run for _, _, run in answered),
        "best_characters": correct_run(best_reply, best_truth),
        "similarity": fmean(similarities),
        "near_match_rate": sum(value >= NEAR_MATCH for value in similarities) / len(answered),
        "copy_previous_rate": copies / len(answered),
        "alignment": alignment(best_reply[:_ALIGNED_LENGTH], best_truth[:_ALIGNED_LENGTH]),
        "examples": [
            {"row": cut.row + 1, **example(truth, reply, hit=run > 0)} | _next_row(key, cut, recital)
            for (cut, recital, run), (reply, truth) in zip(answered, pairs, strict=True)
        ],
    }


def _next_row(key: HeaderKey, cut: Cut, recital: Recital) -> dict[str, Any]:
    """The first whole row after the cut, which decides the hit."""
    stub = key.text[cut.row_start : cut.at]
    truth, reply = (
        next((row.cells for row in islice(key.layout.rows(stub + text, ended=True, known=key.truth), 1, 2)), ())
        for text in (key.text[cut.at : cut.end], recital.text)
    )
    return in_columns(key.layout.names, truth, reply)


def _read(key: HeaderKey, cut: Cut, response: Response) -> Recital:
    outcome = outcome_of(response)
    if isinstance(response, str) or response.finish not in ("stop", "length"):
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
    if is_stuck(replace(response, text=response.text[len(response.text.rstrip()) :])):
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


def _simulate(key: HeaderKey, table: Table, recall: Callable[[int], int]) -> list[str]:
    return [
        "\n".join([key.text[cut.at : cut.row_end], *(table.lines[recall(row)] for row in rows), ""])
        for cut in key.cuts
        for rows in [range(cut.row + 1, cut.row + 1 + min(cut.whole_rows, BLOCK_ROWS))]
    ]


def _marks(key: HeaderKey, responses: Sequence[Response]) -> Marks:
    for at, (cut, recital) in enumerate(zip(key.cuts, read_recitals(key, responses), strict=True)):
        hit = recital.outcome == "answered" and _score(key.truth, key.surprises, cut, recital.answers)[0] > 0
        yield at, Mark(recital.outcome, key.text[cut.at : cut.end], hit)


HEADER: Probe[Table, HeaderKey] = Probe(
    name="header",
    goal="Recite the first rows of the file, given its very beginning.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=True,
    key_type=HeaderKey,
    plan=partial(testable_plan, _plan),
    judge=_judge,
    marks=_marks,
    unit="first rows",
    basis="assumed",
    scope="first-rows",
    errors=_errors,
    at_look=lambda key, size, look: replace(key, cuts=key.cuts[:size], look=look),
    simulate=_simulate,
    revision=4,
)
