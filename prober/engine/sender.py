"""Sends one run's queries to one model: reserve, pace, send, settle, store, and retry if that may help."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from prober.engine.budget import Account
from prober.engine.gate import Demand
from prober.engine.headroom import Headroom
from prober.engine.lane import Ticket, Track
from prober.engine.outage import Outage
from prober.engine.policy import Policy
from prober.engine.queue import Query, QueryQueue
from prober.store.records import Answer
from prober.store.store import Store
from prober_providers.backend import Backend, Failure, Receipt, Remedy
from prober_providers.exchange import Request

OUT_OF_BUDGET = "The budget ran out. Raise --budget and run again to go on."
# Starting attempts in small bursts keeps each turn of the host's event loop short.
_BURST = 12
_SCOUTING_SECONDS = 5.0
_MOST_SCOUTS = 12
_MOST_UNAFFORDABLE = 500
_MOST_ADAPTATIONS = 10
_WORTH_TELLING = 5.0


@dataclass(slots=True)
class _Attempt:
    query: Query
    request: Request
    held: int
    held_at: int
    ticket: Ticket
    probe: bool


class Sender:
    def __init__(
        self,
        backend: Backend,
        track: Track,
        account: Account,
        headroom: Headroom,
        store: Store,
        slots: asyncio.Semaphore | None,
        policy: Policy,
        rng: random.Random,
    ) -> None:
        self.queue = QueryQueue()
        self.account = account
        self.headroom = headroom
        self.outage = Outage(policy, rng)
        self.stopped: str | None = None
        """Why sending ended early."""
        self.in_flight = 0
        self.answered = 0
        self._backend = backend
        self._track = track
        self._store = store
        self._slots = slots
        self._policy = policy
        self._rng = rng
        self._clock = asyncio.get_running_loop().time
        self._dispatcher: asyncio.Task[None] | None = None
        self._deadlines: set[asyncio.Timeout] = set()
        self._abandoned = False
        self._scouts = (
            _MOST_SCOUTS if account.budget.cap is not None and account.tariff and not account.tariff.free else 0
        )
        self._unaffordable = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Send whatever is put on `queue`. Leaving waits for all of it."""
        async with asyncio.TaskGroup() as tasks:
            self._dispatcher = tasks.create_task(self._dispatch(tasks))
            try:
                yield
                await self.queue.join()
                if self._unaffordable:
                    self.stop(OUT_OF_BUDGET)
            finally:
                self._dispatcher.cancel()
                self.queue.close()

    async def round_sent(self) -> None:
        """Until every query on the queue has been charged for."""
        while self.queue.untried:
            await self.queue.changed.wait()

    def stop(self, reason: str, *, cancel: bool = False) -> None:
        """Send nothing more. Attempts in flight go on: they are paid for, and only a batch can be cancelled."""
        if self.stopped is None:
            self.stopped = reason
            self.queue.close()
            if self._dispatcher is not None:
                self._dispatcher.cancel()

    @property
    def waiting(self) -> str | None:
        """Why nothing is being sent, if that will last a while."""
        if self.stopped:
            return None
        if (seconds := self._track.held_until - self._clock()) > _WORTH_TELLING:
            return f"is held by a rate limit for {seconds:.0f} s"
        return None if self.outage.since is None else f"is failing, and is being tried again: {self.outage.last_error}"

    def abandon(self) -> None:
        """After `stop`, give up on the attempts in flight. They stay charged."""
        self._abandoned = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _dispatch(self, tasks: asyncio.TaskGroup) -> None:
        started = 0
        while await self._ready():
            query = self.queue.pop(untried_first=self.outage.since is not None)
            attempt = None
            try:
                attempt = await self._admit(query)
            finally:
                if attempt is None:
                    self.queue.end(query)
            if attempt is None:
                # A cheaper query may still fit.
                self._unaffordable += 1
                if self._unaffordable < _MOST_UNAFFORDABLE:
                    continue
                return self.stop(OUT_OF_BUDGET)
            self.in_flight += 1
            tasks.create_task(self._attempt(attempt))
            if self._scouts:
                await self._scout()
            if (started := started + 1) % _BURST == 0:
                await asyncio.sleep(0)
        return self.stop(f"The provider kept failing: {self.outage.last_error} Run again once it answers.")

    async def _scout(self) -> None:
        """Under a cap, attempts go one by one until a reply shows that the server bills within a reservation."""
        self._scouts -= 1
        until = self._clock() + _SCOUTING_SECONDS
        while self.in_flight and self._scouts and (seconds := until - self._clock()) > 0:
            await self.queue.changed.wait(seconds)

    async def _ready(self) -> bool:
        """Wait for a query that may go. False if the provider has been down for too long."""
        while True:
            now = self._clock()
            if self.queue and not self.in_flight and self.outage.hopeless(now, untried_left=bool(self.queue.untried)):
                return False
            delay = self.outage.delay(now) if self.queue else math.inf
            if not delay:
                return True
            await self.queue.changed.wait(None if delay == math.inf else delay)

    async def _admit(self, query: Query) -> _Attempt | None:
        request, retry = self.headroom.applied(query.request), query.attempts > 0
        with ExitStack() as undo:
            if self._slots:
                await self._slots.acquire()
                undo.callback(self._slots.release)
            held = await self.account.reserve(request, retry=retry)
            if held is None:
                return None
            undo.callback(self.account.cancel, held, retry=retry)
            held_at = self._store.mark
            ticket = await self._track.admit(self._track.tokens.expected(request), ramp=self._slots is None)
            undo.pop_all()
        if probe := self.outage.since is not None:
            self.outage.probe_sent()
        return _Attempt(query, request, held, held_at, ticket, probe)

    async def _attempt(self, attempt: _Attempt) -> None:
        query, used = attempt.query, None
        retry_in: float | None = None
        try:
            receipt = await self._send(attempt)
        except Failure as failure:
            retry_in = self._failed(attempt, failure)
        else:
            if receipt is None:
                self.account.cancel(attempt.held, retry=query.attempts > 0)
            else:
                used, retry_in = self._answered(attempt, receipt)
                # The slot stays taken until the reply is on disk, so a kill repeats only what is in flight.
                await self._on_disk(self._store.mark)
        finally:
            self._track.release(attempt.ticket, used)
            if self._slots:
                self._slots.release()
            self.in_flight -= 1
            if attempt.probe:
                self.outage.probe_ended()
            self.queue.changed.notify()
        if retry_in is None:
            self.queue.end(query)
        else:
            self.queue.retry(query, retry_in)

    async def _on_disk(self, mark: int) -> None:
        if not await self._store.committed(mark):
            self.stop(str(self._store.failure))

    async def _send(self, attempt: _Attempt) -> Receipt | None:
        """None if sending was stopped while the reservation went to disk."""
        await self._on_disk(attempt.held_at)
        if self.stopped:
            return None
        attempt.query.attempts += 1
        attempt.ticket.mark_sent(self._clock())
        try:
            async with asyncio.timeout(self._policy.timeout) as deadline:
                self._deadlines.add(deadline)
                return await self._backend.attempt(attempt.request)
        except TimeoutError:
            waited = "before the run stopped" if self._abandoned else f"within {self._policy.timeout:g} s (--timeout)"
            raise Failure(Remedy.RETRY, f"No whole reply came {waited}.", maybe_billed=True) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Failure(Remedy.RETRY, "The model's own code was cancelled.", maybe_billed=True) from None
        finally:
            self._deadlines.discard(deadline)

    def _answered(self, attempt: _Attempt, receipt: Receipt) -> tuple[Demand | None, float | None]:
        query, reply, usage = attempt.query, receipt.reply, receipt.reply.usage
        self.account.settle(attempt.held, attempt.request, receipt)
        answer = Answer(
            reply=reply,
            output_cap=attempt.request.max_tokens,
            temperature_ignored=receipt.temperature_ignored,
        )
        self._keep(query, answer)
        if usage and usage.input_tokens:
            self._scouts = 0
        self.outage.succeeded()
        self._track.succeeded()
        self._track.learn(receipt.limits)
        used = self._track.tokens.observe(attempt.request, usage) if usage and usage.input_tokens else None
        if self.headroom.wants_more(query.request.max_tokens, answer):
            return used, 0.0
        self.answered += 1
        if reason := self.headroom.hopeless(reply):
            self.stop(reason)
        return used, None

    def _failed(self, attempt: _Attempt, failure: Failure) -> float | None:
        """Seconds until the query is tried again, or None if it ends here."""
        query, policy, remedy = attempt.query, self._policy, failure.remedy
        self.account.fail(attempt.held, maybe_billed=failure.maybe_billed)
        self._track.learn(failure.limits)
        if query.latest is None or query.latest.reply is None:
            self._keep(query, Answer(error=str(failure)))
        if remedy is Remedy.STOP_MODEL:
            self.stop(str(failure))
        elif (failure.retry_after or 0) > policy.outage:
            self.stop(f"{failure} The provider asks for a wait of {failure.retry_after:.0f} s. Run again after that.")
        elif remedy is Remedy.ADAPTED:
            return 0.0 if query.attempts <= policy.retries + policy.throttled_retries + _MOST_ADAPTATIONS else None
        elif remedy is not Remedy.FAIL_QUERY:
            return self._retry_in(attempt, failure)
        return None

    def _retry_in(self, attempt: _Attempt, failure: Failure) -> float | None:
        query, policy = attempt.query, self._policy
        throttled = failure.remedy is Remedy.SLOW_DOWN
        if throttled:
            self._track.throttled(attempt.ticket, failure.retry_after)
        first_try = not (query.failures or query.throttles)
        self.outage.failed(self._clock(), str(failure), first_try=first_try, probe=attempt.probe, throttled=throttled)
        if self.outage.since is None or first_try:
            query.throttles += throttled
            query.failures += not throttled
        if query.failures > policy.retries or query.throttles > policy.throttled_retries:
            return None
        return max(failure.retry_after or 0.0, policy.backoff(query.failures + query.throttles, self._rng))

    def _keep(self, query: Query, answer: Answer) -> None:
        query.latest = answer
        self._store.keep_answer(self.account.model_id, query.digest, answer)
