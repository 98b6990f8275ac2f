"""One query's way to a model and back: wait for its turn, reserve, send, settle, store, and retry if that may help."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from logging import INFO, WARNING

import anyio
from anyio.abc import TaskStatus
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from prober.engine.budget import Account, ignores_cap
from prober.engine.rate_limit import ModelLimiter, Permit
from prober.engine.retries import CircuitBreaker, Policy, wait_after_failure
from prober.engine.sender import OUT_OF_BUDGET, Query, Sender
from prober.engine.tokens import Demand, ReasoningAllowance
from prober.store.schema import Answer
from prober.store.store import Store
from prober.tasks import Crew, Signal, Turn, Turnstile, task_group
from prober_providers.backend import Backend, Failure, Receipt, Remedy
from prober_providers.exchange import Request

_UNBOUNDED = (
    "The server ignores the output cap and states no usage, so its bill cannot be kept within --budget. "
    "Mend the server, or run without a budget."
)
# Starting attempts in small bursts keeps each turn of the host's event loop short.
_BURST = 6
_BILLING_CHECKS, _SECONDS_PER_CHECK = 12, 5.0
_MOST_UNAFFORDABLE = 500
_MOST_REJECTIONS = 24
_WORTH_TELLING = 5.0
_HEARTBEAT = 0.5


@dataclass(slots=True)
class _Attempt:
    query: Query
    request: Request
    reserved: int
    mark: int
    """The store's, just after the reservation."""
    permit: Permit
    number: int
    trial: bool


class DirectSender(Sender):
    _crew: Crew

    def __init__(
        self,
        backend: Backend,
        allowance: ReasoningAllowance,
        account: Account,
        store: Store,
        policy: Policy,
        limiter: ModelLimiter,
        slots: anyio.Semaphore | None,
        on_outage: Callable[[str], object],
    ) -> None:
        super().__init__(backend, allowance, account, store, policy)
        self._limiter = limiter
        self._slots = slots
        self._on_outage: Callable[[str], object] | None = on_outage
        self._timeout = policy.local_timeout if backend.profile.fills_memory else policy.timeout
        self._breaker = CircuitBreaker(policy, remote=backend.profile.url is not None)
        self._next_call = anyio.Lock(fast_acquire=True)
        self._next_admission = Turn()
        self._departures = Turnstile(_BURST)
        self._waits: set[anyio.CancelScope] = set()
        self._deadlines: set[anyio.CancelScope] = set()
        self._billing_checks = _BILLING_CHECKS if account.needs_usage else 0
        self._untried = self._unaffordable = self._rejections = 0
        self._abandoned = False
        self._clock = asyncio.get_running_loop().time

    async def ask(self, queries: Sequence[Query], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        untried = deque(queries)
        self._untried += len(untried)
        self._unended += len(untried)
        left, all_ended = len(untried), Signal()

        async def see_through(query: Query, attempt: _Attempt | None) -> None:
            nonlocal left
            try:
                if attempt:
                    await self._attempt(attempt)
            except Failure as failure:
                await self._retry(query, failure)
            finally:
                self._end(query)
                if not (left := left - 1):
                    all_ended.notify()

        async with self._next_call:
            task_status.started()
            with self._until_stopped():
                while untried:
                    attempt = await self._admit(untried[0])
                    self._crew.start(partial(see_through, untried.popleft(), attempt))
                    self._untried -= 1
                    if self._untried % _BURST == 0:
                        self._breaker.changed.notify()
                        await anyio.lowlevel.checkpoint()
            for query in untried:
                await see_through(query, None)
        await all_ended.until(lambda: not left)

    async def _retry(self, query: Query, first: Failure) -> None:
        """tenacity comes in at the first failure, since most queries have none. It sleeps without a slot."""
        may_help = retry_if_exception(partial(self._may_retry, query))
        retrying = AsyncRetrying(
            retry=may_help, wait=wait_after_failure, sleep=self._sleep, before_sleep=self._log_retry
        )
        with suppress(Failure):
            async for turn in retrying:
                with turn:
                    if turn.retry_state.attempt_number == 1:
                        raise first
                    attempt = None
                    with self._until_stopped():
                        attempt = await self._admit(query)
                    if attempt:
                        await self._attempt(attempt)

    def _log_retry(self, state: RetryCallState) -> None:
        self._log(INFO, f"retry {state.attempt_number} of a query in {state.upcoming_sleep:.1f} s.")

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
                self.stop(f"It kept failing: {self._breaker.last_failure} Run again once it answers.")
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
        return _Attempt(query, request, reserved, mark, permit, self._breaker.sending(), trial=self._breaker.is_open)

    async def _attempt(self, attempt: _Attempt) -> None:
        query, used = attempt.query, None
        try:
            await self._on_disk(attempt.mark)
            await self._departures.wait()
            if self.stopped:
                self._account.cancel(attempt.reserved, retry=query.attempts > 0)
                return
            try:
                receipt = await self._send(attempt)
            except Failure as failure:
                self._failed(attempt, failure)
                raise
            used, answer = self._settle(attempt, receipt), Answer.of(receipt, attempt.request.max_tokens, query.answer)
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
        attempt.permit.mark_sent(now := self._clock())
        with anyio.CancelScope(deadline=now + self._timeout) as deadline:
            self._deadlines.add(deadline)
            try:
                return await self.backend.attempt(attempt.request)
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise Failure(Remedy.RETRY, "The model's own code was cancelled.", maybe_billed=True) from None
            finally:
                self._deadlines.discard(deadline)
        waited = "before the run stopped" if self._abandoned else f"within {self._timeout:g} s (--timeout)"
        raise Failure(Remedy.RETRY, f"No whole reply came {waited}.", maybe_billed=True, symptom="slow")

    def _settle(self, attempt: _Attempt, receipt: Receipt) -> Demand | None:
        """Gives what the attempt really took from the rate limits, if the reply says."""
        self._account.settle(attempt.reserved, attempt.request, receipt)
        was_open, self._rejections = self._breaker.is_open, 0
        self._breaker.succeeded(attempt.number)
        if was_open and not self._breaker.is_open:
            self._log(WARNING, "it answers again.")
        self._limiter.succeeded()
        self._limiter.learn(receipt.limits)
        if self._account.is_capped and not self._account.can_price(receipt):
            self.stop(
                f"The provider bills it at the tier {receipt.tier!r}, whose price is not known, so the bill cannot be "
                f"kept within --budget. Add --price {self._name}=IN,OUT with that tier's price."
            )
        if not ((usage := receipt.reply.usage) and usage.input_tokens):
            if usage is None and self._account.needs_usage and ignores_cap(attempt.request, receipt):
                self.stop(_UNBOUNDED)
            return None
        self._billing_checks = 0
        return self._limiter.gauge.observe(attempt.request, usage)

    def _failed(self, attempt: _Attempt, failure: Failure) -> None:
        query, remedy = attempt.query, failure.remedy
        first_try, failed_before = not query.failures, query.answer is not None
        self._account.fail(attempt.reserved, maybe_billed=failure.maybe_billed)
        self._limiter.learn(failure.limits)
        self._note_failure(query, failure)
        if (failure.retry_after or 0) > self._policy.outage:
            wait = f"The provider asks for a wait of {failure.retry_after:.0f} s."
            self.stop(f"{failure} {wait} Run again after that, or with a --deadline that allows it.")
        elif failure.symptom == "crowded" and self._limiter.crowded(attempt.permit):
            self._log(INFO, f"at most {self._limiter.slots.total_tokens:.0f} requests are now in flight.")
            return
        elif failure.symptom == "rejected" and not failed_before:
            # Those that an earlier run saw fail do not count, or they would stop every later run before the rest.
            self._rejections += 1
            if self._rejections >= _MOST_REJECTIONS:
                self.stop(f"{_MOST_REJECTIONS} requests in a row were refused. {failure} Mend that, and run again.")
        elif remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
            self._hold_back(attempt, failure, first_try=first_try)
        if first_try or not self._breaker.is_open:
            query.failures[remedy] = query.failures.get(remedy, 0) + 1

    def _hold_back(self, attempt: _Attempt, failure: Failure, *, first_try: bool) -> None:
        if failure.remedy is Remedy.SLOW_DOWN:
            pause = self._limiter.provider.rejected(attempt.permit, failure.retry_after)
            self._log(INFO, f"the provider is paused for {pause:.1f} s.")
        was_open = self._breaker.is_open
        bearable = self._account.budget.bears(attempt.reserved) if failure.maybe_billed else math.inf
        self._breaker.failed(attempt.number, failure, first_try=first_try, trial=attempt.trial, bearable=bearable)
        if self._breaker.is_open and not was_open:
            self._log(WARNING, f"it is paused, and is tried with one request at a time. {failure}")
        elif attempt.trial and self._on_outage and failure.symptom != "unreachable":
            self._on_outage(f"It is failing, and Prober is waiting for it. {failure}")
            self._on_outage = None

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
        if not self.stopped:
            self._log(WARNING, f"it is sent nothing more. {reason}")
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
        """A process that was suspended finds replies waiting, so time in which the loop stood still does not count."""
        loop = asyncio.get_running_loop()

        timer: asyncio.Handle

        def beat(due: float) -> None:
            # A plain callback runs before the deadlines that fell due meanwhile. A task would wake after them.
            nonlocal timer
            if (lost := loop.time() - due) > _HEARTBEAT:
                for deadline in self._deadlines:
                    deadline.deadline += lost
            timer = loop.call_at(due := loop.time() + _HEARTBEAT, beat, due)

        timer = loop.call_soon(beat, loop.time())
        try:
            async with task_group() as tasks:
                self._crew = Crew(tasks)
                yield
                tasks.cancel_scope.cancel()
        finally:
            timer.cancel()
        if self._unaffordable:
            self.stop(OUT_OF_BUDGET)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if (seconds := self._breaker.seconds_down) > _WORTH_TELLING:
            yield f"It was paused for {seconds:,.0f} s by an outage, which was waited out. {self._breaker.last_failure}"
        if self._breaker.is_open and self.stopped and str(self._breaker.last_failure) not in self.stopped:
            yield f"It was failing when sending stopped. {self._breaker.last_failure}"

    @property
    def waiting(self) -> str | None:
        if self.stopped:
            return None
        seconds = max(self._limiter.held_until, self._limiter.provider.held_until) - anyio.current_time()
        if seconds > _WORTH_TELLING:
            return f"is held by a rate limit for {seconds:.0f} s"
        return f"is failing, and is being tried again: {self._breaker.last_failure}" if self._breaker.is_open else None
