"""What a query is, and what the direct and the batch sender have in common."""

import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskStatus

from prober.engine.budget import Account
from prober.engine.retries import Policy
from prober.engine.tokens import ReasoningAllowance
from prober.store.schema import Answer
from prober.store.store import Store
from prober.tasks import Signal
from prober_providers.backend import Backend, Failure, Remedy
from prober_providers.exchange import Request

OUT_OF_BUDGET = "The budget ran out. Raise --budget and run again to go on."
log = logging.getLogger("prober.engine")
logging.getLogger("prober").addHandler(logging.NullHandler())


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
        self._name = backend.profile.name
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
    def billed(self) -> int:
        """The part of that which went to replies."""
        return self._account.billed

    @property
    def still_needed(self) -> float:
        """What the queries yet to be answered should cost."""
        return self._account.still_needed

    @property
    def overrun(self) -> float:
        """The factor by which a bill has passed its worst case; 1 if none has."""
        return self._account.overrun

    def forgo(self, queries: int, nanos: int) -> None:
        """So many of the queries that were to come, with this estimate, are no longer needed."""
        self._account.expect(-queries, -nanos)

    def remarks(self) -> Iterator[str]:
        """What the user should know of how the model was served, once sending is over."""
        if (overrun := self.overrun) > 1:
            yield f"The server billed up to {overrun:.1f} times a request's worst case. It may ignore the output cap."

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
        self._log(logging.INFO, f"an attempt failed. {failure}", failure.__cause__)
        if query.answer is None or query.answer.reply is None:
            query.answer = Answer(error=str(failure))
            self._store.keep_answer(self._account.model_id, query.digest, query.answer)
        if failure.remedy is Remedy.STOP_MODEL:
            self._halt(str(failure))

    def _log(self, level: int, message: str, cause: BaseException | None = None) -> None:
        """Only a model object's or an auth's failure has a `cause`: a library's own error can quote the key."""
        if log.isEnabledFor(level):
            masked, frames = self._policy.masked, ""
            if cause and masked(whole := f"raised Error: {''.join(traceback.format_exception(cause))}") != whole:
                frames, cause = "\n" + "".join(traceback.format_tb(cause.__traceback__)), None
            log.log(level, "%s%s", masked(f"{self._name}: {message}"), frames, exc_info=cause)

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
