"""The run folder as the event loop sees it: writes are noted at once and committed in groups."""

import asyncio
import sqlite3
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import orjson

from prober.errors import StoreError
from prober.store.database import FILE_NAME, Changes, Database
from prober.store.records import Answer, Tally
from prober.tasks import Signal, uninterrupted

_T = TypeVar("_T")


def pack(document: object) -> bytes:
    return zlib.compress(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY), level=1)


def unpack(body: bytes) -> Any:
    return orjson.loads(zlib.decompress(body))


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
    try:
        await uninterrupted(store._open(database))
        yield store
    finally:
        await uninterrupted(store._close())


class Store:
    """Reads see every earlier write. A write that fails sets `failure`, and is tried again with the next."""

    _database: Backing

    def __init__(self, folder: Path | None, read_only: bool) -> None:
        self.read_only = read_only
        self.failure: StoreError | None = None
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="prober-store")
        self._noted = Changes()
        self._writer: asyncio.Task[None] | None = None
        self._notes = self._commits = 0
        self._writing = 0
        self._written, self._next_written = Signal(), Signal()

    async def _open(self, database: Backing | None) -> None:
        self._database = database or await self._call(partial(Database, self._folder, read_only=self.read_only))

    async def _close(self) -> None:
        if hasattr(self, "_database"):
            if self.failure:
                self._note()
            await self.committed()
            await self._call(self._database.close)
        self._thread.shutdown()

    def keep_answer(self, model: int, request: bytes, answer: Answer) -> None:
        self._note().answers[model, request] = answer

    def keep_document(self, name: str, body: bytes | None) -> None:
        """Keep a packed document, or with None delete it."""
        self._note().documents[name] = body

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

    async def set_aside(self, model: int, requests: Sequence[bytes]) -> None:
        assert isinstance(self._database, Database)
        await self._read(self._database.set_aside, model, requests)

    async def _read(self, function: Callable[..., _T], *arguments: object) -> _T:
        await self.committed()
        return await self._call(partial(function, *arguments))

    async def _call(self, function: Callable[[], _T]) -> _T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function)
        except sqlite3.Error as error:
            where = self._folder / FILE_NAME if self._folder else "the store"
            damaged = error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            fix = "Choose another folder with --out" if damaged else "Free some disk space, then run again"
            raise StoreError(f"Cannot use {where}: {error}. {fix}.") from error

    def _note(self) -> Changes:
        self._notes += 1
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_noted())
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
        self._writer = None
