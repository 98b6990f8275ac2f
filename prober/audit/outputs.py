"""Writes a run's results beside its store."""

from pathlib import Path

from prober.report.files import write_outputs
from prober.results import Result
from prober.store.store import Store
from prober.tasks import Worker


async def write_run(result: Result, folder: Path, store: Store, worker: Worker) -> None:
    await worker.run(write_outputs, result, folder)
