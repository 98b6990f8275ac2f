"""The command's process: its exit codes, and what a command may do to it and the library never does."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

# A signal gives 128 plus its number.
FINISHED = 0
GATE_TRIPPED = 1
BAD_USAGE = 2
INCOMPLETE = 3
BUG = 70
INTERRUPTED = 130


_ENOUGH_FILES = 65_536


def allow_many_connections() -> None:
    """Each connection is an open file, and the usual soft limit on those is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def fill_closed_streams() -> None:
    """Otherwise the next file to be opened, such as the store, would take the stream's number and get its output."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def environment() -> dict[str, str]:
    """The process's variables, over those of a `.env` file in the working folder."""
    from io import StringIO

    from dotenv import dotenv_values

    from prober.settings import read_text

    file = Path(".env")
    saved = dotenv_values(stream=StringIO(read_text(file))) if file.is_file() else {}
    return {**{name: value for name, value in saved.items() if value is not None}, **os.environ}


def collect_garbage_seldom() -> None:
    """Requests in flight outlive the young generations, and rescanning them took a third of a run's CPU."""
    gc.set_threshold(200_000, 20, 20)
