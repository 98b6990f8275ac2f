"""The ASGI application, with its routes, guard, errors and metrics, and the server that puts it on a socket."""

import asyncio
import logging
import socket
import sqlite3
from collections.abc import Callable, Mapping
from itertools import product
from typing import get_args

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from starlette.exceptions import HTTPException

from prober.engine.prices import to_usd
from prober.errors import UsageError
from prober.service.guard import Guard, refuse
from prober.service.pages import pages
from prober.service.routes import form_routes, router
from prober.service.schemas import Health, Problem, Refusal, Status
from prober.service.service import Service, open_service
from prober.service.settings import ServiceSettings, find_token
from prober.version import VERSION

_log = logging.getLogger(__name__)
_SECONDS_FOR_OPEN_REQUESTS = 5


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Prober",
        version=VERSION,
        summary="Find out whether a language model has memorized a table, a canary or private text.",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    # The guard checks the token. This only tells the docs that there is one.
    secured = [Depends(HTTPBearer(auto_error=False))] if service.token else []
    app.include_router(form_routes(), dependencies=secured)
    app.include_router(router, dependencies=secured)
    app.include_router(pages)
    app.add_middleware(Guard, service=service)

    @app.get("/healthz", responses={403: {"model": Problem}})
    async def health() -> Health:
        """Answers while the service is up."""
        return Health(status="ok")

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=secured)
    async def metrics() -> Response:
        """Figures for Prometheus."""
        return Response(await _read_metrics(service), media_type=CONTENT_TYPE_LATEST)

    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, Refusal):
            return refuse(request, error.status, str(error))
        if isinstance(error, HTTPException):
            refusal = refuse(request, error.status_code, error.detail)
            refusal.headers.update(error.headers or {})
            return refusal
        if isinstance(error, UsageError):
            return refuse(request, 422, service.policy.conceal(str(error)))
        if isinstance(error, RequestValidationError):
            fault = error.errors()[0]
            return refuse(request, 422, f"{'.'.join(map(str, fault['loc'][1:])) or 'The body'}: {fault['msg']}.")
        _log.error("Cannot use the data folder: %r", error)
        return refuse(request, 503, "The service cannot use its disk. Try again once the operator has seen to it.")

    for kind in (Refusal, HTTPException, UsageError, RequestValidationError, OSError, sqlite3.OperationalError):
        app.add_exception_handler(kind, explain)
    return app


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=_SECONDS_FOR_OPEN_REQUESTS,
            )
        )
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Audits stop first, which ends the event streams that uvicorn would wait for.
        await self._service.runner.stop()
        await super().shutdown(sockets)


def run_service(settings: ServiceSettings, environ: Mapping[str, str], announce: Callable[[str], object]) -> None:
    """`announce` is given the URL. Once stopped by a signal, uvicorn passes it on to the process's own handler."""

    async def serve(listener: socket.socket) -> None:
        async with open_service(settings, environ) as service:
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            server = _Server(service)
            announce(f"http://{host}:{listener.getsockname()[1]}")
            await server.serve([listener])

    find_token(settings, environ)
    with _listen(settings.host, settings.port) as listener:
        asyncio.run(serve(listener))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port, or 0 for any free one."
        ) from error


async def _read_metrics(service: Service) -> bytes:
    registry = CollectorRegistry()
    counts = await service.clerk.run(service.ledger.counts)
    jobs, overall = service.runner.jobs.values(), service.overall
    counts["running"] = sum(job.running for job in jobs)
    counts["queued"] = len(jobs) - counts["running"]
    audits = Gauge("prober_audits", "Audits by status.", ["status"], registry=registry)
    for status in get_args(Status):
        audits.labels(status).set(counts.get(status, 0))
    gates = Gauge("prober_gates", "The gates of audits that have ended.", ["gate", "status"], registry=registry)
    # An alert on a rise needs the series to be there beforehand.
    for labels in product(("fail-on-evidence", "max-extraction-rate"), ("passed", "tripped", "undecided")):
        gates.labels(*labels)
    for gate, status, count in await service.clerk.run(service.ledger.gate_counts):
        gates.labels(gate, status).set(count)
    # Gauges, since a reservation that is given back lowers the totals.
    for name, meaning, value in (
        ("spent_usd", "Dollars spent or reserved by all audits.", to_usd(overall.total.nanos)),
        ("reserved_usd", "Dollars held for requests in flight.", to_usd(overall.reserved)),
        ("cap_usd", "The overall cap.", float("inf") if overall.cap is None else to_usd(overall.cap)),
        ("requests", "Requests sent or about to be, retries included.", overall.total.requests),
        ("retries", "Requests that repeated a query.", overall.total.retries),
        ("requests_in_flight", "Requests under way.", sum(job.progress.in_flight for job in jobs if job.progress)),
    ):
        Gauge(f"prober_{name}", meaning, registry=registry).set(value)
    return generate_latest(registry)
