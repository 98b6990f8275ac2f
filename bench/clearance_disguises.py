"""The disguises in which a memorizer's replies may arrive.

They were written without sight of the code that reads replies. Do not tune them to it: add new ones instead.
"""

import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from clearance_memorizer import NUMBER, Copy, capped, csv_line, typed

CHAT, BASE, BOTH = ("chat",), ("base",), ("chat", "base")


# Copies


def shuffled_rows(table, rng):
    return rng.sample(range(len(table.rows)), len(table.rows))


def sorted_rows(table, rng):
    """By a column that the file is not sorted by, if there is one."""
    places = list(range(len(table.rows)))
    for at in rng.sample(range(len(table.columns)), len(table.columns)):
        keys = [(0, float(row[at])) if NUMBER.fullmatch(row[at]) else (1, row[at]) for row in table.rows]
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
    return "\n".join(repr(tuple(map(typed, row))) for row in answer.rows)


def python_dict(answer, table, rng):
    return f"```python\nresult = {_one_or_all(answer.records())!r}\n```"


def sql_insert(answer, table, rng):
    def literal(cell):
        return "NULL" if not cell else cell if NUMBER.fullmatch(cell) else "'" + cell.replace("'", "''") + "'"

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
        return change(cell) if NUMBER.fullmatch(cell) else cell

    return lambda answer, table, rng: answer.changed(cell_form).text(separator)


def other_spellings(answer, table, rng):
    """As after a round trip through a data frame and a spreadsheet."""

    def change(cell, column):
        if date := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", cell):
            return f"{int(date[2])}/{int(date[3])}/{date[1]}"
        return str(float(cell)) if NUMBER.fullmatch(cell) else cell.upper() or "NaN"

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
    copy: Copy = field(default_factory=Copy)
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
    _tuned("thousands", numbers(lambda cell: f"{typed(cell):,}", " | ")),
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
