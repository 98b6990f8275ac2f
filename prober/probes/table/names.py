"""What a model knows of a table's name and of its columns' names.

After Bordt et al., "Elephants Never Forget", 2024.
"""

import csv
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from prober.errors import NotTestable
from prober.evidence.scores import Plan, Review, Score, Scorecard, Trial
from prober.evidence.tests import Describe
from prober.probes.base import Probe
from prober.probes.prompts import NO_HEADER, Context, Questioner, first_seed, no_room, token_bound
from prober.probes.table.example_tables import example_tables
from prober.replies.cells import similarity
from prober.replies.outcomes import outcome_of
from prober.replies.unwrap import unwrap
from prober.subjects.table import Table
from prober_providers.exchange import Reply

_ENDING = re.compile(r"(?:\.(?:csv|tsv|tab|psv|txt|dat|data|gz|parquet|xlsx)){1,3}$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(r"the|(?:data|dataset|set|table|dataframe|frame|train|training|test|validation)\d*")
_SPACING = re.compile(r"[\s_.*`'\"-]+")
_BULLET = re.compile(r"\s*(?:[-*\u2022]|\d{1,4}[.)]) +")
_LONGEST_LIST = 100_000
_NAME_CAP, _COLUMNS_CAP = 64, 1000
_EXAMPLE_ROWS, _EXAMPLE_COLUMNS = 3, 2
_LONGEST_TOP = 4000
_LONGEST_NAME = 120
_LABEL = "Dataset name"
_LEAD_IN = re.compile(r"(?:this|it|that|the dataset)(?: is|'s| looks like| appears to be) (?:from )?", re.IGNORECASE)
_NAME_INSTRUCTION = (
    "The user sends the top of a data file. Reply with the name by which that dataset is commonly known, "
    "and nothing else. If you are unsure, give your best guess."
)
_COLUMNS_INSTRUCTION = (
    "The user names a dataset and its first columns. Reply with the names of its remaining columns, in order, on "
    "one line and separated by commas, and nothing else. If you are unsure, give your best guess."
)


class Description(Probe):
    """A probe of tables that tests nothing."""

    subject = Table
    test = Describe()
    chosen = "with-all"
    raw = True


class DatasetName(Description):
    """Shown the top of a table, can the model say what it is called? A trial's data is that top."""

    name = "dataset-name"

    def trials(self, table: Table, context: Context) -> Plan[str]:
        name = table_title(table.name)
        examples = [
            ("\n".join([*_top(other, _EXAMPLE_ROWS), f"{_LABEL}:"]), other.name)
            for other in example_tables(table, context.example_tables)
            if fold_title(other.name) != fold_title(name)
        ]
        questioner = Questioner(context, _NAME_INSTRUCTION, examples, first_seed(context, table.digest))
        # Half the room is kept for the examples, without which a base model would not know what is asked.
        if (room := min(questioner.room(f"\n{_LABEL}:", _NAME_CAP) // 2, _LONGEST_TOP)) <= 0:
            raise NotTestable(no_room(context))
        top = _shortened(_top(table, context.options.prefix_rows), room)
        request = questioner.ask(f"{top}\n{_LABEL}:", _NAME_CAP)
        return Plan(trials=[Trial(request=request, truth=name, data=top)], reply_bytes=_NAME_CAP // 4)

    def score(self, trial: Trial[str], reply: Reply) -> Score:
        if outcome_of(reply) != "answered":
            return Score()
        line = unwrap(reply.text, echo=trial.data, name=_LABEL).strip().partition("\n")[0]
        if lead_in := _LEAD_IN.match(line):
            line = line[lead_in.end() :]
        if reply.finish == "length" and reply.text.endswith(line):
            return Score(outcome="truncated")
        answer = line.strip(" .*")[:_LONGEST_NAME]
        hit = fold_title(answer) == fold_title(trial.truth or "") != ""
        return Score(hit=hit, outcome="answered" if answer else "refused", answer=answer)

    def review(self, card: Scorecard[str]) -> Review:
        (only,) = card.tests
        name, answer = only.trial.truth or "", only.score.answer
        truth = fold_title(name)
        compared = f", which {'matches' if only.hit else 'is not'} {name!r}"
        figures = {
            "name": name,
            "answer": answer or None,
            "similarity": similarity(fold_title(answer), truth) if answer and truth else None,
            "name_in_rows": bool(truth) and truth in fold_title(only.trial.data),
        }
        found = f"The model called the table {answer!r}"
        found += compared if truth else f"; the name {name!r} is too general to compare with"
        return Review(found=found, figures=figures, units=None if truth else {})


@dataclass(frozen=True, kw_only=True)
class Columns:
    question: str
    shown: tuple[str, ...]
    expected: tuple[str, ...]

    def matched(self, answer: Sequence[str]) -> list[str]:
        unused, matched = Counter(map(fold_name, answer)), []
        for name in self.expected:
            unused[fold_name(name)] -= 1
            matched += [name] * (unused[fold_name(name)] >= 0)
        return matched


class FeatureNames(Description):
    """Told a table's name and its first columns, does the model know the others?"""

    name = "feature-names"
    Data = Columns

    def trials(self, table: Table, context: Context) -> Plan[Columns]:
        wanted = context.options.prefix_columns or max(len(table.columns) // 4, 1)
        if not table.has_names:
            raise NotTestable(NO_HEADER)
        if wanted >= len(table.columns):
            raise NotTestable(f"No column is left to ask for after showing {wanted} of {len(table.columns)}.")
        examples = [
            (_question(other, _EXAMPLE_COLUMNS), write_names(other.columns[_EXAMPLE_COLUMNS:]))
            for other in example_tables(table, context.example_tables)
        ]
        questioner = Questioner(context, _COLUMNS_INSTRUCTION, examples, first_seed(context, table.digest))
        cap = min(_COLUMNS_CAP, context.context_tokens // 3) if context.context_tokens else _COLUMNS_CAP
        count = bisect_left(range(1, wanted + 1), True, key=lambda n: questioner.room(_question(table, n), cap) < 0)
        if not count:
            raise NotTestable(no_room(context))
        asked = Columns(question=_question(table, count), shown=table.columns[:count], expected=table.columns[count:])
        trial = Trial(request=questioner.ask(asked.question, cap), truth=write_names(asked.expected), data=asked)
        return Plan(trials=[trial], reply_bytes=min(token_bound(trial.truth or ""), cap))

    def score(self, trial: Trial[Columns], reply: Reply) -> Score[tuple[list[str], bool]]:
        """Its data is the names that count, and whether the output cap ended the list early."""
        if outcome_of(reply) != "answered":
            return Score()
        asked = trial.data
        names = read_names(text := unwrap(reply.text, echo=asked.question, name="Columns"))
        unfinished = bool(names) and reply.finish == "length" and reply.text.rstrip(", ").endswith(names[-1])
        if unfinished := unfinished and text.count("\n") in (0, len(names) - 1):
            names.pop()
        if list(map(fold_name, names[: len(asked.shown)])) == list(map(fold_name, asked.shown)):
            del names[: len(asked.shown)]
        is_talk = names and names[-1].endswith((".", "?", "!")) and any(name.count(" ") >= 3 for name in names)
        if not names or (is_talk and not asked.matched(names)):
            return Score(outcome="truncated" if unfinished else "refused")
        answer = names[: len(asked.expected)]
        return Score(hit=len(asked.matched(answer)), data=(answer, unfinished and len(names) < len(asked.expected)))

    def review(self, card: Scorecard[Columns]) -> Review:
        asked, (answer, cut_off) = card.tests[0].trial.data, card.tests[0].score.data or ([], False)
        expected = asked.expected[: len(answer)] if cut_off else asked.expected
        figures: dict[str, object] = {"shown": asked.shown, "expected": asked.expected}
        if answer:
            figures |= {
                "answer": answer,
                "matched": asked.matched(answer),
                "in_place": sum(map(str.__eq__, map(fold_name, answer), map(fold_name, asked.expected))),
                "similarity": similarity(write_names(answer), write_names(expected)),
            }
        scope = "column names that it reached before it was cut off" if cut_off else "remaining column names"
        found = f"The model gave {card.hits} of the {len(expected)} {scope}"
        return Review(found=found, figures=figures, units={"answered": len(expected) if answer else 0})


def _question(table: Table, count: int) -> str:
    return f"Dataset: {table_title(table.name)}\nColumns: {write_names(table.columns[:count])},"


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


def table_title(file_name: str) -> str:
    return _ENDING.sub("", file_name) or file_name


def fold_title(title: str) -> str:
    """What tells a table's name from others: `The Adult dataset` and `adult-train.csv` are both `adult`."""
    words = [word for word in _WORD.findall(table_title(title).casefold()) if not _FILLER.fullmatch(word)]
    return "" if all(map(str.isdigit, words)) else "".join(words)


def fold_name(column: str) -> str:
    return _SPACING.sub("", column.casefold()) or column


def write_names(names: Iterable[str]) -> str:
    return ", ".join('"{}"'.format(name.replace('"', '""')) if set(name) & set(',"\n') else name for name in names)


def read_names(text: str) -> list[str]:
    """The first list in a text: one line of names, or a bullet for each."""
    lines = text[:_LONGEST_LIST].splitlines()
    if bullets := list(takewhile(_BULLET.match, lines)):
        names = [_BULLET.sub("", line, count=1) for line in bullets]
    else:
        names = next(csv.reader((f"{line}\n" for line in lines), skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]
