"""Calls from tasks to the coordinator, carried by Dask's queues."""

import pickle
import threading
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from distributed import Client, Queue, get_client, get_worker

from prober.errors import ProberError, StoreError
from prober.store.database import Changes
from prober.store.records import Answer, Tally
from prober.tasks import task_group

_SECONDS_FOR_AN_ANSWER = 60


class Relay:
    """One attempt's line to the coordinator. It blocks, and stands in for the `Database` under the task's store."""

    def __init__(self, inbox: str) -> None:
        client = get_client()
        self._name = f"{inbox}-{uuid.uuid4().hex}"
        self._inbox, self._answers = Queue(inbox, client), Queue(self._name, client)
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]
        self._turn = threading.Lock()
        self._broken = False

    def call(self, method: str, *arguments: object) -> Any:
        with self._turn:
            if not self._broken:
                try:
                    self._inbox.put(pickle.dumps((self._name, method, arguments)))
                    outcome = pickle.loads(self._answer())
                except (OSError, KeyError):  # The scheduler knows no queue that has been closed.
                    # A late answer would be taken for that of the next call.
                    self._broken = True
            if self._broken:
                raise StoreError("A worker lost touch with the run folder. Run again to go on.")
        if isinstance(outcome, ProberError):
            raise outcome
        return outcome

    def _answer(self) -> bytes:
        """Dask cannot interrupt a task whose coordinator has gone, so the task looks out for that itself."""
        for _ in range(_SECONDS_FOR_AN_ANSWER):
            with suppress(TimeoutError):
                return bytes(self._answers.get(timeout=1))
            if self._task.state == "cancelled":
                break
        raise TimeoutError

    def model_id(self, identity: str | None, name: str) -> int:
        return int(self.call("model_id", identity, name))

    def tallies(self) -> dict[int, Tally]:
        return dict(self.call("tallies"))

    def document(self, name: str) -> bytes | None:
        body: bytes | None = self.call("document", name)
        return body

    def answers(self, model: int, requests: Sequence[bytes]) -> dict[bytes, Answer]:
        return dict(self.call("answers", model, requests))

    def write(self, changes: Changes) -> None:
        self.call("write", changes)

    def close(self) -> None:
        self._inbox.close()
        self._answers.close()


@asynccontextmanager
async def answering(client: Client, grants: object) -> AsyncIterator[str]:
    """Answer each call with the method of `grants` that it names, told who calls. Gives the inbox's name."""
    inbox = await Queue(f"prober-{uuid.uuid4().hex}", client)

    async def answer(caller: str, method: str, arguments: Sequence[object]) -> None:
        try:
            outcome = await getattr(grants, method)(caller, *arguments)
        except ProberError as error:
            outcome = error
        # A caller that has gone has no queue.
        with suppress(OSError, KeyError):
            await Queue(caller, client).put(pickle.dumps(outcome))

    async def listen() -> None:
        try:
            while True:
                tasks.start_soon(answer, *pickle.loads(await inbox.get()))
        except OSError:
            raise ProberError("The cluster's scheduler was lost. Run again to go on.") from None

    async with task_group() as tasks:
        tasks.start_soon(listen)
        try:
            yield inbox.name
        finally:
            tasks.cancel_scope.cancel()
            inbox.close()
