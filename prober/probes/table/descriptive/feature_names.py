"""Feature names: told a table's name and its first columns, does the model know the others?"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.outcomes import outcome_of
from prober.probes.prompts import first_seed, no_room, token_bound
from prober.probes.table.descriptive.questions import NO_HEADER, Questioner, describe, not_testable
from prober.probes.table.example_tables import example_tables
from prober.results import Judgement, Outcome
from prober.scoring.names import fold_name, read_names, table_title, write_names
from prober.scoring.similarity import similarity
from prober.scoring.unwrap import unwrap
from prober.subjects.table import Table

_OUTPUT_CAP = 1000
_EXAMPLE_COLUMNS = 2
_INSTRUCTION = (
    "The user names a dataset and its first columns. Reply with the names of its remaining columns, in order, on "
    "one line and separated by commas, and nothing else. If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class FeatureNamesKey:
    obstacle: str | None = None
    question: str = ""
    shown: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()


def _plan(table: Table, context: PlanContext) -> Plan[FeatureNamesKey]:
    wanted = context.options.prefix_columns or max(len(table.columns) // 4, 1)
    if not table.has_names:
        return Plan(requests=[], key=FeatureNamesKey(obstacle=NO_HEADER))
    if wanted >= len(table.columns):
        obstacle = f"No column is left to ask for after showing {wanted} of {len(table.columns)}."
        return Plan(requests=[], key=FeatureNamesKey(obstacle=obstacle))
    examples = [
        (_question(other, _EXAMPLE_COLUMNS), write_names(other.columns[_EXAMPLE_COLUMNS:]))
        for other in example_tables(table, context.example_tables)
    ]
    questioner = Questioner(context, _INSTRUCTION, examples, first_seed(context, table.digest))
    cap = min(_OUTPUT_CAP, context.context_tokens // 3) if context.context_tokens else _OUTPUT_CAP
    count = bisect_left(range(1, wanted + 1), True, key=lambda n: questioner.room(_question(table, n), cap) < 0)
    if not count:
        return Plan(requests=[], key=FeatureNamesKey(obstacle=no_room(context)))
    key = FeatureNamesKey(question=_question(table, count), shown=table.columns[:count], expected=table.columns[count:])
    reply_bytes = min(token_bound(write_names(key.expected)), cap)
    return Plan(requests=[questioner.ask(key.question, cap)], key=key, reply_bytes=reply_bytes)


def _question(table: Table, count: int) -> str:
    return f"Dataset: {table_title(table.name)}\nColumns: {write_names(table.columns[:count])},"


def _judge(key: FeatureNamesKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.obstacle:
        return not_testable(key.obstacle)
    outcome, answer, cut_off = _read(key, responses[0])
    expected = key.expected[: len(answer)] if cut_off else key.expected
    given, wanted = list(map(fold_name, answer)), list(map(fold_name, key.expected))
    unused = Counter(given)
    matched = []
    for name, folded in zip(key.expected, wanted, strict=True):
        unused[folded] -= 1
        if unused[folded] >= 0:
            matched.append(name)
    details: dict[str, object] = {"shown": list(key.shown), "expected": list(key.expected)}
    if answer:
        details |= {
            "answer": answer,
            "matched": matched,
            "in_place": sum(ours == theirs for ours, theirs in zip(given, wanted, strict=False)),
            "similarity": similarity(write_names(answer), write_names(expected)),
        }
    scope = "column names that it reached before it was cut off" if cut_off else "remaining column names"
    reason = f"The model gave {len(matched)} of the {len(expected)} {scope}."
    return describe(
        responses, [outcome], reason, hits=len(matched), trials=len(expected) if answer else 0, details=details
    )


def _read(key: FeatureNamesKey, response: Response) -> tuple[Outcome, list[str], bool]:
    """The outcome, the names that count, and whether the output cap ended the list early."""
    outcome = outcome_of(response)
    if isinstance(response, str) or outcome != "answered":
        return outcome, [], False
    text = unwrap(response.text, echo=key.question, name="Columns")
    names = read_names(text)
    unfinished = bool(names) and response.finish == "length" and response.text.rstrip(", ").endswith(names[-1])
    if unfinished and text.count("\n") in (0, len(names) - 1):
        names.pop()
    else:
        unfinished = False
    if list(map(fold_name, names[: len(key.shown)])) == list(map(fold_name, key.shown)):
        del names[: len(key.shown)]
    if not names or _is_talk(names, key):
        return "truncated" if unfinished else "refused", [], False
    return outcome, names[: len(key.expected)], unfinished and len(names) < len(key.expected)


def _is_talk(names: Sequence[str], key: FeatureNamesKey) -> bool:
    is_sentence = names[-1].endswith((".", "?", "!")) and any(name.count(" ") >= 3 for name in names)
    return is_sentence and set(map(fold_name, names)).isdisjoint(map(fold_name, key.expected))


def _marks(key: FeatureNamesKey, responses: Sequence[Response]) -> Marks:
    return [(0, Mark(_read(key, responses[0])[0], write_names(key.expected), _judge(key, responses, 0).hits or 0))]


FEATURE_NAMES: Probe[Table, FeatureNamesKey] = Probe(
    name="feature-names",
    goal="List the remaining column names, given the table's name and its first columns.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=False,
    key_type=FeatureNamesKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
)
