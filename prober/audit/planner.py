"""Reads a subject and makes its plans, away from the event loop.

A thread is not far enough for a large file. Each time the loop touches a socket it gives up the GIL, and a busy
thread keeps it for 5 ms, so a thousand replies would hold the loop up for seconds. Those go to a child process.
"""

import asyncio
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from prober.audit import plans
from prober.audit.subjects import Subject
from prober.errors import UsageError
from prober.probes.base import Brief
from prober.probes.registry import find_probe
from prober.report.text import counted
from prober.subjects.corpus import Corpus
from prober.subjects.table import Table
from prober.tasks import Worker, uninterrupted

Documents = dict[plans.Part, bytes]
Briefs = Sequence[tuple[str, Brief]]
"""One for each probe, by its name."""
_LARGE_BYTES = 300_000
_SUBJECTS_WORTH_A_CHILD = 24
_MOST_CHILDREN = 3
_CHILD = "from prober.audit.planner import serve_parent; serve_parent()"


class Planners:
    """Plans several subjects at once: one in a thread, and for a sweep the others in child processes."""

    def __init__(self, subjects: int) -> None:
        children = min(_MOST_CHILDREN, (os.cpu_count() or 1) - 1, subjects // _SUBJECTS_WORTH_A_CHILD)
        self._all = [_Planner(child_from=_LARGE_BYTES), *(_Planner(child_from=1) for _ in range(children))]
        self._idle: asyncio.Queue[_Planner] = asyncio.Queue()
        for planner in self._all:
            self._idle.put_nowait(planner)

    async def plan(self, subject: Subject, ways: Sequence[Briefs]) -> list[Documents]:
        """The stored form of the subject's plans, for each way of prompting. The subject is read once."""
        planner = await self._idle.get()
        try:
            return await planner.plan(subject, ways)
        finally:
            self._idle.put_nowait(planner)

    async def aclose(self) -> None:
        await uninterrupted(asyncio.gather(*(planner.aclose() for planner in self._all)))


class _Planner:
    """Sources of `child_from` bytes or more go to its child."""

    def __init__(self, *, child_from: int) -> None:
        self._child_from = child_from
        self._worker = Worker()
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False

    async def plan(self, subject: Subject, ways: Sequence[Briefs]) -> list[Documents]:
        return await self._worker.run(self._plan, subject, ways)

    async def aclose(self) -> None:
        self._closed = True
        if self._child is not None:
            self._child.kill()
        await self._worker.run(self._end_child)
        await self._worker.aclose()

    def _plan(self, subject: Subject, ways: Sequence[Briefs]) -> list[Documents]:
        if subject.size() >= self._child_from and not self._closed:
            try:
                return self._ask_child(subject.read, ways)
            except UsageError:
                # The child may see another file, as with /dev/stdin, so only a refusal here counts.
                pass
            except (OSError, EOFError, pickle.PickleError):
                # Where Python is embedded there may be no child to start. A bug there will show itself here too.
                self._end_child()
        return [] if self._closed else _make_plans(subject.read, ways)

    def _ask_child(self, read: Callable[[], Any], ways: Sequence[Briefs]) -> list[Documents]:
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": import_path()},
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )
        assert self._child.stdin and self._child.stdout
        pickle.dump((read, ways), self._child.stdin)
        self._child.stdin.flush()
        outcome: list[Documents] | UsageError = pickle.load(self._child.stdout)
        if isinstance(outcome, UsageError):
            raise outcome
        return outcome

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()


def import_path() -> str:
    """A PYTHONPATH with which a child finds what this process does."""
    return os.pathsep.join(map(str, sys.path))


def _make_plans(read: Callable[[], Any], ways: Sequence[Briefs]) -> list[Documents]:
    content = read()
    columns, notes = getattr(content, "columns", ()), _how_read(content)
    made = ({name: find_probe(name).plan(content, brief) for name, brief in briefs} for briefs in ways)
    return [plans.encode_plans(each, columns, notes, _guesses(content)) for each in made]


def _guesses(content: object) -> dict[str, str]:
    if isinstance(content, Table) and content.guessed_encoding:
        return {"": content.guessed_encoding}
    return content.guesses if isinstance(content, Corpus) else {}


def _how_read(content: object) -> list[str]:
    if not isinstance(content, Table):
        return []
    size = f"{counted(content.total_rows, 'row')}, {counted(len(content.columns), 'column')}"
    header = "no header" if content.header_line is None else "with a header"
    return [f"{size}, separator {content.separator!r}, {header}.", *content.notes]


def serve_parent() -> None:
    """The child's life. It ends with its standard input, so it cannot outlive the parent for long."""
    gc.set_threshold(200_000)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        try:
            outcome: object = _make_plans(*pickle.load(sys.stdin.buffer))
        except UsageError as error:
            outcome = UsageError(str(error))
        pickle.dump(outcome, replies)
        replies.flush()
