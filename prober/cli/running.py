"""Running an audit in a terminal: live progress, Ctrl-C, and the closing summary."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path

from rich.console import Console

from prober.audit.description import Audit
from prober.audit.events import Noticed, Progress
from prober.audit.prober import Prober, Stream
from prober.cli import exits
from prober.cli.process import allow_many_connections
from prober.cli.progress import ProgressLine
from prober.cli.screen import Screen, print_json, showing_log
from prober.report.answers import aligned_answers
from prober.report.estimate import estimate_summary
from prober.report.files import REPORT
from prober.report.terminal import notice_text, plain, summary
from prober.results import Result

_SIGNAL_BASE = 128
_HANG_UP = getattr(signal, "SIGHUP", None)
_SHOW_CURSOR = b"\x1b[?25h\n"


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
    return exits.FINISHED


def exit_code(result: Result, received_signal: int | None) -> int:
    if any(gate.status == "tripped" for gate in result.gates):
        return exits.GATE_TRIPPED
    if received_signal:
        return _SIGNAL_BASE + received_signal
    decided = all(gate.status == "passed" for gate in result.gates)
    return exits.FINISHED if result.status == "complete" and decided else exits.INCOMPLETE
