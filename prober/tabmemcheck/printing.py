"""tabmemcheck's result lines. Users' and models' text is escaped."""

import sys
from collections.abc import Sequence

from prober.errors import UsageError
from prober.report.text import p_value, printable
from prober.results import Judgement
from prober.tabmemcheck.settings import config
from prober.tabmemcheck.utils import inert, show_levenshtein


def check_display() -> None:
    if config.display not in ("cmd", "html"):
        raise UsageError(f"config.display is {config.display!r}. Set it to 'cmd' or 'html'.")


def say(label: str, text: str = "") -> None:
    sys.stdout.write(f"{printable(label + text)}\n")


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
