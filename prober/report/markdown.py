"""`summary.md`, for a pull request or a CI job's summary. It quotes no reply."""

import re

from prober.report import sentences
from prober.report.text import printable
from prober.results import Result

_MOST_ROWS = 50
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#]")
# GitHub makes links and mentions of these even when they are escaped.
_LINKED = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)")


def markdown_summary(result: Result) -> str:
    ranked = sentences.by_urgency(result.verdicts)
    table = ["| Subject | Model | Verdict | What came back |", "|---|---|---|---|"]
    for each in ranked[:_MOST_ROWS]:
        cells = (each.subject, each.model, each.verdict, sentences.how_much(each))
        table.append(f"| {' | '.join(map(_text, cells))} |")
    blocks = [
        f"## {sentences.headline(result)}",
        _text(sentences.dateline(result)),
        *map(_text, sentences.causes(result)),
        *(f"**Gate {gate.name}: {gate.status}.** {_text(gate.reason)}" for gate in result.gates),
        "\n".join(table),
        f"{len(ranked) - _MOST_ROWS:,} more are in verdicts.csv." if ranked[_MOST_ROWS:] else "",
        "\n".join(f"- {_text(step)}" for step in sentences.next_steps(result)),
        *map(_text, sentences.remarks(result)),
        f"Spent: {_text(sentences.spend_in_words(result))}",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _LINKED.sub("\u200b", printable(text)))
