"""A run's queries as rows, one subject and model at a time."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from prober.audit import plans
from prober.audit.holdings import held_records
from prober.audit.judging import Judge, Stored
from prober.audit.masking import HIDDEN, Door, open_door
from prober.audit.record import RunRecord, SubjectRecord, load_earlier
from prober.evidence.scores import Score, Scored
from prober.evidence.stopping import Rule, replay
from prober.replies.outcomes import outcome_of
from prober.report.export import COLUMNS, Row, query_writer
from prober.store.database import Database
from prober.store.schema import Answer
from prober.store.store import Store, open_store
from prober.tasks import run_in_own_loop
from prober.workers import Pool
from prober_providers.exchange import Message

if TYPE_CHECKING:
    import pandas as pd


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
    door = await open_door(records, store, pool, show_pii=show)
    seen: set[tuple[str, str, str]] = set()
    for record in records:
        judge = Judge(record, store, pool)
        for at, subject in enumerate(record.subjects):
            for place, model in enumerate(record.models):
                (prompts,) = await plans.load(store, subject.plan_ids[place], "prompts")
                for probe, marked in (await pool.run(_marked, await judge.load(at, place), record.rule)).items():
                    names = (subject.name, model.name, probe)
                    if names not in seen and (not record.stands_for or names[1:] in record.stands_for):
                        seen.add(names)
                        yield list(_rows((*door.passed(names[:2]), probe), subject, marked, prompts, door))


Marked = list[tuple[int, Answer | None, Scored, str]]
"""Of each query: where it stands in the subject's plans, its answer, what was made of it, and its role."""


def _marked(stored: Stored, rule: Rule) -> dict[str, Marked]:
    """By probe. Queries that stopping spared are left out."""
    cases, found = stored.cases(), dict[str, Marked]()
    for name, course in replay(cases, rule).items():
        case, marked = cases[name], found.setdefault(name, [])
        used = dict(zip(course.used, case.screened(course.used)[0], strict=True)) if course.used else {}
        for at, position in enumerate(stored.index.positions[name]):
            answer = stored.answers.get(stored.index.digests[position])
            if scored := used.get(at):
                marked.append((position, answer, scored, scored.trial.role.replace("control", "check")))
            elif answer:
                reply = case.responses[at]
                marked.append(
                    (position, answer, Scored(case.plan.trials[at], reply, Score(outcome=outcome_of(reply))), "unused")
                )
    return found


def _rows(
    names: tuple[str, str, str], subject: SubjectRecord, marked: Marked, prompts: bytes, door: Door
) -> Iterator[Row]:
    places = sorted({position for position, *_ in marked})
    requests = dict(zip(places, plans.decode_requests(prompts, places), strict=True))

    def part(text: str | None, lead: str = "", rest: str = "") -> str | None:
        """A prompt may end inside a value, or with the word that marks it as PII."""
        if text and subject.kind == "corpus":
            return door.passage(text)
        return text and door.excerpt(lead + text + rest, len(lead), len(lead + text), subject.name)

    def turn(text: str) -> str:
        # Canaries are planted with turns of the corpus.
        return door.passage(text) if subject.kind in ("corpus", "canaries") else door.text(text, subject.name)

    def written(text: str | None, known: str, lead: str, *, private: bool) -> str | None:
        if text and private and not door.shows():
            return HIDDEN
        return text and (shown if (shown := door.reply(text, known)) != text else part(text, lead))

    for position, answer, scored, role in marked:
        request, reply = requests[position], answer and answer.reply
        *earlier, last = request.messages or [Message(role="user", content=request.prompt or "")]
        lead, truth = (
            last.text,
            (scored.trial.truth or "") * (role != "unused" and scored.trial.role != "control"),
        )
        hits = int(scored.score.hit) * (scored.hit and role == "test")
        said = partial(written, known="" if subject.kind == "corpus" else lead + truth, private=scored.score.private)
        yield Row(
            *names,
            prompt=part(lead, rest=truth) or "",
            reply=said(reply.text, lead=lead) if reply else None,
            truth=part(truth or None, lead),
            outcome=scored.outcome,
            hit=bool(hits),
            hits=hits,
            role=role,
            earlier_turns=_json([{"role": each.role, "content": turn(each.text)} for each in earlier]),
            reasoning=said(reply.reasoning or None, lead="") if reply else None,
            continuations=_json([part(each, lead) for each in request.continuations or ()]),
            log_probs=_json(reply.log_probs if reply else None),
            error=door.message(answer.error) if answer and answer.error else None,
            # Token by token, the scores would give away the shape and the digits of what is masked.
            tokens=_json([each._asdict() for each in reply.tokens]) if reply and door.shows(subject.name) else None,
        )


def _json(values: Sequence[object] | None) -> str | None:
    return orjson.dumps(values).decode() if values else None
