"""What `--show` prints: answers under the truth, character by character."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from prober.report.alignment import LEGEND, Piece, comparisons
from prober.report.terminal import plain
from prober.results import Result

_MARGIN = len("  truth  ")
_NARROWEST = 20


def aligned_answers(result: Result, width: int) -> RenderableType:
    lines = []
    for finding in result.findings:
        if compared := comparisons(finding, max(width - _MARGIN, _NARROWEST)):
            lines.append(plain(f"{finding.subject}, {finding.model}, {finding.probe}", "bold"))
            for title, aligned in compared:
                lines += [Text(title), *(text for pieces in aligned for text in _stacked(pieces))]
            lines.append(Text())
    return Group(*lines, Text(LEGEND if lines else "No probe has an answer to set beside a true row.", "dim"), Text())


def _stacked(pieces: Sequence[Piece]) -> Iterator[Text]:
    yield Text.assemble("  truth  ", *((piece.truth, "bold" if piece.differs else "") for piece in pieces))
    yield Text.assemble("  reply  ", *((piece.reply, "bold red" if piece.differs else "green") for piece in pieces))
    if marks := "".join(piece.marks for piece in pieces).rstrip():
        yield Text(" " * _MARGIN + marks)
