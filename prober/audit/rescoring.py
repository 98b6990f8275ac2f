"""Scoring a run folder again, with no subject, model or network."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from pydantic import TypeAdapter

from prober.audit.agenda import DOCUMENT, Agenda
from prober.audit.judging import Judge
from prober.errors import UsageError
from prober.results import Result
from prober.store.store import Store, open_store, unpack
from prober.tasks import Worker


@asynccontextmanager
async def open_run(folder: Path) -> AsyncIterator[tuple[Agenda, Store]]:
    """The latest command's agenda and the store, for reading. A run may be writing to it meanwhile."""
    async with open_store(folder, read_only=True) as store:
        (body,) = await store.documents(DOCUMENT)
        if body is None:
            raise UsageError(f"{folder} holds no run. Name the folder that `prober run` wrote to (--out).")
        yield TypeAdapter(Agenda).validate_python(unpack(body)), store


async def rescore(folder: Path) -> Result:
    async with open_run(folder) as (agenda, store), aclosing(Worker()) as worker:
        judge = Judge(agenda, store, worker)
        for subject in range(len(agenda.subjects)):
            for model in range(len(agenda.models)):
                await judge.judge(subject, model)
        return await judge.result()
