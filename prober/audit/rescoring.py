"""Scoring a run folder again, with no subject, model or network."""

from contextlib import aclosing
from pathlib import Path

from prober.audit.agenda import load_agenda
from prober.audit.judging import Judge
from prober.audit.outputs import write_run
from prober.errors import UsageError
from prober.results import Result
from prober.store.store import open_store
from prober.tasks import Worker


async def rescore(folder: Path, *, rewrite: bool = False) -> Result:
    """The latest command's result. The store is only read, so a run may be writing to it meanwhile."""
    async with open_store(folder, read_only=True) as store, aclosing(Worker()) as worker:
        agenda = await load_agenda(store, worker)
        if agenda is None:
            raise UsageError(f"{folder} holds no run. Name the folder that `prober run` wrote to (--out).")
        judge = Judge(agenda, store, worker)
        await judge.judge_all()
        result = await judge.result()
        if rewrite:
            await write_run(result, folder, store, worker)
        return result
