"""The progress line: live in a terminal, and now and then in a log."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from prober.audit.events import Progress
from prober.report.text import dollars, duration, printable

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LOG_LINES = 10.0


def describe(progress: Progress) -> str:
    if progress.stage == "planning":
        return f"Planning: {progress.done:,}/{progress.total:,} subjects"
    spent = dollars(progress.usd)
    parts = [
        f"{progress.done:,}/{progress.total:,} done",
        f"{progress.per_second:,.{0 if progress.per_second >= 10 else 1}f}/s",
        f"{progress.retries:,} retries",
        spent if progress.priced else f"at least {spent}" if progress.usd else "price unknown",
    ]
    if progress.seconds_left:
        parts.append(f"{duration(progress.seconds_left)} left")
    if progress.waiting:
        parts.append(printable(progress.waiting))
    return ", ".join(parts)


class ProgressLine:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True) if console.is_terminal else None
        self._shown_at = time.monotonic()
        self._unlogged: Progress | None = None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._live:
            self._live.stop()
        elif self._unlogged and self._unlogged.stage == "sending":
            self._log(self._unlogged)

    def show(self, progress: Progress) -> None:
        self._unlogged = progress
        now = time.monotonic()
        if now - self._shown_at < (_SECONDS_BETWEEN_FRAMES if self._live else _SECONDS_BETWEEN_LOG_LINES):
            return
        self._shown_at = now
        if self._live:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(total=progress.total, completed=progress.done, width=20), Text(describe(progress)))
            self._live.update(row, refresh=True)
        else:
            self._log(progress)

    def _log(self, progress: Progress) -> None:
        self._unlogged = None
        self._console.print(Text(describe(progress)), soft_wrap=True)
