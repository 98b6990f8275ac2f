"""A run's queries as rows, one subject and model at a time."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from prober.audit import plans
from prober.audit.holdings import held_records
from prober.audit.judging import Judge, Marked, secrets_in
from prober.audit.record import RunRecord, load_earlier
from prober.probes.text.leaks import Censor, TextKey
from prober.report.export import COLUMNS, Row, query_writer
from prober.store.database import Database
from prober.store.store import Store, open_store
from prober.tasks import run_in_own_loop
from prober.workers import Pool

if TYPE_CHECKING:
    import pandas as pd

_HIDDEN = "***"


async def export(folder: Path, out: Path, *, show_pii: bool = False, everything: bool = False) -> tuple[int, bool]:
    """Gives the number of rows, and whether the folder holds earlier commands that were left out."""
    pool, count = Pool(), 0
    async with open_store(folder, read_only=True) as store:
        records = await held_records(folder, store, pool, everything=everything)
        with query_writer(out) as write:
            async with aclosing(_batches(records, store, pool, show_pii)) as batches:
                async for rows in batches:
                    write(rows)
                    count += len(rows)
        return count, not everything and bool(await load_earlier(store, pool))


def queries_frame(records: Sequence[RunRecord], origin: Path | bytes, show_pii: bool) -> "pd.DataFrame":
    import pandas as pd

    async def read() -> list[Row]:
        folder, database = (origin, None) if isinstance(origin, Path) else (None, Database.of_image(origin))
        async with open_store(folder, read_only=True, database=database) as store:
            return [row async for rows in _batches(records, store, Pool(), show_pii) for row in rows]

    return pd.DataFrame(run_in_own_loop(read()), columns=COLUMNS)


async def _batches(
    records: Sequence[RunRecord], store: Store, pool: Pool, show: bool
) -> AsyncGenerator[list[Row], None]:
    # A canary may stand in the prompts about another subject, such as the table that it was planted in.
    secrets: set[str] = set()
    for subject in (subject for record in records for subject in record.subjects if subject.kind != "table"):
        for plan_id in set(subject.plan_ids):
            secrets.update(await pool.run(secrets_in, *await plans.load(store, plan_id, "keys")))
    seen: set[tuple[str, str, str]] = set()
    for record in records:
        judge = Judge(record, store, pool)
        for at, subject in enumerate(record.subjects):
            for place, model in enumerate(record.models):
                (prompts,) = await plans.load(store, subject.plan_ids[place], "prompts")
                for marked in await judge.marked(at, place):
                    if (names := (subject.name, model.name, marked.case.probe.name)) not in seen:
                        seen.add(names)
                        yield list(_rows(names, marked, prompts, _censor(marked.case.key, secrets, show), show))


def _censor(key: object, secrets: set[str], show: bool) -> Censor:
    key = key if isinstance(key, TextKey) else TextKey()
    return Censor(replace(key, secrets=(*key.secrets, *sorted(secrets)), show_pii=show))


def _rows(names: tuple[str, str, str], marked: Marked, prompts: bytes, censor: Censor, show: bool) -> Iterator[Row]:
    places = sorted({position for position, _, _ in marked.queries})
    requests = dict(zip(places, plans.decode_requests(prompts, places), strict=True))
    masked = cache(censor.text)

    def after(lead: str, text: str | None) -> str | None:
        """A prompt may end inside a value, or with the word that marks it as PII."""
        if text:
            text = censor.excerpt(lead + text, len(lead), len(lead) + len(text))
        return text and masked(text)

    for position, answer, mark in marked.queries:
        request, reply = requests[position], answer and answer.reply
        *earlier, last = request.messages or [{"role": "user", "content": request.prompt or ""}]
        lead = last["content"]
        prompt = masked(censor.excerpt(lead + (mark.truth or ""), 0, len(lead)))
        said, reasoning = (reply.text, reply.reasoning or None) if reply else (None, None)
        if mark.private and not show:
            said, reasoning = said and _HIDDEN, reasoning and _HIDDEN
        yield Row(
            *names,
            prompt=prompt,
            reply=after(lead, said),
            truth=after(lead, mark.truth),
            outcome=mark.outcome,
            hit=bool(mark.hits),
            hits=int(mark.hits),
            role=mark.role,
            earlier_turns=_json([{**turn, "content": masked(turn["content"])} for turn in earlier]),
            reasoning=reasoning and masked(reasoning),
            continuations=_json([after(lead, each) for each in request.continuations or ()]),
            log_probs=_json(reply.log_probs if reply else None),
            error=masked(answer.error) if answer and answer.error else None,
        )


def _json(values: Sequence[object] | None) -> str | None:
    return orjson.dumps(values).decode() if values else None
