"""Sends a given list of requests to one model through the engine, with no audit around it."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from prober.audit.description import Audit
from prober.audit.judging import response_of
from prober.engine.budget import Account, Budget
from prober.engine.headroom import Headroom
from prober.engine.lanes import Lanes
from prober.engine.limits import Limits, ProviderLimits
from prober.engine.policy import Policy
from prober.engine.queue import Query
from prober.engine.sender import Sender
from prober.probes.base import Response
from prober.store.records import Answer
from prober.store.store import open_store
from prober.tasks import Worker, uninterrupted
from prober_providers.backend import Backend, ModelSpec
from prober_providers.exchange import Request
from prober_providers.http import open_http
from prober_providers.registry import open_model

OnResponse = Callable[[int, Response], object]


@dataclass(frozen=True, kw_only=True)
class Asked:
    responses: list[Response]
    """One for each request, in the same order."""
    errors: list[str]
    """The distinct causes of the responses that are errors."""
    stopped: str | None
    """Why sending ended early."""


@asynccontextmanager
async def opened_model(spec: ModelSpec, environ: Mapping[str, str]) -> AsyncIterator[Backend]:
    """The backend for `spec`, with connections of its own."""
    async with AsyncExitStack() as stack:
        http, worker = open_http(None, environ), Worker()
        stack.push_async_callback(lambda: uninterrupted(http.aclose()))
        stack.push_async_callback(worker.aclose)
        backend = await worker.run(open_model, spec, http=http, environ=environ)
        stack.push_async_callback(lambda: uninterrupted(backend.aclose()))
        yield backend


async def ask_all(
    backend: Backend,
    requests: Sequence[Request],
    policy: Policy,
    *,
    pause: float = 0.0,
    on_response: OnResponse = lambda position, response: None,
) -> Asked:
    """Ask every request. `on_response` hears of each in order, and after a cancellation of all that had ended.

    With a `pause`, or a model that takes one at a time, each request ends, retries and all, before the next starts.
    """
    await backend.start()
    profile, ended = backend.profile, _InOrder(on_response)
    async with open_store(None) as store:
        track = Lanes().track(profile)
        track.configure(ProviderLimits(), Limits())
        account = Account(Budget(None, {}), store, await store.model_id(None, profile.name), None)
        headroom = Headroom(profile, Audit.model_fields["reasoning_tokens"].default)
        sender = Sender(backend, track, account, headroom, store, None, policy, random.Random())
        queries = [Query(at.to_bytes(8), request, ended.add) for at, request in enumerate(requests)]
        rounds = [[query] for query in queries] if pause or profile.max_concurrency == 1 else [queries]
        try:
            async with sender.running():
                for together in rounds:
                    await sender.queue.put(together)
                    await sender.queue.join()
                    await asyncio.sleep(0 if sender.stopped else pause)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        except asyncio.CancelledError:
            ended.flush()
            raise
    answers = [query.latest for query in queries]
    errors = dict.fromkeys(answer.error for answer in answers if answer and answer.error)
    return Asked(responses=list(map(response_of, answers)), errors=list(errors), stopped=sender.stopped)


class _InOrder:
    """Holds each response back until those before it have been passed on."""

    def __init__(self, on_response: OnResponse) -> None:
        self._on_response = on_response
        self._held: dict[int, Response] = {}
        self._next = 0

    def add(self, query: Query, answer: Answer | None) -> None:
        self._held[int.from_bytes(query.digest)] = response_of(answer)
        while self._next in self._held:
            self._on_response(self._next, self._held.pop(self._next))
            self._next += 1

    def flush(self) -> None:
        for position in sorted(self._held):
            self._on_response(position, self._held.pop(position))
