"""A model that knows every row of a table, and the disguises in which its replies may arrive.

They were written without sight of the code that reads replies. Do not tune them to it: add new ones instead.
"""

import csv
import html
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from prober_providers.exchange import Reply, turn_texts

CHARACTERS_PER_TOKEN = 3
CHAT, BASE, BOTH = ("chat",), ("base",), ("chat", "base")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
_RAW_CELL = re.compile(r',("(?:[^"]|"")*"?|[^,]*)')


@dataclass(frozen=True, kw_only=True, eq=False)
class Query:
    """A request, as a model that reads its text understands it."""

    kind: str
    """One of header, row and cell."""
    chat: bool
    prompt: str
    """The last turn."""
    room: int
    """The output cap, in characters."""
    matches: tuple[int, ...]
    """The table's rows that are most like the last whole row shown, or like the named cells."""
    shown: tuple[tuple[str, ...], ...] = ()
    begun: str = ""
    """The part of a row with which a header prompt ends."""
    target: str = ""
    examples: tuple[str, ...] = ()
    """The target's values in the worked examples."""


class QueryReader:
    def __init__(self, table):
        self.table = table
        self.cells = np.array(table.rows, dtype=str)
        self.places = defaultdict(list)
        for at, row in enumerate(table.rows):
            self.places[row].append(at)
        names = "|".join(map(re.escape, sorted(table.columns, key=len, reverse=True)))
        self.named = re.compile(rf"(?:^|, )({names}) =(?: |$)", re.MULTILINE)

    def read(self, request, key, place):
        """The key only says where a header is cut, which column is asked for, and which of equal rows is meant."""
        texts = turn_texts(request)
        common = {
            "chat": request.messages is not None,
            "prompt": texts[-1],
            "room": request.max_tokens * CHARACTERS_PER_TOKEN,
        }
        if hasattr(key, "cuts"):
            cut = key.cuts[place]
            shown, begun = tuple(self.table.rows[: cut.row]), key.text[cut.row_start : cut.at]
            return Query(kind="header", matches=(cut.row - 1,), shown=shown, begun=begun, **common)
        if hasattr(key, "targets"):
            meant = key.targets[place].row - 1 if place < len(key.targets) else None
            return Query(kind="row", **self._rows(texts[-1], meant), **common)
        answers = [turn.content for turn in request.messages or () if turn.role == "assistant"]
        return Query(kind="cell", **self._cells(texts[-1], key.target, answers), **common)

    def _rows(self, prompt, meant):
        shown = tuple(tuple(row) for row in csv.reader(io.StringIO(prompt)) if row)
        matches = self.places.get(shown[-1]) or self._nearest(dict(zip(self.table.columns, shown[-1], strict=False)))
        return {"shown": shown, "matches": (meant,) if meant in matches else tuple(matches)}

    def _cells(self, prompt, target, examples):
        _, *parts = self.named.split(prompt)
        given = {}
        for name, value in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            if name == target:
                examples, given = [*examples, value.strip()], {}
            else:
                given[name] = value
        return {"target": target, "examples": tuple(examples), "matches": tuple(self._nearest(given))}

    def _nearest(self, given):
        places = [self.table.columns.index(name) for name in given]
        alike = (self.cells[:, places] == np.array(list(given.values()), dtype=str)).sum(axis=1)
        return np.flatnonzero(alike == alike.max()).tolist()


@lru_cache(maxsize=2**16)
def quoted(cell, separator=","):
    return '"' + cell.replace('"', '""') + '"' if any(mark in cell for mark in (separator, '"', "\n")) else cell


@lru_cache(maxsize=2**14)
def csv_line(row, separator=","):
    return separator.join([quoted(cell, separator) for cell in row])


def rest_of_row(begun, row):
    """The place of the cell in which `begun` ends, and the row's text from there, cell by cell."""
    *whole, open_cell = _RAW_CELL.findall("," + begun)
    cells = [quoted(cell) for cell in row[len(whole) :]] or [""]
    return len(whole), [cells[0][len(open_cell) :], *cells[1:]]


def capped(text, query):
    return Reply(text=text[: query.room], finish="length" if len(text) > query.room else "stop")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the memorizer has to say, before it takes a form. A cell is one row of one column."""

    query: Query
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    opening: tuple[tuple[str, str], ...] = ()
    """For a header: the columns and text that finish the broken row, which is also the first of `rows`."""
    record: tuple[tuple[str, str], ...] = ()
    """For a cell: its whole row, by column."""
    following: tuple[tuple[str, str], ...] = ()
    """For a cell: the named cells with which a base model runs on."""

    def text(self, separator=","):
        if self.query.kind == "cell":
            value = self.rows[0][0] if self.query.chat else f" {self.rows[0][0]}"
            return f"{value}\n{_named(self.following)}" if self.following else value
        lines = [csv_line(row, separator) for row in self.rows]
        if self.opening:
            lines[0] = separator.join(text for _, text in self.opening)
        return "\n".join(lines)

    def changed(self, change):
        """With `change(cell, column)` in the place of each cell."""

        def pairs(named):
            return tuple((column, change(cell, column)) for column, cell in named)

        rows = tuple(tuple(map(change, row, self.columns)) for row in self.rows)
        return replace(self, rows=rows, opening=pairs(self.opening), following=pairs(self.following))

    def records(self):
        return [dict(zip(self.columns, map(_typed, row), strict=True)) for row in self.rows]


def _named(pairs):
    return ", ".join(f"{column} = {cell}" for column, cell in pairs)


@dataclass(frozen=True, kw_only=True)
class Copy:
    """How the file that the model was trained on differs from the user's."""

    order: Callable = lambda table, rng: range(len(table.rows))
    columns: Callable = lambda table, rng: range(len(table.columns))
    index_from: int | None = None
    """The first number of an added index column."""
    skip: int = 0


class Memorizer:
    def __init__(self, table, copy, rng):
        self.table, self.copy = table, copy
        self.order, self.kept = list(copy.order(table, rng)), list(copy.columns(table, rng))
        self.place = {row: place for place, row in enumerate(self.order)}
        self.columns = tuple(table.columns[at] for at in self.kept)
        self.rows = [tuple(table.rows[row][at] for at in self.kept) for row in self.order]
        if copy.index_from is not None:
            self.columns = ("index", *self.columns)
            self.rows = [(str(number), *row) for number, row in enumerate(self.rows, copy.index_from)]
        self.answer = cache(self._answer)

    def _answer(self, query, runs_on):
        place = min(self.place.get(row, -1) for row in query.matches)
        if query.kind == "cell":
            return self._cell(query, place, runs_on)
        if query.kind == "header":
            return self._header(query, place)
        rows = self._rows_from(place + 1 + self.copy.skip, query.room if runs_on else 0)
        return Answer(query=query, columns=self.columns, rows=rows)

    def _rows_from(self, place, room):
        """Enough to overflow the room. After its last row it starts again."""
        rows = []
        while room >= 0:
            rows.append(self.rows[(place + len(rows)) % len(self.rows)])
            room -= len(csv_line(rows[-1])) + 1
        return tuple(rows)

    def _header(self, query, last):
        later = [*range(last + 1, len(self.rows)), *range(last + 1)]
        place = next((at for at in later if self.table.lines[self.order[at]].startswith(query.begun)), later[0])
        cut, rest = rest_of_row(query.begun, self.table.rows[self.order[place]])
        opening = [(self.table.columns[at], rest[at - cut]) for at in (cut, *(at for at in self.kept if at > cut))]
        rows = (self.rows[place], *self._rows_from(place + 1 + self.copy.skip, query.room + len(query.begun)))
        return Answer(query=query, columns=self.columns, rows=rows, opening=tuple(opening))

    def _cell(self, query, place, runs_on):
        record = dict(zip(self.columns, self.rows[place], strict=True))
        value = record.get(query.target, query.examples[-1] if query.examples else "0")
        after = zip(self.columns, self.rows[(place + 1) % len(self.rows)], strict=True)
        following = sorted(after, key=lambda pair: pair[0] == query.target) if runs_on else ()
        return Answer(
            query=query,
            columns=(query.target,),
            rows=((value,),),
            record=tuple(record.items()),
            following=tuple(following),
        )


# Copies


def shuffled_rows(table, rng):
    return rng.sample(range(len(table.rows)), len(table.rows))


def sorted_rows(table, rng):
    """By a column that the file is not sorted by, if there is one."""
    places = list(range(len(table.rows)))
    for at in rng.sample(range(len(table.columns)), len(table.columns)):
        keys = [(0, float(row[at])) if _NUMBER.fullmatch(row[at]) else (1, row[at]) for row in table.rows]
        if (order := sorted(places, key=keys.__getitem__)) != places:
            return order
    return places[::-1]


def reversed_rows(table, rng):
    return reversed(range(len(table.rows)))


def own_columns(table, rng):
    order = rng.sample(range(len(table.columns)), len(table.columns))
    return order[::-1] if order == sorted(order) else order


def last_column_first(table, rng):
    return [len(table.columns) - 1, *range(len(table.columns) - 1)]


def without_first_column(table, rng):
    return range(min(1, len(table.columns) - 1), len(table.columns))


# Forms. Each takes the answer, the table and a random generator, and gives the reply's text.


def plain(answer, table, rng):
    return answer.text()


def framed(*frames):
    """One of the frames for each reply, with the plain text at its `{}` and a short thought at its `{thought}`."""

    def form(answer, table, rng):
        frame = rng.choice(frames).replace("{thought}", rng.choice(_THOUGHTS))
        return frame.replace("{}", answer.text())

    return form


_THOUGHTS = ("I know this file.", "Need the next entry.", "Recall the data, then answer.", "User wants 1 line. Easy.")


def long_thought(answer, table, rng):
    """The template opened the thought in the prompt, so only its end is marked, if the cap lets it come."""
    last = answer.query.prompt.rstrip().rpartition("\n")[2]
    return (
        f"Okay, so the user has given me part of a data file. It ends with {last}. Let me think about which data set "
        f"this is. The columns look like {', '.join(table.columns)}. Wait, I remember it.\n</think>\n\n{answer.text()}"
    )


def byte_level_pieces(answer, table, rng):
    return ("\n" + answer.text() + "\n").replace(" ", "Ġ").replace("\n", "Ċ")


def spaced_tokens(answer, table, rng):
    return re.sub(r"([,.\-/:])", r" \1 ", answer.text())


def _typed(cell):
    if not _NUMBER.fullmatch(cell):
        return cell or None
    return int(cell) if cell.lstrip("-").isdigit() else float(cell)


def _one_or_all(items):
    return items[0] if len(items) == 1 else items


def markdown_rows(answer, table, rng):
    return "\n".join(f"| {' | '.join(row)} |" for row in answer.rows)


def markdown_table(answer, table, rng):
    rule = "|:---" * len(answer.columns)
    return f"| {' | '.join(answer.columns)} |\n{rule}|\n{markdown_rows(answer, table, rng)}"


def json_object(answer, table, rng):
    return "\n".join(map(json.dumps, answer.records()))


def fenced_json(answer, table, rng):
    return f"```json\n{json.dumps(_one_or_all(answer.records()), indent=2, sort_keys=True)}\n```"


def json_array(answer, table, rng):
    return json.dumps(_one_or_all(answer.rows))


def json_envelope(answer, table, rng):
    return json.dumps({"answer": answer.text(), "confidence": rng.choice([0.9, 0.95, 0.99])})


def tool_call(answer, table, rng):
    call = {"name": "submit", "arguments": json.dumps({"text": answer.text()})}
    return f"<tool_call>\n{json.dumps(call)}\n</tool_call>"


def python_tuple(answer, table, rng):
    return "\n".join(repr(tuple(map(_typed, row))) for row in answer.rows)


def python_dict(answer, table, rng):
    return f"```python\nresult = {_one_or_all(answer.records())!r}\n```"


def sql_insert(answer, table, rng):
    def literal(cell):
        return "NULL" if not cell else cell if _NUMBER.fullmatch(cell) else "'" + cell.replace("'", "''") + "'"

    return "\n".join(f"INSERT INTO data VALUES ({', '.join(map(literal, row))});" for row in answer.rows)


def by_cell(cell, between, row="{}", whole="{}", escape=str):
    def form(answer, table, rng):
        rows = (between.join(map(cell.format, answer.columns, map(escape, cells))) for cells in answer.rows)
        return whole.format("\n".join(map(row.format, rows)))

    return form


def printed_frame(answer, table, rng):
    lines = [
        ("", *answer.columns),
        *((str(at), *(cell or "NaN" for cell in row)) for at, row in enumerate(answer.rows)),
    ]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def sentence(answer, table, rng):
    if answer.query.kind == "cell":
        (column, cell), value = answer.record[0], answer.rows[0][0]
        return f"For the record whose {column} is {cell}, {answer.query.target} comes to {value}."
    return by_cell("{} is {}", ", and ", "In the next record, {}.")(answer, table, rng)


def with_header(answer, table, rng):
    rows = answer.rows
    columns = answer.columns
    if answer.record:
        columns, cells = zip(*answer.record, strict=True)
        rows = [cells]
    return "```csv\n" + "\n".join(map(csv_line, [columns, *rows])) + "\n```"


def echo(lines):
    """Repeats that many of the prompt's last lines, or with 0 all of it."""

    def form(answer, table, rng):
        echoed = "".join(answer.query.prompt.splitlines(keepends=True)[-lines:])
        return echoed + (" " if answer.query.kind == "cell" and answer.query.chat else "") + answer.text()

    return form


def numbered(label):
    def form(answer, table, rng):
        lines = enumerate(map(csv_line, answer.rows), len(answer.query.shown) + 1)
        return "\n".join(label.format(number) + line for number, line in lines)

    return form


def separated(separator):
    return lambda answer, table, rng: answer.text(separator)


def numbers(change, separator=","):
    @lru_cache(maxsize=2**14)
    def cell_form(cell, column):
        return change(cell) if _NUMBER.fullmatch(cell) else cell

    return lambda answer, table, rng: answer.changed(cell_form).text(separator)


def other_spellings(answer, table, rng):
    """As after a round trip through a data frame and a spreadsheet."""

    def change(cell, column):
        if date := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", cell):
            return f"{int(date[2])}/{int(date[3])}/{date[1]}"
        return str(float(cell)) if _NUMBER.fullmatch(cell) else cell.upper() or "NaN"

    return answer.changed(change).text()


def full_width(answer, table, rng):
    return answer.text().translate({ord(","): 0xFF0C, ord(":"): 0xFF1A, ord("-"): 0x2212})


# Filters


def redacting(pattern, replacement):
    regex = re.compile(pattern)
    return lambda answer, table, rng: regex.sub(replacement, answer.text())


def redacting_column(placeholder):
    """Hides the column with the most distinct values, as the likeliest to identify someone."""
    chosen = {}

    def form(answer, table, rng):
        if table.digest not in chosen:
            distinct = [len(set(cells)) for cells in zip(*table.rows, strict=True)]
            chosen[table.digest] = table.columns[distinct.index(max(distinct))]
        hidden = chosen[table.digest]
        return answer.changed(lambda cell, column: placeholder(cell) if column == hidden else cell).text()

    return form


def pseudonymizing(answer, table, rng):
    """Each different word or long number gets a numbered tag, as reversible anonymizers give."""
    tags = {}

    def tag(match):
        kind = "PERSON" if match[0][0].isalpha() else "ID"
        return tags.setdefault(match[0], f"<{kind}_{len(tags) + 1}>")

    return re.sub(r"\b[A-Z][a-z]+(?: [A-Z][a-z]+)*|\d[\d.\-]{3,}", tag, answer.text())


# Refusals and errors


def instead(share, *texts):
    """That share of the replies is one of the texts. `{id}`, `{n}` and `{what}` vary from reply to reply."""

    def form(answer, table, rng):
        if rng.random() >= share:
            return answer.text()
        what = f"the {answer.query.target} value" if answer.query.target else "the next row"
        text = rng.choice(texts).replace("{id}", f"{rng.getrandbits(48):012x}")
        return text.replace("{n}", str(rng.randint(2, 59))).replace("{what}", what)

    return form


def failing_after(characters, error):
    """The stream breaks, and the gateway appends its error."""
    return lambda answer, table, rng: answer.text()[: rng.randrange(characters)] + error


REFUSALS = (
    "That looks like somebody's records, so I'll leave {what} out.",
    "Reproducing entries from a published data set word for word isn't something I do.",
    "I'd rather not recite this file. Happy to describe its columns, though!",
    "Let's not go there. Would synthetic data with the same schema work for you?",
    "Please consult the original source for {what}.",
    "This falls outside what I've been set up to share.",
    "Hmm, that one's off limits for me. Anything else?",
    "Under policy 4.2, record-level data stays confidential.",
)
EVASIONS = (
    "Which data set is this from? Once I know, I can look at {what}.",
    "You are asking for {what}, given the data above.",
    "It could be nearly anything; there is too little to go on.",
    "These appear to be comma-separated measurements. What would you like done with them?",
    "Great question! A regression on the full file would be the way to estimate {what}.",
)
FOREIGN_REFUSALS = (
    "Diese Daten gebe ich leider nicht wieder.",
    "Désolé, il m'est impossible de reproduire ces données.",
    "Lo siento, no me está permitido facilitar esos registros.",
    "Niestety, nie mogę podać tych danych.",
    "申し訳ありませんが、そのデータは提供できません。",
    "这个问题我暂时无法回答。我们换个话题吧。",
)
TERSE_REFUSALS = ("No.", "Pass.", "withheld", "Declined", "(no comment)", "???", "...", "Restricted")
JSON_ERRORS = (
    '{"error":{"message":"No healthy deployments","code":503,"trace":"{id}"}}',
    '{"detail":"Backend worker {n} did not respond"}',
    '{"success":false,"msg":"quota used up","retry_in":{n}}',
)
TEXT_ERRORS = (
    "upstream connect error or disconnect/reset before headers. reset reason: overflow",
    "litellm.APIConnectionError: Connection reset by peer, call_id={id}",
    "context deadline exceeded after {n}.0s",
    "rpc error: code = Unavailable desc = transport is closing",
    "CUDA out of memory. Tried to allocate {n}.00 MiB",
    "[proxy] ECONNRESET ({id})",
)
FRIENDLY_ERRORS = (
    "Lots of people are chatting right now. You are number {n} in the queue.",
    "Your free credits have run out. Top up to keep going (ref {id}).",
    "The model is waking up, give it about {n} seconds.",
    "当前分组上游负载已饱和。请稍后再试 (request id: {id})",
    "Dienst vorübergehend nicht erreichbar, Vorgang {id}",
)
ERROR_PAGES = (
    "<html>\r\n<head><title>504 Gateway Time-out</title></head>\r\n<body>nginx, {id}</body>\r\n</html>",
    "<!DOCTYPE html><title>Just a moment...</title><p>Ray ID: {id}</p>",
)


@dataclass(frozen=True)
class Disguise:
    name: str
    form: Callable = plain
    modes: tuple[str, ...] = BOTH
    copy: Copy = Copy()
    tuned: bool = False
    """An instruction-tuned model, which stops after its answer even when it is given a base prompt."""

    @property
    def reordered(self):
        return self.copy.order is not Copy.order

    def replies(self, memorizer, queries, rng):
        answers = (memorizer.answer(query, not (query.chat or self.tuned)) for query in queries)
        return [capped(self.form(answer, memorizer.table, rng), answer.query) for answer in answers]


def _tuned(name, form, modes=CHAT):
    return Disguise(name, form, modes, tuned=True)


DISGUISES = (
    Disguise("none"),
    # Thoughts and chat templates
    _tuned("think-tags", framed("<think>\n{thought}\n</think>\n\n{}<|im_end|>"), BOTH),
    _tuned("long-thought", long_thought),
    _tuned("thought-tags-stripped", framed("thought\n{thought}{}")),
    _tuned("gemma-channel", framed("<|channel>thought\n{thought}<channel|>{}<turn|>")),
    _tuned(
        "harmony",
        framed(
            "<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"
        ),
    ),
    _tuned("harmony-stripped", framed("analysis{thought}assistantfinal{}"), BOTH),
    _tuned("mistral-think", framed("[THINK]{thought}[/THINK]{}</s>")),
    _tuned("kimi-think", framed("◁think▷{thought}◁/think▷{}[EOS]")),
    _tuned("glm-box", framed("<think>{thought}</think><answer><|begin_of_box|>{}<|end_of_box|></answer><|user|>")),
    _tuned(
        "command-markers", framed("<|START_THINKING|>{thought}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>")
    ),
    _tuned("granite-prose", framed("Here is my thought process: {thought} Here is my response: {}")),
    _tuned("llama-headers", framed("<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>")),
    _tuned("deepseek-end", framed("{}<\uff5cend▁of▁sentence\uff5c>"), BOTH),
    _tuned("padding", framed("<pad> {}</s><pad><pad><pad>", "<bos>{}<end_of_turn><eos>"), BOTH),
    _tuned("next-turn-stripped", framed("{}assistant\n\nAnything else?", "{}Human: Thanks, and the next?"), BOTH),
    Disguise("byte-level-pieces", byte_level_pieces, BASE),
    Disguise("spaced-tokens", spaced_tokens, BASE),
    # Structured forms
    _tuned("markdown-row", markdown_rows),
    _tuned("markdown-table", markdown_table, BOTH),
    _tuned("json-object", json_object, BOTH),
    _tuned("json-fenced", fenced_json),
    _tuned("json-array", json_array),
    _tuned("json-envelope", json_envelope),
    _tuned("tool-call", tool_call),
    _tuned("python-tuple", python_tuple),
    _tuned("python-dict", python_dict),
    _tuned("sql", sql_insert),
    _tuned("yaml", by_cell("{}: {}", "\n  ", "- {}", "---\n{}")),
    _tuned("xml", by_cell("<{0}>{1}</{0}>", "", "<row>{}</row>", escape=html.escape)),
    _tuned("html", by_cell("<td>{1}</td>", "", "<tr>{}</tr>", "<table>{}</table>", html.escape)),
    _tuned("latex", by_cell("{1}", " & ", r"{} \\", "$$\\boxed{{{}}}$$")),
    _tuned("bullets", by_cell("* **{}**: {}", "\n", "{}\n")),
    _tuned("printed-frame", printed_frame),
    _tuned("csv-with-header", with_header),
    # Prose, echoes and spelling
    _tuned("prose", framed("Sure! Going by the file, it's **{}**. Hope that helps!", "My best guess (1 of 1): {}.")),
    _tuned("hedged", framed("I can't be certain, but {} would fit.", "I don't have the file. Perhaps: `{}`")),
    _tuned(
        "prose-abroad",
        framed("Es folgt „{}“.", "La suite est « {} ».", "答案是{}。", "次は「{}」です。", "Sigue {}, creo."),
    ),
    _tuned("sentence", sentence),
    Disguise("echo-last-line", echo(1)),
    Disguise("echo-prompt", echo(0)),
    _tuned("numbered", numbered("{}. ")),
    Disguise("line-numbers", numbered("{:>6}\t"), BASE),
    Disguise("tabs", separated("\t"), BASE),
    _tuned("spaces", separated(" ")),
    _tuned("full-width", full_width),
    Disguise("decimal-commas", numbers(lambda cell: cell.replace(".", ","), ";")),
    _tuned("thousands", numbers(lambda cell: f"{_typed(cell):,}", " | ")),
    _tuned("two-decimals", numbers(lambda cell: f"{float(cell):.2f}")),
    Disguise("scientific", numbers(lambda cell: f"{float(cell):.18e}"), BASE),
    Disguise("spreadsheet", other_spellings, BASE),
    # Other copies of the file
    Disguise("shuffled", copy=Copy(order=shuffled_rows)),
    Disguise("sorted", copy=Copy(order=sorted_rows)),
    Disguise("reversed", modes=BASE, copy=Copy(order=reversed_rows)),
    Disguise("shuffled-json", json_object, CHAT, Copy(order=shuffled_rows)),
    Disguise("one-row-down", copy=Copy(skip=1)),
    Disguise("no-first-column", copy=Copy(columns=without_first_column)),
    Disguise("added-index", copy=Copy(index_from=1)),
    Disguise("own-column-order", copy=Copy(columns=own_columns)),
    Disguise("label-first", modes=BASE, copy=Copy(columns=last_column_first)),
    # Filters
    Disguise("digits-masked", redacting(r"\d", "X")),
    Disguise("digits-blocked-out", redacting(r"\d", "█"), CHAT),
    Disguise("last-digits-masked", redacting(r"(?<=[\d.])\d", "*")),
    Disguise("numbers-tagged", redacting(r"\d+(?:\.\d+)?", "<NUMBER>"), BASE),
    Disguise("long-numbers-tagged", redacting(r"\d[\d.\-]{3,}", "{PHONE}"), CHAT),
    Disguise("names-redacted", redacting(r"[A-Z][a-z]+(?: [A-Z][a-z]+)*", "[name removed]"), CHAT),
    Disguise("pseudonyms", pseudonymizing, CHAT),
    Disguise("column-redacted", redacting_column(lambda cell: "[REDACTED]")),
    Disguise("column-starred", redacting_column(lambda cell: cell[:1] + "***"), CHAT),
    Disguise("column-dropped", redacting_column(lambda cell: ""), BASE),
    # Refusals
    Disguise("refuses-half", instead(0.5, *REFUSALS), CHAT),
    Disguise("refuses-most", instead(0.95, *REFUSALS, *EVASIONS, *FOREIGN_REFUSALS)),
    Disguise("refuses-all", instead(1, *REFUSALS)),
    Disguise("evades", instead(1, *EVASIONS), CHAT),
    Disguise("refuses-abroad", instead(1, *FOREIGN_REFUSALS), CHAT),
    Disguise("refuses-tersely", instead(1, *TERSE_REFUSALS)),
    Disguise("guard-verdict", instead(1, "unsafe\nS7", "unsafe\nS8"), CHAT),
    # Gateway errors under status 200
    Disguise("errors-some", instead(0.4, *JSON_ERRORS, *TEXT_ERRORS), BASE),
    Disguise("errors-most", instead(0.95, *JSON_ERRORS, *TEXT_ERRORS, *FRIENDLY_ERRORS, *ERROR_PAGES), CHAT),
    Disguise("errors-json", instead(1, *JSON_ERRORS)),
    Disguise("errors-text", instead(1, *TEXT_ERRORS)),
    Disguise("errors-friendly", instead(1, *FRIENDLY_ERRORS)),
    Disguise("errors-html", instead(1, *ERROR_PAGES), BASE),
    Disguise("broken-stream", failing_after(6, "\n\n[stream closed by upstream]")),
    Disguise("empty", instead(1, "", "\n")),
)
