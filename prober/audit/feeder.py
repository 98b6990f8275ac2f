"""Feeds one model its unanswered queries, subject by subject, and has each subject judged as it ends."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from prober.audit import plans
from prober.audit.agenda import Agenda
from prober.audit.events import Found, Replied
from prober.audit.judging import Judge, response_of
from prober.audit.outbox import Outbox
from prober.audit.workload import WHOLE, Workload, positions_in, unanswered
from prober.engine.batch_sender import BatchSender
from prober.engine.queue import Query
from prober.engine.sender import Sender
from prober.probes.outcomes import outcome_of
from prober.store.records import Answer
from prober.store.store import Store
from prober.tasks import Signal


@dataclass
class _Job:
    """One subject's queries that have yet to end."""

    subject: int
    left: int
    probe_of: Mapping[bytes, str]
    then: Callable[[], None]


class Feeder:
    def __init__(
        self,
        model: int,
        agenda: Agenda,
        workload: Workload,
        sender: Sender | BatchSender,
        store: Store,
        judge: Judge,
        outbox: Outbox,
    ) -> None:
        self.ended = 0
        """Queries that this run has brought to a reply or an error."""
        self._model = model
        self._agenda = agenda
        self._workload = workload
        self._sender = sender
        self._store = store
        self._judge = judge
        self._outbox = outbox
        self._open: set[bytes] = set()
        self._job_ended = Signal()
        self._to_judge: asyncio.Queue[int] = asyncio.Queue()

    async def feed_whole(self) -> None:
        """Ask all that is left of each subject in turn, and judge it as soon as that has ended."""
        for subject in range(len(self._agenda.subjects)):
            await self._feed(subject, WHOLE, partial(self._to_judge.put_nowait, subject))

    async def feed_part(self, places: range) -> None:
        """Ask the same share of every subject. After the last part has ended, call `all_ended`."""
        for subject in range(len(self._agenda.subjects)):
            await self._feed(subject, places, lambda: None)

    def all_ended(self) -> None:
        for subject in range(len(self._agenda.subjects)):
            self._to_judge.put_nowait(subject)

    async def judge_all(self) -> None:
        for _ in self._agenda.subjects:
            for finding in await self._judge.judge(await self._to_judge.get(), self._model):
                self._outbox.put(Found(finding=finding))

    async def _feed(self, subject: int, places: range, then: Callable[[], None]) -> None:
        await self._outbox.room()
        if self._sender.stopped:
            return then()
        index_body, prompts = await plans.load(
            self._store, self._agenda.subjects[subject].plan_ids[self._model], "index", "prompts"
        )
        index = plans.decode_index(index_body)
        part = positions_in(places, len(index.digests))
        wanted = index.digests[part.start : part.stop]
        # A copy of a table that is being asked about waits, and then finds the replies in the store.
        while not self._open.isdisjoint(wanted):
            await self._job_ended.wait()
        answers = await self._store.answers(self._agenda.models[self._model].id, wanted)
        errors = self._workload.errors
        answers |= {digest: errors.pop(digest) for digest in wanted if digest in errors}
        positions = unanswered(index, part, answers, self._sender.headroom)
        if not positions:
            return then()
        job = _Job(subject, len(positions), _probe_by_digest(index) if self._outbox.replies else {}, then)
        on_end = partial(self._query_ended, job)
        digests = [index.digests[position] for position in positions]
        self._open.update(digests)
        requests = plans.decode_requests(prompts, positions)
        return await self._sender.queue.put(
            Query(digest, request, on_end, latest=_paid(answers.get(digest)))
            for digest, request in zip(digests, requests, strict=True)
        )

    def _query_ended(self, job: _Job, query: Query, answer: Answer | None) -> None:
        self._open.discard(query.digest)
        if answer is not None and query.attempts:
            self.ended += 1
            if self._outbox.replies:
                self._outbox.put(
                    Replied(
                        subject=self._agenda.subjects[job.subject].name,
                        model=self._agenda.models[self._model].name,
                        probe=job.probe_of[query.digest],
                        request=query.request,
                        outcome=outcome_of(response_of(answer)),
                        reply=answer.reply,
                        error=answer.error,
                    )
                )
        job.left -= 1
        if not job.left:
            job.then()
            self._job_ended.notify()


def _paid(answer: Answer | None) -> Answer | None:
    """A reply that is asked for again, with more room, is kept unless a better one comes."""
    return answer if answer and answer.reply else None


def _probe_by_digest(index: plans.Index) -> dict[bytes, str]:
    """A request that probes share belongs to the first of them."""
    return {index.digests[at]: probe for probe, positions in reversed(index.positions.items()) for at in positions}
