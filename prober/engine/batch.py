"""Sends one run's queries to one model in batches: gather, reserve, submit, collect, settle and store."""

import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import cast

import anyio
from anyio.abc import TaskGroup, TaskStatus

from prober.engine.budget import Account
from prober.engine.open_batches import BatchClient, BatchRecord, BatchRecords, Entry, ItemResult
from prober.engine.prices import BATCH, to_usd
from prober.engine.retries import Policy, backoff
from prober.engine.sender import OUT_OF_BUDGET, Query, Sender
from prober.engine.tokens import ReasoningAllowance
from prober.store.schema import Answer
from prober.store.store import Store
from prober.tasks import task_group
from prober_providers.backend import Backend, Failure, Receipt, Remedy
from prober_providers.batch import BATCH_APIS, Skipped, TooLarge
from prober_providers.exchange import Request
from prober_providers.remote import RemoteBackend

# Well within the providers' limits, and together a bound on memory.
_MOST_REQUESTS, _MOST_BYTES, _MOST_OPEN = 10_000, 50 * 10**6, 8
# The scheduler can be waiting for a query that is gathered here, so a lull must not last.
_LULL_SECONDS = 2.0
_BUDGET_POLL_SECONDS = 0.2
_RESULTS_KEPT_SECONDS = 31 * 86_400
_EXPIRED = Failure(Remedy.RETRY, "The batch ended before the provider ran this query.")


def supports_batches(backend: Backend) -> bool:
    return isinstance(backend, RemoteBackend) and backend.batch_api in BATCH_APIS


@dataclass(eq=False)
class _Batch:
    """An open batch, and the queries that wait for it."""

    record: BatchRecord
    queries: dict[bytes, Query] = field(default_factory=dict)
    items: list[bytes] = field(default_factory=list)
    """The encoded requests, until the create call begins. While they are here, nothing can have been billed."""
    creating: bool = False
    inherited: bool = False
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class BatchSender(Sender):
    def __init__(self, backend: Backend, allowance: ReasoningAllowance, account: Account, store: Store, policy: Policy):
        super().__init__(backend, allowance, account, store, policy)
        self._records = BatchRecords(store, account.model_id)
        self._client = BatchClient(cast(RemoteBackend, backend), self._records, policy)
        self._gathered: deque[Query] = deque()
        self._open: set[_Batch] = set()
        self._inherited: dict[bytes, _Batch | tuple[Entry, ItemResult]] = {}
        """For each query of an earlier run's batches that has yet to be asked: its batch, or by now its result."""
        self._flushing = self._leaving = False
        # What the provider has room for, as learnt from the batches that it turns down.
        self._most_requests, self._most_open = _MOST_REQUESTS, _MOST_OPEN
        self._refusals, self._refused_until, self._lull_ends = 0, 0.0, 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Reattach to open batches, and submit what is asked. Leaving waits for every batch."""
        async with task_group() as tasks:
            await self._records.load()
            for record in () if self._leaving else self._records.open:
                batch = _Batch(record, inherited=True)
                self._inherited.update((entry.digest, batch) for entry in record.entries)
                self._account.resume(record.held)
                self._launch(batch, tasks)
            tasks.start_soon(self._dispatch, tasks)
            yield
            await self.all_sent()
            tasks.cancel_scope.cancel()

    async def ask(self, queries: Sequence[Query], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        await self._changed.until(lambda: len(self._gathered) < self._most_requests)
        self._unended += len(queries)
        for query in queries:
            match None if self.stopped else self._inherited.pop(query.digest, None):
                case None:
                    self._gather(query)
                case _Batch() as batch:
                    batch.queries[query.digest] = query
                case (entry, result):
                    self._conclude(query, entry, result)
        self._lull_ends = anyio.current_time() + _LULL_SECONDS
        self._changed.notify()
        task_status.started()
        for query in queries:
            while not query.ended:
                await self._changed.wait()

    async def all_sent(self) -> None:
        """Submit what is gathered, and wait until every batch has been collected."""
        self._flushing = True
        self._changed.notify()
        await self._changed.until(lambda: not (self._unended or self._open))
        self._flushing = False

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        self._halt(reason)
        if cancel_batches:
            self._client.cancel_all()
        elif not self._client.cancelling:
            self._leaving = True
        for batch in self._open:
            if batch.items or (self._leaving and not batch.creating):
                batch.scope.cancel()

    def abandon(self) -> None:
        self._leaving = True
        for batch in self._open:
            batch.scope.cancel()

    @property
    def has_open_batches(self) -> bool:
        return bool(self._records.open)

    @property
    def waiting(self) -> str | None:
        if not (count := len(self._open)):
            return None
        if self._client.trouble:
            return f"is failing, and is being tried again: {self._client.trouble}"
        doing = "is cancelling" if self._client.cancelling else "is working on"
        return f"{doing} {count} {'batch' if count == 1 else 'batches'}"

    def _halt(self, reason: str) -> None:
        """Submit nothing more, but collect what is open."""
        self.stopped = self.stopped or reason
        while self._gathered:
            self._end(self._gathered.popleft())

    def _gather(self, query: Query) -> None:
        (self._end if self.stopped else self._gathered.append)(query)

    async def _dispatch(self, tasks: TaskGroup) -> None:
        while not self.stopped:
            ready = self._flushing or len(self._gathered) >= self._most_requests
            if not self._gathered or len(self._open) >= self._most_open:
                await self._changed.wait()
            elif (delay := max(0.0 if ready else self._lull_ends, self._refused_until) - anyio.current_time()) > 0:
                await self._changed.wait(delay)
            elif requests := self._affordable():
                await self._submit(requests, tasks)
            elif self._account.budget.reserved:
                # Two things can end this wait: another model's refund, and news of our own.
                await self._changed.wait(_BUDGET_POLL_SECONDS)
            else:
                self._halt(OUT_OF_BUDGET)

    def _affordable(self) -> list[tuple[Request, int]]:
        """As many of the first gathered requests as the budget allows, with their worst cases."""
        fitting, left = [], max(0, self._account.budget.left)
        for query in islice(self._gathered, self._most_requests):
            request = self._allowance.applied(query.request)
            nanos = self._account.worst_case(request, tier=BATCH)
            if (left := left - nanos) < 0:
                break
            fitting.append((request, nanos))
        return fitting

    async def _submit(self, priced: Sequence[tuple[Request, int]], tasks: TaskGroup) -> None:
        tag = uuid.uuid4().hex
        items, dialect = await self._client.encode(tag, [request for request, _ in priced], _MOST_BYTES)
        batch = _Batch(BatchRecord(tag=tag, sent_at=time.time(), dialect=dialect, entries=[]))
        # Nothing is awaited from here on, so the reservations and the record share a commit.
        for item, (request, nanos) in zip(items, priced, strict=False):
            if self.stopped or nanos > max(0, self._account.budget.left):
                break
            query = self._gathered.popleft()
            entry = Entry(query.digest, request.max_tokens, request.temperature, nanos, query.attempts > 0)
            self._account.hold(nanos, retry=entry.retry)
            batch.record.entries.append(entry)
            batch.queries[query.digest] = query
            batch.items.append(item)
        if batch.items:
            self._records.add(batch.record)
            self._launch(batch, tasks)

    def _launch(self, batch: _Batch, tasks: TaskGroup) -> None:
        self.in_flight += len(batch.record.entries)
        self._open.add(batch)
        self._changed.notify()
        tasks.start_soon(self._see_through, batch)

    async def _see_through(self, batch: _Batch) -> None:
        record = batch.record
        try:
            with batch.scope:
                await self._create_and_collect(batch)
        finally:
            if record in self._records.open and batch.items:
                self._withdraw(record)
            elif record in self._records.open:
                self._account.leave(record.held)
            for query in batch.queries.values():
                self._gather(query)
            for entry in record.entries:
                if self._inherited.get(entry.digest) is batch:
                    del self._inherited[entry.digest]
            self._open.remove(batch)
            self.in_flight -= len(record.entries)
            self._changed.notify()

    async def _create_and_collect(self, batch: _Batch) -> None:
        record, refusal = batch.record, None
        if batch.items:
            refusal = await self._create(batch)
            if batch.items or self._leaving:
                return None
        try:
            record.id = record.id or await self._client.find(record)
            if record.id is None:
                self._withdraw(record)
                return self._refused(record, refusal) if refusal else None
            self._records.save()
            status = await self._client.follow(record.id)
            planned = {digest: query.request for digest, query in batch.queries.items()}
            results = await self._client.collect(record, status, planned)
        except Failure as failure:
            return self._lost(record, failure)
        if status.refusal and all(isinstance(result, Skipped) for result in results):
            self._withdraw(record)
            return self._refused(record, status.refusal)
        if status.cancelled and not batch.inherited:
            self._halt(f"The batch {record.id} was cancelled at the provider. Run again to go on.")
        self._refusals = 0
        return await self._take_in(batch, list(zip(record.entries, results, strict=True)))

    async def _create(self, batch: _Batch) -> Failure | None:
        """If the batch surely was not made, `batch.items` remain. Gives the failure that leaves it in doubt."""
        record, items = batch.record, batch.items
        await self._on_disk()
        if self._store.failure:
            return None
        try:
            body = await self._client.prepare(items, record.tag)
            batch.items, batch.creating = [], True
            record.id = await self._client.create(body)
            self._records.save()
        except Failure as failure:
            if batch.creating and failure.maybe_billed:
                return failure
            batch.items = items
            self._refused(record, failure)
        finally:
            batch.creating = False
        return None

    def _withdraw(self, record: BatchRecord) -> None:
        """The batch never ran."""
        for entry in record.entries:
            self._account.cancel(entry.held, retry=entry.retry)
        self._records.remove(record)

    def _refused(self, record: BatchRecord, failure: Failure) -> None:
        """Learn from a batch that did not run, and give up if another is not worth trying."""
        if too_large := isinstance(failure, TooLarge):
            self._most_requests = max(1, min(self._most_requests, len(record.entries) // 2))
            self._most_open = max(1, min(self._most_open, len(self._open) - 1))
            if len(record.entries) > 1:
                return
        self._refusals, asked = self._refusals + 1, failure.retry_after or 0.0
        self._refused_until = anyio.current_time() + max(asked, backoff(self._refusals))
        if self._refusals > self._policy.allowed(failure.remedy) or asked > self._policy.outage:
            self._halt(f"{failure} Run again once it has room." if too_large else str(failure))

    def _lost(self, record: BatchRecord, failure: Failure) -> None:
        """Nothing can be learnt of the batch now. It stays charged, and its queries are not submitted again."""
        which = f"The batch {record.id} could not be collected" if record.id else "A batch may have been submitted"
        advice = "Run again to collect it."
        if time.time() - record.sent_at > _RESULTS_KEPT_SECONDS:
            self._account.leave(record.held)
            self._records.remove(record)
            advice = "Its results are no longer kept. Run again to ask anew."
        self.stopped = f"{self.stopped or ''} {which}, so ${to_usd(record.held):.4f} stays charged. {failure} {advice}"
        self.stopped = self.stopped.lstrip()
        self._halt(self.stopped)

    async def _take_in(self, batch: _Batch, results: Sequence[tuple[Entry, ItemResult]]) -> None:
        failed = [entry.digest for entry, result in results if isinstance(result, Failure)]
        earlier = await self._store.answers(self._account.model_id, failed)
        # Nothing is awaited in between, so answers, refunds and the record's removal share a commit.
        for entry, result in results:
            self._settle(entry, result, batch.queries.get(entry.digest), earlier.get(entry.digest))
        self._records.remove(batch.record)
        try:
            await self._on_disk()
        finally:
            for entry, result in results:
                if query := batch.queries.pop(entry.digest, None):
                    self._conclude(query, entry, result)
                else:
                    self._inherited[entry.digest] = entry, result

    def _settle(self, entry: Entry, result: ItemResult, query: Query | None, earlier: Answer | None) -> None:
        model_id = self._account.model_id
        if isinstance(result, Skipped):
            self._account.cancel(entry.held, retry=entry.retry)
        elif isinstance(result, Receipt):
            self._account.settle(entry.held, entry.as_sent(query.request) if query else None, result)
            self._store.keep_answer(model_id, entry.digest, Answer.of(result, entry.output_cap, earlier))
        else:
            self._account.fail(entry.held, maybe_billed=result.maybe_billed)
            if earlier is None or earlier.reply is None:
                self._store.keep_answer(model_id, entry.digest, Answer(error=str(result)))

    def _conclude(self, query: Query, entry: Entry, result: ItemResult) -> None:
        """End `query` with its result, or put it in a later batch."""
        query.attempts += result is not Skipped.CANCELLED
        if result is Skipped.CANCELLED:
            again = True
        elif isinstance(result, Receipt):
            again = self._wants_more(query, Answer.of(result, entry.output_cap, query.answer))
        else:
            failure = result if isinstance(result, Failure) else _EXPIRED
            self._note_failure(query, failure)
            # An item that was throttled has still waited for its whole batch.
            remedy = Remedy.RETRY if failure.remedy is Remedy.SLOW_DOWN else failure.remedy
            query.failures[remedy] = query.failures.get(remedy, 0) + 1
            again = query.failures[remedy] <= self._policy.allowed(remedy)
        (self._gather if again else self._end)(query)
