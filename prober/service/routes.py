"""The routes under /v1. Their docstrings are the OpenAPI descriptions."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, get_origin

from fastapi import APIRouter, Depends, File, Header, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse

from prober.results import Estimate, Result
from prober.service.schemas import (
    AuditPage,
    AuditState,
    FindingEvent,
    ModelList,
    NoticeEvent,
    Problem,
    Refusal,
    Resumption,
    Submission,
    submission_form,
)
from prober.service.service import Service

_FILE_FIELDS = ("tables", "canaries", "corpus", "benchmarks", "held_out")
_EVENT_NAMES = {AuditState: "state", FindingEvent: "finding", NoticeEvent: "notice"}
_EVENT_SCHEMA = {
    "type": "object",
    "required": ["event", "data"],
    "properties": {"event": {"type": "string"}, "data": {"type": "string", "contentMediaType": "application/json"}},
}
# The report quotes uploads and replies, so it gets an origin of its own and no network.
_REPORT_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    schema = {"$ref": f"#/components/schemas/{Problem.__name__}"}
    return {status: {"content": {"application/json": {"schema": schema}}} for status in statuses}


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _check_form(request: Request, fields: type[Submission]) -> None:
    """Refuses what FastAPI would take only in part, or would refuse in words that name no fix."""
    form = await request.form()
    if not form:
        raise Refusal(422, "An audit is a multipart form. With curl, give each field with -F.")
    for name, field in fields.model_fields.items():
        values = form.getlist(name)
        # Only the last would count, and a file that was never read would pass for audited.
        if len(values) > 1 and get_origin(field.annotation) is not list:
            raise Refusal(422, f"{name} is given {len(values)} times, and an audit takes one. Give it once.")
        if name in _FILE_FIELDS and any(isinstance(value, str) and value for value in values):
            raise Refusal(422, f"{name} takes a file, not a path or text. With curl, write -F {name}=@FILE.")
    if not any(form.get(name) for name in _FILE_FIELDS):
        raise Refusal(422, "There is nothing to audit. Upload a file as tables, benchmarks, canaries or corpus.")


async def _check_json(request: Request) -> None:
    if await request.body() and "json" not in request.headers.get("content-type", "").lower():
        raise Refusal(422, "The body must be JSON. Send it with Content-Type: application/json.")


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"


TheService = Annotated[Service, Depends(_service)]
AuditId = Annotated[str, Path(max_length=64)]
_ANY_ROUTE = problems(400, 401, 403, 404, 408, 413, 422, 503)
router = APIRouter(prefix="/v1", responses=_ANY_ROUTE)


def form_routes() -> APIRouter:
    """The routes that take an audit. Their form has the options of the probes that are installed now."""
    form = submission_form()
    if TYPE_CHECKING:
        sent: TypeAlias = Submission
    else:
        sent = Annotated[form, File()]

    async def check(request: Request) -> None:
        await _check_form(request, form)

    routes = APIRouter(prefix="/v1", responses=_ANY_ROUTE, dependencies=[Depends(check)])

    @routes.post("/estimates", response_model=Estimate, responses=problems(429))
    async def estimate_audit(service: TheService, submission: sent) -> Response:
        """What an audit would take. Nothing is sent to a model, and nothing is kept."""
        return Response(await service.estimate(submission), media_type="application/json")

    @routes.post("/audits", status_code=202, responses=problems(409, 429))
    async def submit_audit(
        service: TheService,
        submission: sent,
        response: Response,
        idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
    ) -> AuditState:
        """Queue an audit. It is on disk before this answers. The same key and content give the same audit."""
        state = await service.submit(submission, idempotency_key)
        response.headers["Location"] = f"/v1/audits/{state.id}"
        return state

    return routes


@router.get("/models")
async def list_models(service: TheService) -> ModelList:
    """The models that an audit may name."""
    return ModelList(models=list(service.settings.models))


@router.get("/audits")
async def list_audits(
    service: TheService,
    after: Annotated[str | None, Query(max_length=64)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> AuditPage:
    """The audits, newest first."""
    return await service.page(after, limit)


@router.get("/audits/{audit_id}")
async def get_audit(service: TheService, audit_id: AuditId) -> AuditState:
    """An audit's status and progress."""
    return await service.state(audit_id)


@router.delete("/audits/{audit_id}", status_code=204, responses=problems(409))
async def delete_audit(service: TheService, audit_id: AuditId) -> None:
    """Erase an ended audit's uploads, replies and results. Its spend still counts against the overall cap."""
    await service.delete(audit_id)


@router.get(
    "/audits/{audit_id}/events",
    response_class=_EventStream,
    responses={200: {"content": {_EventStream.media_type: {"schema": _EVENT_SCHEMA}}}},
)
async def follow_audit(service: TheService, audit_id: AuditId) -> Response:
    """Server-sent `state`, `finding` and `notice` events, whose data is JSON. The last is a `state`."""
    await service.state(audit_id)

    async def events() -> AsyncIterator[str]:
        async for item in service.follow(audit_id):
            yield f"event: {_EVENT_NAMES[type(item)]}\ndata: {item.model_dump_json(ensure_ascii=True)}\n\n"

    return _EventStream(events(), headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


@router.post("/audits/{audit_id}/cancel")
async def cancel_audit(service: TheService, audit_id: AuditId) -> AuditState:
    """Stop an audit and keep its replies. This answers once it has stopped. One that has ended stays as it is."""
    return await service.cancel(audit_id)


@router.post(
    "/audits/{audit_id}/resume", status_code=202, responses=problems(409, 429), dependencies=[Depends(_check_json)]
)
async def resume_audit(service: TheService, audit_id: AuditId, resumption: Resumption | None = None) -> AuditState:
    """Go on with a cancelled, incomplete or failed audit. Stored replies are not asked for again."""
    return await service.resume(audit_id, resumption.budget if resumption else None)


@router.get("/audits/{audit_id}/results", response_model=Result, responses=problems(409))
async def get_results(service: TheService, audit_id: AuditId) -> Response:
    """The `results.json` of an audit that has ended."""
    return Response(await service.output(audit_id, "results.json"), media_type="application/json")


@router.get("/audits/{audit_id}/files")
async def list_files(service: TheService, audit_id: AuditId) -> list[str]:
    """The names of its result files, once it has ended."""
    return await service.outputs(audit_id)


@router.get("/audits/{audit_id}/files/{name}", response_class=PlainTextResponse)
async def get_file(service: TheService, audit_id: AuditId, name: str) -> Response:
    """One of them, to save."""
    if name not in await service.outputs(audit_id):
        raise Refusal(404, "The audit has no such file. It has its files once it has ended.")
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(await service.output(audit_id, name), headers=headers)


@router.get("/audits/{audit_id}/report", response_class=HTMLResponse, responses=problems(409))
async def get_report(service: TheService, audit_id: AuditId) -> Response:
    """The `report.html` of an audit that has ended."""
    page = await service.output(audit_id, "report.html")
    return HTMLResponse(page, headers={"Content-Security-Policy": _REPORT_POLICY, "Cache-Control": "no-store"})
