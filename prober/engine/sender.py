"""One query's way to a model and back: wait for its turn, reserve, send, settle, store, and retry if that may help."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskStatus
from tenacity import AsyncRetrying, retry_if_exception

from prober.engine.budget import Account
from prober.engine.rate_limit import ModelLimiter, Permit
from prober.engine.retries import CircuitBreaker, Policy, wait_after_failure
from prober.engine.tokens import Demand, ReasoningAllowance
from prober.store.records import Answer
from prober.store.store import Store
from prober.tasks import Signal, task_group
from prober_providers.backend import Backend, Failure, Receipt, Remedy
from prober_providers.exchange import Request

OUT_OF_BUDGET = "The budget ran out. Raise --budget and run again to go on."
# Starting attempts in small bursts keeps each turn of the host's event loop short.
_BURST = 12
_BILLING_CHECKS, _SECONDS_PER_CHECK = 12, 5.0
_MOST_UNAFFORDABLE = 500
_WORTH_TELLING = 5.0


@dataclass(slots=True, eq=False)
class Query:
    digest: bytes
    request: Request
    on_end: Callable[["Query"], None]
    """Called once, after `answer` is stored."""
    answer: Answer | None = None
    """What the query ends with if it is not tried again. None means that it was not run."""
    attempts: int = 0
    failures: dict[Remedy, int] = field(default_factory=dict)
    ended: bool = False


class Sender(ABC):
    """Sends one run's queries to one model. Get one from `Engine.sender`, and use it within `Engine.sending`."""

    def __init__(self, backend: Backend, allowance: ReasoningAllowance, account: Account, store: Store, policy: Policy):
        self.backend = backend
        self.stopped: str | None = None
        """Why sending ended early."""
        self.in_flight = 0
        self.answered = 0
        self._allowance = allowance
        self._account = account
        self._store = store
        self._policy = policy
        self._changed = Signal()
        self._unended = 0

    @abstractmethod
    async def ask(self, queries: Sequence[Query], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Bring each query to an end. It reports itself started when there is room to prepare the next call."""

    @abstractmethod
    async def all_sent(self) -> None:
        """Until every query that was asked has been charged for."""

    @abstractmethod
    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        """Send nothing more. What is in flight goes on, since it is paid for."""

    @abstractmethod
    def abandon(self) -> None:
        """After `stop`, give up on what is in flight. It stays charged."""

    @property
    @abstractmethod
    def waiting(self) -> str | None:
        """Why no replies are coming, if that will last a while."""

    @property
    def spent(self) -> int:
        """Nanos charged by this run, reservations included."""
        return self._account.spent

    @property
    def overrun(self) -> float:
        """The factor by which a bill has passed its worst case; 1 if none has."""
        return self._account.overrun

    def remarks(self) -> Iterator[str]:
        """What the user should know of how the model was served, once sending is over."""
        if (overrun := self.overrun) > 1:
            yield f"The server billed up to {overrun:.1f} times a request's worst case. It may ignore the output cap."

    async def all_ended(self) -> None:
        await self._changed.until(lambda: not self._unended)

    async def idle(self) -> None:
        await self._changed.until(lambda: not self.in_flight)

    def _wants_more(self, query: Query, answer: Answer) -> bool:
        """Take in a reply. True if reasoning used up its cap, and it is worth asking again with a larger one."""
        query.answer = answer
        if self._allowance.wants_more(query.request.max_tokens, answer):
            return True
        self.answered += 1
        if answer.reply and (reason := self._allowance.hopeless(answer.reply)):
            self._halt(reason)
        return False

    def _note_failure(self, query: Query, failure: Failure) -> None:
        """A reply that was asked for again, with more room, is kept unless a better one comes."""
        if query.answer is None or query.answer.reply is None:
            query.answer = Answer(error=str(failure))
            self._store.keep_answer(self._account.model_id, query.digest, query.answer)
        if failure.remedy is Remedy.STOP_MODEL:
            self._halt(str(failure))

    def _halt(self, reason: str) -> None:
        self.stop(reason)

    def _end(self, query: Query) -> None:
        query.ended = True
        query.on_end(query)
        self._unended -= 1
        self._changed.notify()

    async def _on_disk(self, mark: int | None = None) -> None:
        if not await self._store.committed(mark):
            self._halt(str(self._store.failure))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield


@dataclass(slots=True)
class _Attempt:
    query: Query
    request: Request
    reserved: int
    mark: int
    """The store's, just after the reservation."""
    permit: Permit
    trial: bool


class DirectSender(Sender):
    def __init__(
        self,
        backend: Backend,
        allowance: ReasoningAllowance,
        account: Account,
        store: Store,
        policy: Policy,
        limiter: ModelLimiter,
        slots: anyio.Semaphore | None,
    ) -> None:
        super().__init__(backend, allowance, account, store, policy)
        self._limiter = limiter
        self._slots = slots
        self._breaker = CircuitBreaker(policy)
        self._next_call = anyio.Lock(fast_acquire=True)
        self._next_admission = anyio.Lock(fast_acquire=True)
        self._waits: set[anyio.CancelScope] = set()
        self._deadlines: set[anyio.CancelScope] = set()
        self._billing_checks = _BILLING_CHECKS if account.is_capped else 0
        self._untried = self._unaffordable = 0
        self._abandoned = False

    async def ask(self, queries: Sequence[Query], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        untried = deque(queries)
        self._untried += len(untried)
        self._unended += len(untried)
        async with task_group() as tasks, self._next_call:
            task_status.started()
            with self._until_stopped():
                while untried:
                    attempt = await self._admit(untried[0])
                    tasks.start_soon(self._see_through, untried.popleft(), attempt)
                    self._untried -= 1
                    if self._untried % _BURST == 0:
                        self._breaker.changed.notify()
                        await anyio.lowlevel.checkpoint()
            for query in untried:
                self._end(query)

    async def _see_through(self, query: Query, attempt: _Attempt | None) -> None:
        try:
            if attempt:
                await self._attempt(attempt)
        except Failure as failure:
            await self._retry(query, failure)
        finally:
            self._end(query)

    async def _retry(self, query: Query, first: Failure) -> None:
        """tenacity comes in at the first failure, since most queries have none. It sleeps without a slot."""
        may_help = retry_if_exception(partial(self._may_retry, query))
        with suppress(Failure):
            async for turn in AsyncRetrying(retry=may_help, wait=wait_after_failure, sleep=self._sleep):
                with turn:
                    if turn.retry_state.attempt_number == 1:
                        raise first
                    attempt = None
                    with self._until_stopped():
                        attempt = await self._admit(query)
                    if attempt:
                        await self._attempt(attempt)

    def _may_retry(self, query: Query, failure: BaseException) -> bool:
        if self.stopped or not isinstance(failure, Failure) or failure.remedy is Remedy.FAIL_QUERY:
            return False
        return query.failures.get(failure.remedy, 0) <= self._policy.allowed(failure.remedy)

    async def _admit(self, query: Query) -> _Attempt | None:
        """Wait for the provider, a slot, the money and the rate limits. None if the query is not to be sent.

        One query at a time does this, or thousands of waiting ones would each hold a reservation.
        """
        while not self.stopped:
            if self._breaker.is_open and not self.in_flight and self._breaker.hopeless(untried_left=self._untried > 0):
                self.stop(f"The provider kept failing: {self._breaker.last_error} Run again once it answers.")
            elif delay := self._outage_delay(query):
                await self._breaker.changed.wait(delay)
            else:
                async with self._next_admission:
                    if self._billing_checks:
                        await self._check_billing()
                    if not self._outage_delay(query):
                        return await self._take_turn(query)
        return None

    def _outage_delay(self, query: Query) -> float:
        """Queries that have yet to fail make the trials, or a few that always fail would pass for an outage."""
        return math.inf if self._breaker.is_open and query.attempts and self._untried else self._breaker.delay()

    async def _check_billing(self) -> None:
        """Under a cap, attempts go one by one until a reply shows that the server bills within a reservation."""
        with anyio.move_on_after(_SECONDS_PER_CHECK):
            await self._changed.until(lambda: not (self.in_flight and self._billing_checks))
        self._billing_checks = max(0, self._billing_checks - 1)

    async def _take_turn(self, query: Query) -> _Attempt | None:
        reserved = permit = None
        if self._slots:
            await self._slots.acquire()
        try:
            request = self._allowance.applied(query.request)
            reserved = await self._account.reserve(request, retry=query.attempts > 0)
            if reserved is None:
                # A cheaper query may still fit.
                self._unaffordable += 1
                if self._unaffordable >= _MOST_UNAFFORDABLE:
                    self.stop(OUT_OF_BUDGET)
                return None
            mark = self._store.mark
            permit = await self._limiter.acquire(request, ramp=self._slots is None)
        finally:
            if permit is None and reserved is not None:
                self._account.cancel(reserved, retry=query.attempts > 0)
            if permit is None and self._slots:
                self._slots.release()
        self.in_flight += 1
        if self._breaker.is_open:
            self._breaker.trial_sent()
        return _Attempt(query, request, reserved, mark, permit, trial=self._breaker.is_open)

    async def _attempt(self, attempt: _Attempt) -> None:
        query, used = attempt.query, None
        try:
            await self._on_disk(attempt.mark)
            if self.stopped:
                self._account.cancel(attempt.reserved, retry=query.attempts > 0)
                return
            try:
                receipt = await self._send(attempt)
            except Failure as failure:
                self._failed(attempt, failure)
                raise
            used, answer = self._settle(attempt, receipt), Answer.of(receipt, attempt.request.max_tokens)
            self._store.keep_answer(self._account.model_id, query.digest, answer)
            again = self._wants_more(query, answer)
            # The slot stays taken until the reply is on disk, so a kill repeats only what is in flight.
            await self._on_disk()
            if again:
                raise Failure(Remedy.ADAPTED, "Reasoning used the whole output cap.")
        finally:
            self._limiter.release(attempt.permit, used)
            if self._slots:
                self._slots.release()
            self.in_flight -= 1
            if attempt.trial:
                self._breaker.trial_ended()
            self._changed.notify()

    async def _send(self, attempt: _Attempt) -> Receipt:
        attempt.query.attempts += 1
        attempt.permit.mark_sent(now := anyio.current_time())
        with anyio.CancelScope(deadline=now + self._policy.timeout) as deadline:
            self._deadlines.add(deadline)
            try:
                return await self.backend.attempt(attempt.request)
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise Failure(Remedy.RETRY, "The model's own code was cancelled.", maybe_billed=True) from None
            finally:
                self._deadlines.discard(deadline)
        waited = "before the run stopped" if self._abandoned else f"within {self._policy.timeout:g} s (--timeout)"
        raise Failure(Remedy.RETRY, f"No whole reply came {waited}.", maybe_billed=True)

    def _settle(self, attempt: _Attempt, receipt: Receipt) -> Demand | None:
        """Gives what the attempt really took from the rate limits, if the reply says."""
        self._account.settle(attempt.reserved, attempt.request, receipt)
        self._breaker.succeeded()
        self._limiter.succeeded()
        self._limiter.learn(receipt.limits)
        if not ((usage := receipt.reply.usage) and usage.input_tokens):
            return None
        self._billing_checks = 0
        return self._limiter.gauge.observe(attempt.request, usage)

    def _failed(self, attempt: _Attempt, failure: Failure) -> None:
        query, remedy, first_try = attempt.query, failure.remedy, not attempt.query.failures
        self._account.fail(attempt.reserved, maybe_billed=failure.maybe_billed)
        self._limiter.learn(failure.limits)
        self._note_failure(query, failure)
        if (failure.retry_after or 0) > self._policy.outage:
            self.stop(f"{failure} The provider asks for a wait of {failure.retry_after:.0f} s. Run again after that.")
            return
        if remedy is Remedy.SLOW_DOWN:
            self._limiter.provider.rejected(attempt.permit, failure.retry_after)
        if remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
            self._breaker.failed(failure, first_try=first_try, trial=attempt.trial)
        if first_try or not self._breaker.is_open:
            query.failures[remedy] = query.failures.get(remedy, 0) + 1

    async def _sleep(self, seconds: float) -> None:
        with self._until_stopped():
            await anyio.sleep(seconds)

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        """Whatever waits in here is cut short by `stop`."""
        with anyio.CancelScope(deadline=-math.inf if self.stopped else math.inf) as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.discard(scope)

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        self.stopped = self.stopped or reason
        while self._waits:
            self._waits.pop().cancel()

    def abandon(self) -> None:
        self._abandoned = True
        while self._deadlines:
            self._deadlines.pop().cancel()

    async def all_sent(self) -> None:
        await self.ask([])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield
        if self._unaffordable:
            self.stop(OUT_OF_BUDGET)

    @property
    def waiting(self) -> str | None:
        if self.stopped:
            return None
        seconds = max(self._limiter.held_until, self._limiter.provider.held_until) - anyio.current_time()
        if seconds > _WORTH_TELLING:
            return f"is held by a rate limit for {seconds:.0f} s"
        return f"is failing, and is being tried again: {self._breaker.last_error}" if self._breaker.is_open else None
