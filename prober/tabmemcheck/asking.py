"""Sends a given list of requests to one model through the engine, with no audit around it."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from prober.audit.description import Audit
from prober.engine.budget import Budget
from prober.engine.engine import Engine, OpenModel
from prober.engine.rate_limit import RateLimiters
from prober.engine.retries import Policy
from prober.engine.sender import Query
from prober.engine.tokens import ReasoningAllowance
from prober.files.folders import TrainingFiles
from prober.replies.outcomes import Response
from prober.store.store import open_store
from prober.tasks import uninterrupted
from prober_providers.backend import Backend, ModelSpec
from prober_providers.exchange import Request
from prober_providers.http import Http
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
        http = Http(None, environ)
        stack.push_async_callback(lambda: uninterrupted(http.aclose()))
        backend = await anyio.to_thread.run_sync(
            partial(open_model, spec, http=http, environ=environ, read=TrainingFiles)
        )
        stack.push_async_callback(lambda: uninterrupted(backend.aclose()))
        yield backend


def _response_to(query: Query) -> Response:
    return "not-run" if query.answer is None else query.answer.reply or "error"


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
    profile, heard = backend.profile, 0
    model = OpenModel(backend=backend, allowance=ReasoningAllowance(profile, Audit().reasoning_tokens))

    def pass_on(_: Query) -> None:
        nonlocal heard
        while heard < len(queries) and queries[heard].ended:
            heard += 1
            on_response(heard - 1, _response_to(queries[heard - 1]))

    queries = [Query(at.to_bytes(8), request, pass_on) for at, request in enumerate(requests)]
    async with open_store(None) as store:
        engine = Engine(store, Budget(None, {}), RateLimiters(), policy)
        sender = await engine.sender(model, await store.model_id(None, profile.name))
        async with engine.sending(sender):
            for together in [[query] for query in queries] if pause or profile.max_concurrency == 1 else [queries]:
                await sender.ask(together)
                await anyio.sleep(0 if sender.stopped else pause)
    answers = [query.answer for query in queries]
    errors = dict.fromkeys(answer.error for answer in answers if answer and answer.error)
    return Asked(responses=list(map(_response_to, queries)), errors=list(errors), stopped=sender.stopped)
