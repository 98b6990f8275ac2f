"""Output that outlives its reader: a closed or full stream neither stops a paid run nor changes its exit code."""

import logging
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from rich.console import Console

from prober.report.text import printable

_PIECE = 1024
"""A pipe that has room takes this many characters at once, whatever they are."""


class Screen(Console):
    def __init__(self, *, stderr: bool = False, **options: Any) -> None:
        stream = _Expendable(sys.stderr if stderr else sys.stdout, waits=not stderr)
        super().__init__(file=cast(IO[str], stream), highlight=False, **options)


class _Expendable:
    """Unless it `waits`, what a full pipe has no room for is dropped, since the whole run would wait with it."""

    def __init__(self, stream: IO[str], *, waits: bool) -> None:
        self._stream, self._waits = stream, waits

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with _discarding_on_error(self._stream):
            for start in range(0, len(text), _PIECE):
                if self._waits or self._has_room():
                    self._stream.write(text[start : start + _PIECE])
                    self._stream.flush()

    def flush(self) -> None:
        """Each write is flushed."""

    def _has_room(self) -> bool:
        with suppress(OSError, ValueError):  # It has no descriptor, or is on Windows.
            return bool(select.select([], [self._stream], [], 0.01)[1])
        return True


def print_json(text: str) -> None:
    """In UTF-8, whatever the locale."""
    with _discarding_on_error(sys.stdout):
        sys.stdout.buffer.write(f"{text}\n".encode())
        sys.stdout.flush()


@contextmanager
def _discarding_on_error(stream: IO[str]) -> Iterator[None]:
    try:
        yield
    except OSError:
        discard(stream)


def discard(stream: IO[str]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _LogLines(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        self._console.out("\n".join(map(printable, self.format(record).splitlines())), style="dim")


@contextmanager
def showing_log(console: Console) -> Iterator[None]:
    logger, handler = logging.getLogger("prober"), _LogLines(console)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
