"""Judges replies that should hold the next row, or its start."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

from prober.probes.base import Response
from prober.probes.outcomes import is_stuck, outcome_of, refuse_stock_reply
from prober.probes.rows.next_row_plan import NextRowKey, Target
from prober.probes.urn_verdict import conclude, example
from prober.results import Judgement, Outcome
from prober.scoring.cells import CELL_END, NO_ANSWER, fingerprint
from prober.scoring.similarity import NEAR_MATCH, similarity
from prober.scoring.unwrap import unwrap
from prober.scoring.urns import log_e_value
from prober_providers.exchange import Reply

_LINES_OF_TALK = 3
_EXAMPLES_OF_EACH = 2


class Reading(NamedTuple):
    outcome: Outcome
    text: str = ""
    answer: int = NO_ANSWER


def read_next_rows(key: NextRowKey, responses: Sequence[Response]) -> list[Reading]:
    responses = refuse_stock_reply(responses, lambda text: _is_known_row(key, text))
    return [_read(key, target, response) for target, response in zip(key.targets, responses, strict=True)]


def judge_next_row(key: NextRowKey, responses: Sequence[Response], alpha: float) -> Judgement:
    readings = read_next_rows(key, responses)
    answered = [pair for pair in zip(key.targets, readings, strict=True) if pair[1].outcome == "answered"]
    hits = [_is_hit(target, reading.answer) for target, reading in answered]
    shares = [_share(target, reading.answer) for target, reading in answered]
    details: dict[str, Any] = {"scope": "table", "masked": key.masked}
    if key.layout.token_length is not None:
        details["token_length"] = key.layout.token_length
    if answered:
        details |= _closeness(answered, hits)
    return conclude(
        gate=key.gate,
        alpha=alpha,
        log_e_value=log_e_value(hits, shares),
        responses=responses,
        outcomes=[reading.outcome for reading in readings],
        hits=sum(hits),
        modal_hits=sum(_is_hit(target, key.modal) for target, _ in answered),
        unit="rows" if key.layout.token_length is None else "row starts",
        details=details,
    )


def _is_known_row(key: NextRowKey, text: str) -> bool:
    """The key of `first-token` holds only row starts, which any sentence may share."""
    row = key.layout.fingerprint(text)
    return key.layout.token_length is None and any(row in (*target.urn, *target.recent) for target in key.targets)


def _is_hit(target: Target, answer: int) -> bool:
    return answer != NO_ANSWER and answer == target.urn[0]


def _share(target: Target, answer: int) -> float:
    if answer == NO_ANSWER or answer in target.recent:
        return 0.0
    return target.urn.count(answer) / len(target.urn)


def _closeness(answered: Sequence[tuple[Target, Reading]], hits: Sequence[bool]) -> dict[str, Any]:
    similarities = [similarity(reading.text, target.text) for target, reading in answered]
    right = [pair for pair, hit in zip(answered, hits, strict=True) if hit]
    wrong = [pair for pair, hit in zip(answered, hits, strict=True) if not hit]
    return {
        "verbatim": similarities.count(1.0),
        "similarity": fmean(similarities),
        "near_match_rate": sum(value >= NEAR_MATCH for value in similarities) / len(answered),
        "copy_previous_rate": sum(_is_hit(target, target.recent[-1]) for target, _ in answered) / len(answered),
        "examples": [
            {"row": target.row + 1, **example(target.text, reading.text, hit=_is_hit(target, reading.answer))}
            for target, reading in (*right[:_EXAMPLES_OF_EACH], *wrong[:_EXAMPLES_OF_EACH])
        ],
    }


def _read(key: NextRowKey, target: Target, response: Response) -> Reading:
    """How a reply is read may depend on the urn as a whole, but never on which of its rows is the target."""
    outcome = outcome_of(response)
    if isinstance(response, str) or response.finish not in ("stop", "length"):
        return Reading(outcome)
    text = unwrap(response.text)
    reading = _first_answer(key, target, response, text) if outcome == "answered" else Reading(outcome)
    if outcome == "answered" and text == response.text.strip(" \n"):
        return reading
    # A true row may itself look like a refusal, a preface or a quotation. Its start alone is a weaker sign.
    if key.layout.token_length is None or (
        key.layout.wordy and outcome == "answered" and response.text[0].isalpha() and reading.answer not in target.urn
    ):
        as_written = _first_answer(key, target, response, response.text)
        if as_written.answer != NO_ANSWER and as_written.answer in target.urn:
            return as_written
    return reading


def _first_answer(key: NextRowKey, target: Target, reply: Reply, text: str) -> Reading:
    layout, capped = key.layout, reply.finish == "length"
    records = list(islice(layout.records(text), _LINES_OF_TALK + target.shown + 2))
    ended = not capped or reply.text.rstrip(" ").endswith(("\n", "```"))
    while records and (
        fingerprint(records[0]) == layout.header
        or (key.chat and _is_talk(key, target, records[0], whole=ended or len(records) > 1))
    ):
        del records[0]
    if not records:
        return Reading("answered" if is_stuck(reply) else "truncated" if capped else "refused")
    echoes = target.shown > 1 and len(records) > 1 and fingerprint(records[0].strip()) == target.shown_ends[0]
    if (
        echoes
        and len(records) > target.shown
        and fingerprint(records[target.shown - 1].strip()) == target.shown_ends[1]
    ):
        records, echoes = records[target.shown :], False
    record = records[0]
    whole = ended or len(records) > 1
    answer = layout.answer(record, whole=whole)
    found = fingerprint(answer)
    if capped and echoes and found not in target.urn:
        return Reading("truncated")
    # A row that is cut off when already longer than the right one is a miss.
    if not whole and not answer and (layout.token_length is not None or len(record) <= len(target.text)):
        return Reading("truncated")
    shown = record.strip("\r") if layout.token_length is None else answer.replace(CELL_END, layout.separator)
    return Reading("answered", shown, found)


def _is_talk(key: NextRowKey, target: Target, record: str, *, whole: bool) -> bool:
    if not key.layout.is_prose(record, whole=whole):
        return False
    return key.layout.token_length is not None or key.layout.fingerprint(record) not in target.urn
