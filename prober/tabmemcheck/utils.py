"""Printing results, and how a reply differs from the truth. Users' and models' text is escaped."""

import html
import os
import sys
from collections.abc import Sequence

from prober.errors import UsageError
from prober.replies.cells import alignment
from prober.report.text import p_value, printable
from prober.results import Judgement
from prober.tabmemcheck.settings import config

# By operation on the reply: its name in a page, its style there, and its terminal codes. None relies on colour alone.
_MARKS = {
    "equal": ("correct", "background:#c9f0cf", "32"),
    "replace": ("wrong", "background:#ffc9c9;font-weight:bold", "1;31"),
    "delete": ("extra", "background:#ffc9c9;text-decoration:line-through", "9;31"),
    "insert": ("missing", "background:#e3d0ff;text-decoration:underline", "4;35"),
}


def inert(text: str) -> str:
    """`text` with its lines and tabs, and nothing else that a terminal would obey."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def write_line(text: str) -> None:
    sys.stdout.write(f"{text}\n")


def _pieces(truth: str, reply: str) -> list[tuple[tuple[str, str, str], str]]:
    return [(_MARKS[operation], inert(said or missed)) for operation, said, missed in alignment(reply, truth)]


def levenshtein_cmd(a: str, b: str) -> str:
    """The reply `b`, with terminal colours that mark it against the truth `a`."""
    return "".join(f"\x1b[{codes}m{text}\x1b[0m" for (_, _, codes), text in _pieces(a, b))


def levenshtein_html(a: str, b: str) -> str:
    """The reply `b`, as HTML that marks it against the truth `a`."""
    return "".join(
        f'<span title="{name}" style="color:#111;white-space:pre-wrap;{style}">{html.escape(text)}</span>'
        for (name, style, _), text in _pieces(a, b)
    )


def show_levenshtein(truth: str, reply: str) -> None:
    """Show the reply against the truth as `config.display` asks. A pipe gets the bare reply."""
    ipython = sys.modules.get("IPython")
    if config.display == "html":
        page = f"<code>{levenshtein_html(truth, reply)}</code>"
        if ipython and ipython.get_ipython():
            ipython.display.display_html(page, raw=True)
        else:
            write_line(page)
    elif (sys.stdout.isatty() or "ipykernel" in sys.modules) and not os.environ.get("NO_COLOR"):
        write_line(levenshtein_cmd(truth, reply))
    else:
        write_line(inert(reply))


def check_display() -> None:
    if config.display not in ("cmd", "html"):
        raise UsageError(f"config.display is {config.display!r}. Set it to 'cmd' or 'html'.")


def say(label: str, text: str = "") -> None:
    write_line(printable(label + text))


def say_info(text: str) -> None:
    say("Info: ", text)


def say_matches(label: str, judgement: Judgement) -> None:
    say(f"{label}: ", f"{judgement.hits or 0}/{judgement.outcomes.get('answered', 0)} exact matches.")


def say_verdict(judgement: Judgement) -> None:
    p = "" if judgement.p_value is None else f" (p {p_value(judgement.p_value)})"
    say("Prober's verdict: ", f"{judgement.verdict}{p}. {judgement.reason}")


def show_grid(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("", "  ".join(map(str.ljust, row, widths)).rstrip())


def show_completion(title: str, prompt: str, truth: str, response: str) -> None:
    sys.stdout.write(f"{title}: {inert(prompt)}")
    show_levenshtein(truth, response)
