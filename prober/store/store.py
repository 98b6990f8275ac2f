"""The run folder as the event loop sees it: writes are noted at once and committed in groups."""

import sqlite3
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import anyio
import orjson
from anyio.abc import TaskStatus

from prober.errors import StoreError
from prober.store.database import FILE_NAME, Changes, Database, damaged, explained
from prober.store.schema import Answer, Tally
from prober.tasks import Signal, task_group
from prober.workers import Worker

_T = TypeVar("_T")


def pack(document: object) -> bytes:
    return zlib.compress(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY), level=1)


def unpack(body: bytes) -> Any:
    try:
        return orjson.loads(zlib.decompress(body))
    except (zlib.error, ValueError, TypeError):
        raise damaged("a stored document cannot be unpacked") from None


class Backing(Protocol):
    """What a store asks of a `Database`, or of a stand-in for one that is elsewhere."""

    def model_id(self, identity: str | None, name: str) -> int: ...
    def tallies(self) -> dict[int, Tally]: ...
    def document(self, name: str) -> bytes | None: ...
    def answers(self, model: int, requests: Sequence[bytes]) -> dict[bytes, Answer]: ...
    def write(self, changes: Changes) -> None: ...
    def close(self) -> None: ...


@asynccontextmanager
async def open_store(
    folder: Path | None, *, read_only: bool = False, database: Backing | None = None
) -> AsyncIterator["Store"]:
    """Open or create a run folder. With no folder, the store is kept in `database`, or else in memory."""
    store = Store(folder, read_only)
    async with task_group() as tasks:
        try:
            await tasks.start(store._serve, database)
            yield store
        finally:
            store._closing = True
            store._noted_more.notify()


class Store:
    """Reads see every earlier write. A write that fails sets `failure`, and is tried again with the next."""

    _database: Backing

    def __init__(self, folder: Path | None, read_only: bool) -> None:
        self.read_only = read_only
        self.failure: StoreError | None = None
        self._folder = folder
        self._worker = Worker()
        self._noted = Changes()
        self._notes = self._commits = self._writing = 0
        self._noted_more, self._written, self._next_written = Signal(), Signal(), Signal()
        self._closing = False

    async def _serve(self, database: Backing | None, *, task_status: TaskStatus[None]) -> None:
        """Shielded, so that what has been noted reaches the disk however the run ends."""
        with anyio.CancelScope(shield=True):
            self._database = database or await self._call(partial(Database, self._folder, read_only=self.read_only))
            task_status.started()
            while not self._closing:
                await self._write_noted()
                await self._noted_more.until(lambda: self._closing or self._commits < self._notes)
            self._notes += self.failure is not None
            await self._write_noted()
            await self._call(self._database.close)

    def keep_answer(self, model: int, request: bytes, answer: Answer) -> None:
        self._note().answers[model, request] = answer

    def keep_document(self, name: str, body: bytes | None) -> None:
        """Keep a packed document, or with None delete it."""
        self._note().documents[name] = body

    def mark_finished(self, model: int, requests: Sequence[bytes]) -> None:
        self._note().finished.append((model, requests))

    def forget_answers(self, model: int, requests: Sequence[bytes]) -> None:
        self._note().forgotten.append((model, requests))

    def add_to_tally(self, model: int, change: Tally) -> None:
        self._note().add_tally(model, change)

    @property
    def mark(self) -> int:
        """Stands for the writes so far, for `committed`."""
        return self._notes

    async def committed(self, mark: int | None = None) -> bool:
        """Wait until the writes so far, or up to `mark`, are on disk. False if a write has failed."""
        wanted = self._notes if mark is None else mark
        if self._commits < wanted:
            await (self._written if wanted <= self._writing else self._next_written).wait()
        return self.failure is None

    async def model_id(self, identity: str | None, name: str) -> int:
        return await self._read(self._database.model_id, identity, name)

    async def tallies(self) -> dict[int, Tally]:
        return await self._read(self._database.tallies)

    async def documents(self, *names: str) -> list[bytes | None]:
        return await self._read(lambda: [self._database.document(name) for name in names])

    async def answers(self, model: int, requests: Sequence[bytes]) -> dict[bytes, Answer]:
        return await self._read(self._database.answers, model, requests)

    async def copy_answers(self, model: int, to: int, requests: Sequence[bytes]) -> None:
        assert isinstance(self._database, Database)
        await self._read(self._database.copy_answers, model, to, requests)

    async def image(self) -> bytes:
        """A copy of a store that has no folder, for `Database.of_image`."""
        assert isinstance(self._database, Database)
        return await self._read(self._database.image)

    async def _read(self, function: Callable[..., _T], *arguments: object) -> _T:
        await self.committed()
        return await self._call(partial(function, *arguments))

    async def _call(self, function: Callable[[], _T]) -> _T:
        try:
            return await self._worker.run(function)
        except sqlite3.Error as error:
            raise explained(error, str(self._folder / FILE_NAME) if self._folder else "the store") from error

    def _note(self) -> Changes:
        self._notes += 1
        self._noted_more.notify()
        return self._noted

    async def _write_noted(self) -> None:
        while self._commits < self._notes:
            changes, self._noted, self._writing = self._noted, Changes(), self._notes
            self._written, self._next_written = self._next_written, self._written
            try:
                await self._call(partial(self._database.write, changes))
            except StoreError as error:
                self.failure = self.failure or error
            except Exception as error:  # Waiters must hear of any failure, or they would wait for ever.
                self.failure = self.failure or StoreError(f"Cannot write the run folder: {error!r}.")
            self._commits = self._writing
            self._written.notify()
