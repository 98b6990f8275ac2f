"""What passes between the coordinator and its tasks: subjects go out packed, and calls come back on Dask's queues."""

import io
import pickle
import threading
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cloudpickle import Pickler
from distributed import Client, Queue, get_client, get_worker

from prober.audit.subjects import Subject
from prober.errors import ProberError, StoreError, UsageError
from prober.files.folders import check_regular, corpus_files
from prober.files.limits import MAX_FILE_BYTES, Unreadable
from prober.files.packed import open_stored, stored_size
from prober.store.database import Changes
from prober.store.schema import Answer, Tally
from prober.tasks import task_group

_SECONDS_FOR_AN_ANSWER = 60


@dataclass(frozen=True)
class PackedSubjects:
    """Subjects on their way to a worker. Each file that they name travels as bytes, and keeps its name."""

    subjects: bytes
    files: dict[str, bytes]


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


def pack_subjects(subjects: Sequence[Subject]) -> PackedSubjects:
    """A file that cannot be read is left out. The coordinator's planning then says what is wrong with it."""
    places: dict[Path, Path] = {}
    tables = sum(subject.kind == "table" for subject in subjects)

    class Wrapper(Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            if not isinstance(value, Path):
                return None
            name = value.resolve().name if value.is_dir() else value.name
            return places.setdefault(value, Path(str(len(places)), name)).as_posix()

    Wrapper(body := io.BytesIO()).dump(list(subjects))
    files = {}
    for path, place in places.items():
        with suppress(OSError, UsageError, Unreadable):
            for file in corpus_files(path) if path.is_dir() else [path]:
                check_regular(file)
                if tables < len(subjects) or stored_size(file) <= MAX_FILE_BYTES:
                    with open_stored(file) as stream:
                        files[(place / file.relative_to(path)).as_posix()] = stream.read()
    return PackedSubjects(body.getvalue(), files)


@contextmanager
def unpacked(packed: PackedSubjects) -> Iterator[list[Subject]]:
    with TemporaryDirectory(prefix="prober-subjects-") as folder:
        for name, content in packed.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)

        class Unwrapper(pickle.Unpickler):
            def persistent_load(self, place: str) -> Path:
                return Path(folder, place)

        yield Unwrapper(io.BytesIO(packed.subjects)).load()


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
