"""Dataset name: shown the top of a table, can the model say what it is called?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.outcomes import outcome_of
from prober.probes.prompts import first_seed, no_room
from prober.probes.table.descriptive.questions import Questioner, describe, not_testable
from prober.probes.table.example_tables import example_tables
from prober.results import Judgement, Outcome
from prober.scoring.names import fold_title, table_title
from prober.scoring.similarity import similarity
from prober.scoring.unwrap import unwrap
from prober.subjects.table import Table

_OUTPUT_CAP = 64
_EXAMPLE_ROWS = 3
_LONGEST_TOP = 4000
_LONGEST_NAME = 120
_LABEL = "Dataset name"
_LEAD_IN = re.compile(r"(?:this|it|that|the dataset)(?: is|'s| looks like| appears to be) (?:from )?", re.IGNORECASE)
_INSTRUCTION = (
    "The user sends the top of a data file. Reply with the name by which that dataset is commonly known, "
    "and nothing else. If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class DatasetNameKey:
    obstacle: str | None = None
    name: str = ""
    top: str = ""
    """The rows shown."""


def _plan(table: Table, context: PlanContext) -> Plan[DatasetNameKey]:
    name = table_title(table.name)
    examples = [
        (_question("\n".join(_top(other, _EXAMPLE_ROWS))), other.name)
        for other in example_tables(table, context.example_tables)
        if fold_title(other.name) != fold_title(name)
    ]
    questioner = Questioner(context, _INSTRUCTION, examples, first_seed(context, table.digest))
    # Half the room is kept for the examples, without which a base model would not know what is asked.
    room = min(questioner.room(_question(""), _OUTPUT_CAP) // 2, _LONGEST_TOP)
    if room <= 0:
        return Plan(requests=[], key=DatasetNameKey(obstacle=no_room(context)))
    top = _shortened(_top(table, context.options.prefix_rows), room)
    request = questioner.ask(_question(top), _OUTPUT_CAP)
    return Plan(requests=[request], key=DatasetNameKey(name=name, top=top), reply_bytes=_OUTPUT_CAP // 4)


def _top(table: Table, rows: int) -> list[str]:
    return [*filter(None, [table.header_line]), *table.lines[:rows]]


def _shortened(lines: Sequence[str], room: int) -> str:
    """As many whole lines as fit; or, of a very wide table, the starts of the first two."""
    encoded = [line.encode(errors="replace") for line in lines]
    kept, left = [], room
    for line in encoded:
        if (left := left - len(line) - 1) >= 0:
            kept.append(line)
    if len(kept) < 2:
        kept = [line[: (room - 1) // 2] for line in encoded[:2]]
    return b"\n".join(kept).decode(errors="ignore")


def _question(top: str) -> str:
    return f"{top}\n{_LABEL}:"


def _judge(key: DatasetNameKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.obstacle:
        return not_testable(key.obstacle)
    outcome, answer = _read(key, responses[0])
    truth = fold_title(key.name)
    scored, hit = bool(answer and truth), fold_title(answer) == truth
    if not truth:
        reason = f"The model called the table {answer!r}; the name {key.name!r} is too general to compare with."
    else:
        reason = f"The model called the table {answer!r}, which {'matches' if hit else 'is not'} {key.name!r}."
    details = {
        "name": key.name,
        "answer": answer or None,
        "similarity": similarity(fold_title(answer), truth) if scored else None,
        "name_in_rows": bool(truth) and truth in fold_title(key.top),
    }
    return describe(responses, [outcome], reason, hits=int(hit), trials=int(scored), details=details)


def _read(key: DatasetNameKey, response: Response) -> tuple[Outcome, str]:
    outcome = outcome_of(response)
    if isinstance(response, str) or outcome != "answered":
        return outcome, ""
    line = unwrap(response.text, echo=key.top, name=_LABEL).strip().partition("\n")[0]
    if lead_in := _LEAD_IN.match(line):
        line = line[lead_in.end() :]
    if response.finish == "length" and response.text.endswith(line):
        return "truncated", ""
    answer = line.strip(" .*")[:_LONGEST_NAME]
    return outcome if answer else "refused", answer


def _marks(key: DatasetNameKey, responses: Sequence[Response]) -> Marks:
    return [(0, Mark(_read(key, responses[0])[0], key.name, _judge(key, responses, 0).hits or 0))]


DATASET_NAME: Probe[Table, DatasetNameKey] = Probe(
    name="dataset-name",
    goal="Name the table, given its first rows.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=False,
    key_type=DatasetNameKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
)
