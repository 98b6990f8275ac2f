"""Writes a run's results and report beside its store, and makes them again from the store alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from prober.audit import plans
from prober.audit.holdings import held_records, held_result
from prober.audit.masking import Door, open_door
from prober.audit.queries import queries_frame
from prober.audit.record import RunRecord, load_all
from prober.audit.status import keep_status
from prober.report.files import write_outputs, write_report
from prober.report.page import Prompts, Turns, pairs_in_full
from prober.report.text import clipped
from prober.results import Notice, Result
from prober.store.database import is_claimed, unless_claimed
from prober.store.store import Store, open_store
from prober.workers import Pool, Worker
from prober_providers.exchange import Request

LIVE = Notice(message="A run is writing to this folder, so no file was rewritten.")
_LONGEST_TURN = 1200
_LAST_TURNS = 3


async def write_run(
    result: Result, records: Sequence[RunRecord], door: Door, folder: Path, store: Store, worker: Worker
) -> None:
    """`result` has passed the `door`."""
    await worker.run(write_outputs, result, folder)
    prompts: dict[tuple[str, str, str], Turns] = {}
    for record in reversed(records):
        prompts |= await _example_prompts(record, result, door, store, worker)
    await worker.run(write_report, result, prompts, folder)


async def _example_prompts(record: RunRecord, result: Result, door: Door, store: Store, worker: Worker) -> Prompts:
    """Of tables alone: prompts about canaries can hold their secrets, and those about a corpus its PII."""
    wanted = await worker.run(pairs_in_full, result)
    by_plan: dict[str, dict[str, Turns]] = {}
    prompts: dict[tuple[str, str, str], Turns] = {}
    for subject in record.subjects:
        for model, plan_id in zip(record.models, subject.plan_ids, strict=True):
            if subject.kind == "table" and (names := door.passed((subject.name, model.name))) in wanted:
                if plan_id not in by_plan:
                    bodies = await plans.load(store, plan_id, "index", "prompts")
                    by_plan[plan_id] = await worker.run(
                        _first_prompts, partial(door.text, subject=subject.name), *bodies
                    )
                prompts |= {(*names, probe): turns for probe, turns in by_plan[plan_id].items()}
    return prompts


def _first_prompts(masked: Callable[[str], str], index: bytes, prompts: bytes) -> dict[str, Turns]:
    firsts = {probe: places[0] for probe, places in plans.decode_index(index).positions.items() if places}
    requests = plans.decode_requests(prompts, list(firsts.values()))
    return {probe: list(_abridged(request, masked)) for probe, request in zip(firsts, requests, strict=True)}


def _abridged(request: Request, masked: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """The instructions, one worked example and the question."""
    turns = [(turn["role"], turn["content"]) for turn in request.messages or ()] or [("prompt", request.prompt or "")]
    earlier, last = turns[:-_LAST_TURNS], turns[-_LAST_TURNS:]
    system = [turn for turn in earlier if turn[0] == "system"]
    left_out = len(earlier) - len(system)
    gap = [("…", f"{left_out} turns of worked examples are left out here.")] if left_out else []
    return ((role, clipped(masked(content), _LONGEST_TURN)) for role, content in (*system, *gap, *last))


def with_queries(result: Result, records: Sequence[RunRecord], origin: Path | bytes) -> Result:
    """`origin` is the run folder, or the image of a store that had none. It is no field, so it is in no JSON."""
    object.__setattr__(result, "_read_queries", partial(queries_frame, records, origin))
    return result


async def _keep_new_scores(folder: Path, pool: Pool, everything: bool) -> None:
    """Those of an installed probe that has changed, or the old ones would come back wherever it is absent."""
    async with open_store(folder, read_only=True) as store:
        records = await load_all(store, pool)
    if any(traits["installed"] for record in records for traits in record.probes.values()) and not is_claimed(folder):
        async with open_store(folder) as store:
            keep_status(store, None)
            await held_result(await held_records(folder, store, pool, everything=everything), store, pool)


async def rescore(folder: Path, *, rewrite: bool = False, everything: bool = False) -> Result:
    """The latest command's result, or that of `everything` in the folder. A run may be writing to it meanwhile."""
    pool = Pool()
    if rewrite:
        await _keep_new_scores(folder, pool, everything)
    with unless_claimed(folder) if rewrite else nullcontext(False) as writable:
        async with open_store(folder, read_only=True) as store:
            records = await held_records(folder, store, pool, everything=everything)
            door = await open_door(records, store, pool)
            result = await pool.run(door.passed, await held_result(records, store, pool))
            if writable:
                await write_run(result, records, door, folder, store, pool)
    if rewrite and not writable:
        result = replace(result, notices=(*result.notices, LIVE))
    return with_queries(result, records, folder.absolute())
