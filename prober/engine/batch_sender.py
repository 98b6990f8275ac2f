"""Sends one run's queries to one model in batches: gather, reserve, submit, collect, settle and store."""

import asyncio
import random
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import cast

from prober.engine.batch_courier import Courier, Outcome
from prober.engine.batch_records import Entry, Ledger, Record
from prober.engine.batch_room import MOST_BYTES, Room
from prober.engine.budget import Account
from prober.engine.headroom import Headroom
from prober.engine.policy import Policy
from prober.engine.prices import BATCH, to_usd
from prober.engine.queue import Query, QueryQueue
from prober.engine.sender import OUT_OF_BUDGET
from prober.store.records import Answer
from prober.store.store import Store
from prober_providers.backend import Backend, Failure, Receipt, Remedy
from prober_providers.batch import BATCH_APIS
from prober_providers.batch.common import Skipped, TooLarge
from prober_providers.exchange import Request
from prober_providers.remote import RemoteBackend

# The feeder can be waiting for a query that is gathered here, so a lull must not last.
_LULL_SECONDS = 2.0
_BUDGET_POLL_SECONDS = 0.2
_RESULTS_KEPT_SECONDS = 31 * 86_400
_MOST_ADAPTATIONS = 10
_EXPIRED = Failure(Remedy.RETRY, "The batch ended before the provider ran this query.")


def supports_batches(backend: Backend) -> bool:
    return isinstance(backend, RemoteBackend) and backend.batch_api in BATCH_APIS


async def has_open_batches(store: Store, model_id: int) -> bool:
    return not await Ledger(store, model_id).is_empty()


@dataclass(eq=False)
class _Flight:
    """An open batch, and the queries that wait for it."""

    record: Record
    queries: dict[bytes, Query] = field(default_factory=dict)
    items: list[bytes] = field(default_factory=list)
    """The encoded requests, until the create call begins. While they are here, nothing can have been billed."""
    creating: bool = False
    inherited: bool = False


class BatchSender:
    def __init__(
        self,
        backend: Backend,
        account: Account,
        headroom: Headroom,
        store: Store,
        policy: Policy,
        rng: random.Random,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.queue = QueryQueue()
        self.account = account
        self.headroom = headroom
        self.stopped: str | None = None
        """Why submitting ended early."""
        self.in_flight = 0
        self.answered = 0
        self._store = store
        self._policy = policy
        self._wall_clock = wall_clock
        self._clock = asyncio.get_running_loop().time
        self._ledger = Ledger(store, account.model_id)
        self._courier = Courier(cast(RemoteBackend, backend), self._ledger, policy, rng, wall_clock)
        self._room = Room(policy, rng)
        self._gathered: deque[Query] = deque()
        self._flights: dict[_Flight, asyncio.Task[None]] = {}
        self._inherited: dict[bytes, _Flight | tuple[Entry, Outcome]] = {}
        """For each query of an earlier run's batches that has yet to be fed: its batch, or by now its outcome."""
        self._flushing = False
        self._leaving = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Reattach to open batches, and submit whatever is put on `queue`. Leaving waits for every batch."""
        async with aclosing(self._courier), asyncio.TaskGroup() as tasks:
            await self._ledger.load()
            for record in () if self._leaving else self._ledger.records:
                flight = _Flight(record, inherited=True)
                self._inherited.update((entry.digest, flight) for entry in record.entries)
                self.account.resume(record.held)
                self._launch(flight, tasks)
            dispatcher = tasks.create_task(self._dispatch(tasks))
            try:
                yield
                await self.round_sent()
            finally:
                dispatcher.cancel()
                self._close_queue()

    async def round_sent(self) -> None:
        """Submit what is gathered, and wait until every batch has been collected."""
        self._flushing = True
        self.queue.changed.notify()
        await self.queue.join()
        while self._flights:
            await self.queue.changed.wait()
        self._flushing = False

    def stop(self, reason: str, *, cancel: bool = False) -> None:
        """Submit nothing more. Open batches are cancelled and collected, or else left running for the next run."""
        self._halt(reason)
        if cancel:
            self._courier.cancel_all()
        elif not self._courier.cancelling:
            self._leaving = True
        for flight, task in self._flights.items():
            if flight.items or (self._leaving and not flight.creating):
                task.cancel()

    def abandon(self) -> None:
        """After `stop`, wait for nothing. Open batches stay charged, for the next run to collect."""
        self._leaving = True
        for task in self._flights.values():
            task.cancel()

    @property
    def waiting(self) -> str | None:
        """Why no replies are coming."""
        if not (count := len(self._flights)):
            return None
        if self._courier.trouble:
            return f"is failing, and is being tried again: {self._courier.trouble}"
        doing = "is cancelling" if self._courier.cancelling else "is working on"
        return f"{doing} {count} {'batch' if count == 1 else 'batches'}"

    def _halt(self, reason: str) -> None:
        self.stopped = self.stopped or reason
        self._close_queue()

    def _close_queue(self) -> None:
        self.queue.close()
        while self._gathered:
            self.queue.end(self._gathered.popleft())
        self.queue.changed.notify()

    async def _dispatch(self, tasks: asyncio.TaskGroup) -> None:
        send_at = 0.0
        while not self.stopped:
            while self.queue and len(self._gathered) < self._room.requests:
                self._gather(self.queue.pop())
                send_at = self._clock() + _LULL_SECONDS
            ready = self._flushing or len(self._gathered) >= self._room.requests
            if not self._gathered or len(self._flights) >= self._room.batches:
                await self.queue.changed.wait()
            elif (delay := max(0.0 if ready else send_at, self._room.closed_until) - self._clock()) > 0:
                await self.queue.changed.wait(delay)
            elif requests := self._affordable([query.request for query in islice(self._gathered, self._room.requests)]):
                await self._submit(requests, tasks)
            elif self.account.budget.reserved:
                # Two things can end this wait: another model's refund, and news of our own.
                await self.queue.changed.wait(_BUDGET_POLL_SECONDS)
            else:
                self._halt(OUT_OF_BUDGET)

    def _gather(self, query: Query) -> None:
        match self._inherited.pop(query.digest, None):
            case None:
                self._gathered.append(query)
            case _Flight() as flight:
                flight.queries[query.digest] = query
            case (entry, outcome):
                self._conclude(query, entry, outcome)

    def _affordable(self, planned: Sequence[Request]) -> list[tuple[Request, int]]:
        """As many of the first requests as the budget allows, with their worst cases."""
        fitting, left = [], max(0, self.account.budget.left)
        for request in map(self.headroom.applied, planned):
            nanos = self.account.worst_case(request, tier=BATCH)
            if (left := left - nanos) < 0:
                break
            fitting.append((request, nanos))
        return fitting

    async def _submit(self, priced: Sequence[tuple[Request, int]], tasks: asyncio.TaskGroup) -> None:
        tag = uuid.uuid4().hex  # Not from `rng`: even a seeded run must not take another run's batch for its own.
        items, dialect = await self._courier.encode(tag, [request for request, _ in priced], MOST_BYTES)
        flight = _Flight(Record(tag=tag, sent_at=self._wall_clock(), dialect=dialect, entries=[]))
        # Nothing is awaited from here on, so the reservations and the record share a commit.
        for item, (request, nanos) in zip(items, priced, strict=False):
            if self.stopped or nanos > max(0, self.account.budget.left):
                break
            query = self._gathered.popleft()
            entry = Entry(query.digest, request.max_tokens, request.temperature, nanos, query.attempts > 0)
            self.account.hold(nanos, retry=entry.retry)
            flight.record.entries.append(entry)
            flight.queries[query.digest] = query
            flight.items.append(item)
        if flight.items:
            self._ledger.add(flight.record)
            self._launch(flight, tasks)

    def _launch(self, flight: _Flight, tasks: asyncio.TaskGroup) -> None:
        self.in_flight += len(flight.record.entries)
        self._flights[flight] = tasks.create_task(self._fly(flight))
        self._flights[flight].add_done_callback(partial(self._landed, flight))

    def _landed(self, flight: _Flight, _: object) -> None:
        """Runs however the flight ended, even if it was cancelled before it began."""
        if flight.record in self._ledger.records:
            if flight.items:
                self._withdraw(flight.record)
            else:
                self.account.leave(flight.record.held)
        for query in flight.queries.values():
            self._try_again(query)
        for entry in flight.record.entries if flight.inherited else ():
            if self._inherited.get(entry.digest) is flight:
                del self._inherited[entry.digest]
        del self._flights[flight]
        self.in_flight -= len(flight.record.entries)
        self.queue.changed.notify()

    async def _fly(self, flight: _Flight) -> None:
        record, refusal = flight.record, None
        if flight.items:
            refusal = await self._create(flight)
            if flight.items or self._leaving:
                return
        try:
            record.id = record.id or await self._courier.find(record)
            if record.id is None:
                self._withdraw(record)
                if refusal:
                    self._refused(record, refusal)
                return
            self._ledger.save()
            status = await self._courier.follow(record.id)
            planned = {digest: query.request for digest, query in flight.queries.items()}
            outcomes = await self._courier.collect(record, status, planned)
        except Failure as failure:
            self._lost(record, failure)
            return
        if status.refusal and all(isinstance(outcome, Skipped) for outcome in outcomes):
            self._withdraw(record)
            self._refused(record, status.refusal)
            return
        if status.cancelled and not flight.inherited:
            self._halt(f"The batch {record.id} was cancelled at the provider. Run again to go on.")
        self._room.accepted()
        await self._take_in(flight, outcomes)

    async def _create(self, flight: _Flight) -> Failure | None:
        """If the batch surely was not made, `flight.items` remain. Gives the failure that leaves it in doubt."""
        record, items = flight.record, flight.items
        try:
            if not await self._store.committed():
                self._halt(str(self._store.failure))
                return None
            body = await self._courier.prepare(items, record.tag)
            flight.items, flight.creating = [], True
            record.id = await self._courier.create(body)
            self._ledger.save()
        except Failure as failure:
            if flight.creating and failure.maybe_billed:
                return failure
            flight.items = items
            self._refused(record, failure)
        finally:
            flight.creating = False
        return None

    def _withdraw(self, record: Record) -> None:
        """The batch never ran."""
        for entry in record.entries:
            self.account.cancel(entry.held, retry=entry.retry)
        self._ledger.remove(record)

    def _refused(self, record: Record, failure: Failure) -> None:
        size, others = len(record.entries), len(self._flights) - 1
        if not self._room.refused(failure, self._clock(), size=size, others_open=others):
            self._halt(f"{failure} Run again once it has room." if isinstance(failure, TooLarge) else str(failure))

    def _lost(self, record: Record, failure: Failure) -> None:
        """Nothing can be learnt of the batch now. It stays charged, and its queries are not submitted again."""
        which = f"The batch {record.id} could not be collected" if record.id else "A batch may have been submitted"
        told = f"{which}, so ${to_usd(record.held):.4f} stays charged. {failure}"
        if self._wall_clock() - record.sent_at > _RESULTS_KEPT_SECONDS:
            self.account.leave(record.held)
            self._ledger.remove(record)
            told += " Its results are no longer kept. Run again to ask anew."
        else:
            told += " Run again to collect it."
        self.stopped = f"{self.stopped} {told}" if self.stopped else told
        self._close_queue()

    async def _take_in(self, flight: _Flight, outcomes: Sequence[Outcome]) -> None:
        results = list(zip(flight.record.entries, outcomes, strict=True))
        failed = [entry.digest for entry, outcome in results if isinstance(outcome, Failure)]
        earlier = await self._store.answers(self.account.model_id, failed)
        # Nothing is awaited in between, so answers, refunds and the record's removal share a commit.
        for entry, outcome in results:
            self._settle(entry, outcome, flight.queries.get(entry.digest), earlier.get(entry.digest))
        self._ledger.remove(flight.record)
        try:
            if not await self._store.committed():
                self._halt(str(self._store.failure))
        finally:
            for entry, outcome in results:
                if query := flight.queries.pop(entry.digest, None):
                    self._conclude(query, entry, outcome)
                else:
                    self._inherited[entry.digest] = entry, outcome

    def _settle(self, entry: Entry, outcome: Outcome, query: Query | None, earlier: Answer | None) -> None:
        if isinstance(outcome, Skipped):
            self.account.cancel(entry.held, retry=entry.retry)
            return
        if isinstance(outcome, Failure):
            self.account.fail(entry.held, maybe_billed=outcome.maybe_billed)
        else:
            self.account.settle(entry.held, entry.as_sent(query.request) if query else None, outcome)
        if isinstance(outcome, Receipt) or earlier is None or earlier.reply is None:
            self._store.keep_answer(self.account.model_id, entry.digest, _answer_of(entry, outcome))

    def _conclude(self, query: Query, entry: Entry, outcome: Outcome) -> None:
        """End `query` with its outcome, or put it in a later batch."""
        if outcome is Skipped.CANCELLED:
            again = True
        elif isinstance(outcome, Receipt):
            again = self._answered(query, _answer_of(entry, outcome), outcome)
        else:
            again = self._failed(query, outcome if isinstance(outcome, Failure) else _EXPIRED)
        if again:
            self._try_again(query)
        else:
            self.queue.end(query)

    def _answered(self, query: Query, answer: Answer, receipt: Receipt) -> bool:
        query.attempts += 1
        query.latest = answer
        if self.headroom.wants_more(query.request.max_tokens, answer):
            return True
        self.answered += 1
        if reason := self.headroom.hopeless(receipt.reply):
            self._halt(reason)
        return False

    def _failed(self, query: Query, failure: Failure) -> bool:
        query.attempts += 1
        if query.latest is None or query.latest.reply is None:
            query.latest = Answer(error=str(failure))
            self._store.keep_answer(self.account.model_id, query.digest, query.latest)
        if failure.remedy is Remedy.STOP_MODEL:
            self._halt(str(failure))
        if failure.remedy is Remedy.ADAPTED:
            return query.attempts <= self._policy.retries + _MOST_ADAPTATIONS
        query.failures += 1
        return failure.remedy is not Remedy.FAIL_QUERY and query.failures <= self._policy.retries

    def _try_again(self, query: Query) -> None:
        if self.queue.closed:
            self.queue.end(query)
        else:
            self._gathered.append(query)


def _answer_of(entry: Entry, outcome: Receipt | Failure) -> Answer:
    if isinstance(outcome, Failure):
        return Answer(error=str(outcome))
    return Answer(reply=outcome.reply, output_cap=entry.output_cap, temperature_ignored=outcome.temperature_ignored)
