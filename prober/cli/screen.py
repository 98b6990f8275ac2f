"""Output that outlives its reader: a closed pipe neither stops a paid run nor changes its exit code."""

import os
import sys
from typing import IO, Any

from rich.console import Console


class Screen(Console):
    def __init__(self, **options: Any) -> None:
        super().__init__(highlight=False, **options)

    def on_broken_pipe(self) -> None:
        self.quiet = True
        _discard(self.file)


def print_json(text: str) -> None:
    """In UTF-8, whatever the locale."""
    try:
        sys.stdout.buffer.write(f"{text}\n".encode())
        sys.stdout.flush()
    except BrokenPipeError:
        _discard(sys.stdout)


def _discard(stream: IO[str]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
