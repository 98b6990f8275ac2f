"""Running an audit in a terminal: live progress, Ctrl-C, and the closing summary."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from prober.audit.description import Audit
from prober.audit.events import Noticed, Progress
from prober.audit.prober import Prober, Stream
from prober.cli.process import FINISHED, GATE_TRIPPED, INCOMPLETE, allow_many_connections
from prober.cli.screen import Screen, print_json, showing_log
from prober.report.files import REPORT
from prober.report.terminal import aligned_answers, estimate_summary, notice_text, plain, summary
from prober.report.text import dollars, duration, printable
from prober.results import Result

_SIGNAL_BASE = 128
_HANG_UP = getattr(signal, "SIGHUP", None)
_SHOW_CURSOR = b"\x1b[?25h\n"
_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LOG_LINES = 10.0


class _Interrupts:
    """The first signal stops the run and keeps what is in flight. The second leaves at once."""

    def __init__(self, console: Console) -> None:
        self.received: int | None = None
        self.stream: Stream | None = None
        """Set once sending has begun. Until then there is nothing to wait for."""
        self._console = console
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()

    @contextmanager
    def handled(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        # Under nohup it stays ignored.
        if numbers and _HANG_UP and signal.getsignal(_HANG_UP) is not signal.SIG_IGN:
            numbers.append(_HANG_UP)
        earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.received and number == _HANG_UP:
            return  # A closing terminal sends one, and its shell another.
        if self.received:
            if self._console.is_terminal:
                with suppress(OSError):
                    os.write(sys.stderr.fileno(), _SHOW_CURSOR)
            os._exit(_SIGNAL_BASE + number)
        self.received = number
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self.stream is not None:
            self._console.print("Stopping, after the replies in flight. Press Ctrl-C again to leave now.")
            self.stream.stop()
        elif self._task is not None:
            self._task.cancel()


def run_live(audit: Audit, environ: Mapping[str, str], *, verbose: bool = False) -> tuple[Result, int | None]:
    """The result, and the signal that cut the run short, if one did."""
    allow_many_connections()
    console = Screen(stderr=True)
    with showing_log(console) if verbose else nullcontext():
        return asyncio.run(_follow(audit, environ, console))


async def _follow(audit: Audit, environ: Mapping[str, str], console: Console) -> tuple[Result, int | None]:
    interrupts = _Interrupts(console)
    try:
        with interrupts.handled(), ProgressLine(console) as line:
            async with Prober(environ=environ).stream(audit, replies=False) as stream:
                async for event in stream:
                    if isinstance(event, Progress):
                        interrupts.stream = stream if event.stage == "sending" else None
                        line.show(event)
                    elif isinstance(event, Noticed):
                        console.print(notice_text(event.notice), soft_wrap=True)
                return await stream.result(), interrupts.received
    except asyncio.CancelledError:
        console.print("Stopped. Run it again to go on.")
        raise SystemExit(_SIGNAL_BASE + (interrupts.received or signal.SIGINT)) from None


def show(result: Result, out: str | PathLike[str] | None, *, json: bool, answers: bool = False) -> None:
    if json:
        print_json(result.to_json())
        return
    console = Screen(soft_wrap=not sys.stdout.isatty())
    if answers:
        console.print(aligned_answers(result, console.width))
    console.print(summary(result))
    if out:
        name_outputs(console, Path(out))


def name_outputs(console: Console, out: Path) -> None:
    """A full disk may have kept the report from being written."""
    report = f" Open {out / REPORT}" if (out / REPORT).exists() else ""
    console.print(plain(f"The results are in {out}.{report}"), soft_wrap=True)


def show_estimate(audit: Audit, environ: Mapping[str, str], *, json: bool) -> int:
    estimate = asyncio.run(Prober(environ=environ).estimate(audit))
    if json:
        print_json(estimate.to_json())
    else:
        Screen(soft_wrap=not sys.stdout.isatty()).print(estimate_summary(estimate))
    return FINISHED


def exit_code(result: Result, received_signal: int | None) -> int:
    if any(gate.status == "tripped" for gate in result.gates):
        return GATE_TRIPPED
    if received_signal:
        return _SIGNAL_BASE + received_signal
    decided = all(gate.status == "passed" for gate in result.gates)
    return FINISHED if result.status == "complete" and decided else INCOMPLETE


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
