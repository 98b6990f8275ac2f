"""The sandbox's HTTP server: it admits, bills, delays and answers each request, or fails it on purpose."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self

import orjson
from aiohttp import web

from prober.errors import UsageError, unknown_name
from prober.sandbox.batches import Batches, serve_anthropic, serve_openai
from prober.sandbox.billing import PromptCache, Responder, SandboxStats, ask, estimate_input, tokens_in
from prober.sandbox.limits import SlidingWindow
from prober.sandbox.protocols import PATHS, PROTOCOLS, find_protocol
from prober.sandbox.protocols.base import Answer, Call, Json, Rejection, WireProtocol
from prober.sandbox.settings import BILLED_FAULTS, SandboxSettings
from prober_providers.exchange import Request

_HOST = "127.0.0.1"
_BACKLOG = 8192
_BATCH_PATHS = ("/files", "/batches", "/messages/batches")
_DRIP_SECONDS = 0.05
_RETRY_SECONDS = 0.05
_PROXY_PAGE = "<!doctype html><title>Gateway</title><h1>The service is being restarted</h1>"


class Sandbox:
    """Serves `model`, or a mapping of names to models, on loopback. Any key is accepted.

    Models are called on the server's event loop, so they should be quick. `settings` may be replaced at any
    time. `on_request` sees every well-formed request, before limits and faults apply. `count_tokens` measures a
    cached prefix, for a model that states its own usage.
    """

    def __init__(
        self,
        model: Responder | Mapping[str, Responder],
        settings: SandboxSettings | None = None,
        *,
        port: int = 0,
        on_request: Callable[[Request], object] | None = None,
        clock: Callable[[], float] = time.monotonic,
        count_tokens: Callable[[str], int] = tokens_in,
    ) -> None:
        if not 0 <= port <= 65535:
            raise UsageError(f"There is no port {port}. Give one up to 65535, or 0 for any free one.")
        self.stats = SandboxStats()
        self._model = model
        self._settings = settings or SandboxSettings()
        self._port = port
        self._on_request = on_request
        self._clock = clock
        self._cache = PromptCache(count_tokens)
        self._random = random.Random(self._settings.seed)
        self._window = SlidingWindow()
        self._in_flight = 0
        self._batches = Batches(self._run_batched, clock, self._random)

    @property
    def url(self) -> str:
        """The address, without `/v1`. A free port is picked when the sandbox starts."""
        return f"http://{_HOST}:{self._port}"

    @property
    def settings(self) -> SandboxSettings:
        return self._settings

    @settings.setter
    def settings(self, settings: SandboxSettings) -> None:
        if settings.seed != self._settings.seed:
            self._random.seed(settings.seed)
        self._settings = settings

    async def __aenter__(self) -> Self:
        self._server = web.Server(self._route, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=0.1)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, _HOST, self._port, backlog=_BACKLOG).start()
        except OSError as error:
            await self._runner.cleanup()
            raise UsageError(
                f"Port {self._port} is busy or not allowed. Give another, or 0 for any free one."
            ) from error
        self._port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for connection in self._server.connections:
            if connection.transport is not None:
                connection.transport.abort()
        await self._runner.cleanup()

    async def _route(self, http: web.BaseRequest) -> web.StreamResponse:
        path = http.path.removeprefix("/v1")
        if http.method == "GET" and path == "/stats":
            return web.Response(body=self.stats.to_json(), content_type="application/json")
        if path.startswith(_BATCH_PATHS):
            return self._serve_batches(http, path.strip("/").split("/"), await http.content.read())
        protocol = find_protocol(http.path) if http.method == "POST" else None
        if protocol is None:
            message = f"There is no {http.method} {http.path}. POST to one of: {', '.join(PATHS)}."
            return _json_response(404, {"error": {"message": message}}, {})
        body = await http.content.read()
        self.stats.requests += 1
        self._in_flight += 1
        self.stats.peak_in_flight = max(self.stats.peak_in_flight, self._in_flight)
        try:
            return await self._serve(http, protocol, body, self._settings)
        finally:
            self._in_flight -= 1

    async def _serve(
        self, http: web.BaseRequest, protocol: WireProtocol, body: bytes, settings: SandboxSettings
    ) -> web.StreamResponse:
        # Nothing is awaited until the bill is written, so a client cannot escape it by leaving.
        try:
            call = protocol.parse(body, http.headers)
            outcome = self._take_on(protocol, call, settings)
        except Rejection as rejection:
            return _rejection_response(protocol, rejection, self._rate_headers(protocol, settings))
        headers = self._rate_headers(protocol, settings)
        if delay := settings.latency + settings.jitter * self._random.random():
            await asyncio.sleep(delay)
        if isinstance(outcome, str):
            return await _act_out(outcome, http, protocol, call, headers)
        try:
            return _json_response(200, protocol.reply(call, outcome), headers)
        except Rejection as rejection:
            return _rejection_response(protocol, rejection, headers)

    def _serve_batches(self, http: web.BaseRequest, parts: list[str], body: bytes) -> web.Response:
        self._batches.advance(self._settings)
        anthropic = parts[0] == "messages"
        try:
            if anthropic:
                reply = serve_anthropic(self._batches, http, parts[2:], body)
            else:
                reply = serve_openai(self._batches, http, parts, body, self._settings)
        except Rejection as rejection:
            return _rejection_response(PROTOCOLS["/messages" if anthropic else "/chat/completions"], rejection, {})
        if isinstance(reply, bytes):
            return web.Response(body=reply, content_type="application/x-jsonl")
        return _json_response(200, reply, {})

    def _take_on(self, protocol: WireProtocol, call: Call, settings: SandboxSettings) -> Answer | str:
        """Admit and bill a call. Gives its answer, or the fault that it meets instead."""
        if self._on_request is not None:
            self._on_request(call.request)
        model = self._find_model(call.model)
        estimate = estimate_input(call.request)
        try:
            self._window.admit(protocol.limited_tokens(call, estimate, None), self._clock(), settings)
        except Rejection:
            self.stats.throttled += 1
            raise
        fault = self._draw_fault(settings)
        if fault is not None and fault not in BILLED_FAULTS:
            return fault
        result = self._cache.use(call, ask(model, call), self._clock(), settings)
        self._window.recount_latest(protocol.limited_tokens(call, estimate, result.usage))
        self.stats.bill(result.usage, settings)
        if fault is not None:
            return fault
        self.stats.answered += 1
        return result

    def _run_batched(self, protocol: WireProtocol, body: bytes, headers: Mapping[str, str]) -> Json:
        """Answer one request of a batch. With no connection to break, every fault is an unbilled error."""
        self.stats.requests += 1
        call = protocol.parse(body, headers)
        if self._on_request is not None:
            self._on_request(call.request)
        model = self._find_model(call.model)
        if fault := self._draw_fault(self._settings):
            raise Rejection(429 if fault == "429" else 500, f"The sandbox drew a {fault} fault.")
        result = ask(model, call)
        self.stats.bill(result.usage, self._settings.at_half_price)
        self.stats.answered += 1
        return protocol.reply(call, result)

    def _find_model(self, name: str) -> Responder:
        if not isinstance(self._model, Mapping):
            return self._model
        if name not in self._model:
            raise Rejection(404, unknown_name("model", name, self._model), param="model")
        return self._model[name]

    def _draw_fault(self, settings: SandboxSettings) -> str | None:
        if self._random.random() >= settings.fault_rate:
            return None
        self.stats.faults += 1
        return str(self._random.choice(settings.faults))

    def _rate_headers(self, protocol: WireProtocol, settings: SandboxSettings) -> dict[str, str]:
        if not settings.rate_headers:
            return {}
        meters = self._window.meters(self._clock(), settings)
        return {name: value for meter in meters for name, value in protocol.rate_headers(meter).items()}


@contextmanager
def running_in_thread(sandbox: Sandbox) -> Iterator[Sandbox]:
    """Run `sandbox` on an event loop of its own, for callers that have none or must not share theirs."""
    started: Future[None] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with sandbox:
                started.set_result(None)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with ThreadPoolExecutor(1, thread_name_prefix="prober-sandbox") as thread:
        serving = thread.submit(asyncio.run, serve())
        try:
            started.result()
            yield sandbox
        finally:
            stop.set_result(None)
            serving.result()


async def _act_out(
    fault: str, http: web.BaseRequest, protocol: WireProtocol, call: Call, headers: Mapping[str, str]
) -> web.StreamResponse:
    """Respond with `fault`. A hang or a drip lasts until the client leaves or the sandbox closes."""
    match fault:
        case "disconnect":
            if http.transport is not None:
                http.transport.abort()
            return web.Response()
        case "hang":
            return await asyncio.Future[web.StreamResponse]()
        case "drip":
            return await _drip(http, headers)
        case "html":
            return web.Response(text=_PROXY_PAGE, content_type="text/html")
        case "empty-choices":
            return _json_response(200, protocol.empty(call), headers)
        case "error-in-200":
            return _json_response(200, protocol.error(Rejection(500, "The upstream server failed.")), headers)
        case _:
            retry_after = _RETRY_SECONDS if fault == "429" else None
            rejection = Rejection(int(fault), f"The sandbox drew a {fault} fault.", retry_after=retry_after)
            return _rejection_response(protocol, rejection, headers)


async def _drip(http: web.BaseRequest, headers: Mapping[str, str]) -> web.StreamResponse:
    """Send white space for ever, which defeats a read time-out but not a total deadline."""
    response = web.StreamResponse(headers={**headers, "Content-Type": "application/json"})
    try:
        await response.prepare(http)
        while True:
            await response.write(b" ")
            await asyncio.sleep(_DRIP_SECONDS)
    except ConnectionError:
        return response


def _json_response(status: int, body: Json, headers: Mapping[str, str]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), headers=headers, content_type="application/json")


def _rejection_response(protocol: WireProtocol, rejection: Rejection, headers: Mapping[str, str]) -> web.Response:
    if (wait := rejection.retry_after) is not None:
        headers = {**headers, "Retry-After": str(math.ceil(wait)), "retry-after-ms": str(math.ceil(wait * 1000))}
    return _json_response(rejection.status, protocol.error(rejection), headers)
