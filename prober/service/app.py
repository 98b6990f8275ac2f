"""The ASGI application: routes, guard, and a response for each kind of error."""

import logging
import sqlite3

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from prober.errors import UsageError
from prober.service.guard import Guard, refuse
from prober.service.metrics import read_metrics
from prober.service.pages import pages
from prober.service.routes import router
from prober.service.schemas import Health, Problem, Refusal
from prober.service.service import Service
from prober.version import VERSION

_log = logging.getLogger(__name__)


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
        return Response(await read_metrics(service), media_type=CONTENT_TYPE_LATEST)

    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, Refusal):
            return refuse(error.status, str(error))
        if isinstance(error, UsageError):
            return refuse(422, service.policy.conceal(str(error)))
        if isinstance(error, RequestValidationError):
            fault = error.errors()[0]
            return refuse(422, f"{'.'.join(map(str, fault['loc'][1:])) or 'The body'}: {fault['msg']}.")
        _log.error("Cannot use the data folder: %r", error)
        return refuse(503, "The service cannot use its disk. Try again once the operator has seen to it.")

    for kind in (Refusal, UsageError, RequestValidationError, OSError, sqlite3.OperationalError):
        app.add_exception_handler(kind, explain)
    return app
