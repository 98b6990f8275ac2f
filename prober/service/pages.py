"""The pages for people, and signing in to them. They only show: each action is a call from `service.js` to /v1."""

import hmac
import re
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import anyio
import orjson
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from prober.engine.prices import to_usd
from prober.report.page import TEMPLATES, content_policy, inline, templates
from prober.service.routes import TheService
from prober.service.schemas import Refusal
from prober.service.service import Service

PAGE_PATH = re.compile(r"/|/docs|/audits/\w+|/v1/audits/\w+/(report|files/[\w.-]+)", re.ASCII)
_OWN = Path(__file__).with_name("templates")
_AUDITS_ON_A_PAGE = 50
_MOST_VERDICTS, _MOST_NEWS = 100, 20
FIELDS = {
    "tables": "Tables",
    "benchmarks": "Benchmarks",
    "canaries": "Canaries",
    "corpus": "Private text",
    "held_out": "Held-out set",
    "models": "Models",
    "baseline": "Baseline",
    "budget": "Budget",
    "label": "Label",
    "max_extraction_rate": "Most leakage allowed",
    "fail_on_evidence": "Trip a gate on evidence",
    "sheet": "Sheet or list",
    "text_field": "Text field",
    "question_field": "Question field",
    "encoding": "Encoding",
    "separator": "Separator",
    "header": "First row",
    "skip_rows": "Lines above the table",
    "queries": "Queries",
    "mask": "Column not to score",
}
"""What the form calls each option. The page puts these in place of the flags that a message names."""

pages = APIRouter(include_in_schema=False)
_COOKIE_SECONDS = 7 * 86_400


@pages.get("/")
async def home(service: TheService, after: str | None = None) -> Response:
    listed = await service.page(after, _AUDITS_ON_A_PAGE)
    baselines = [("", "None"), *((name, name) for name in service.settings.models)]
    return _page(
        "home.html",
        listed=listed,
        baselines=baselines,
        settings=service.settings,
        signed_in=bool(service.token),
        **_cap(service),
    )


@pages.get("/audits/{audit_id}")
async def audit(service: TheService, audit_id: str) -> Response:
    job, state = service.runner.jobs.get(audit_id), await service.state(audit_id)
    results: dict[str, Any] = {"verdicts": [], "models": []}
    with suppress(Refusal):  # It has no results yet.
        results = await anyio.to_thread.run_sync(orjson.loads, await service.output(audit_id, "results.json"))
    has_work_left = any(model.get("failed") or model.get("not_run") for model in results["models"])
    news = [each for each in (job.news if job else ()) if getattr(each, "verdict", "evidence") == "evidence"]
    return _page(
        "audit.html",
        audit=state,
        verdicts=sorted(results["verdicts"], key=lambda each: each["verdict"] != "evidence"),
        most=_MOST_VERDICTS,
        baselines={model["model"] for model in results["models"] if model.get("baseline")},
        files=await service.outputs(audit_id),
        news=news[-_MOST_NEWS:],
        resuming_helps=state.status == "cancelled" or (state.status == "incomplete" and has_work_left),
        **_cap(service),
    )


def _cap(service: Service) -> dict[str, Any]:
    overall = service.overall
    return {
        "cap": None if overall.cap is None else to_usd(overall.cap),
        "spent": to_usd(overall.total.nanos - overall.reserved),
    }


@pages.get("/docs")
async def docs(request: Request) -> Response:
    return _page("docs.html", api=request.app.openapi())


@pages.post("/sign-in")
async def sign_in(
    service: TheService, request: Request, token: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    then = then if PAGE_PATH.fullmatch(then) else "/"
    response = RedirectResponse(then, 303)
    if service.token:
        if not hmac.compare_digest(token.strip().encode(errors="replace"), service.token.encode()):
            return sign_in_form(then, wrong=True)
        secure = request.headers.get("origin", "").startswith("https:")
        name, value = (
            _cookie_name(service.token),
            _cookie_value(service.token, f"{int(service.clock()) + _COOKIE_SECONDS}-{secrets.token_hex(8)}"),
        )
        # Lax, so that a link to a report opens. The guard refuses whatever else another site sends.
        response.set_cookie(name, value, max_age=_COOKIE_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@pages.post("/sign-out")
async def sign_out(service: TheService, request: Request) -> Response:
    """A copy of the cookie is of no use either, even after a restart."""
    if mark := _mark_of(request, service):
        await anyio.to_thread.run_sync(_leave_mark, mark, service.clock())
    response = RedirectResponse("/", 303)
    response.delete_cookie(_cookie_name(service.token or ""))
    return response


def error_page(status: int, detail: str) -> Response:
    return _page("error.html", status, is_missing=status == 404, detail=detail)


def sign_in_form(then: str, *, wrong: bool = False) -> Response:
    response = _page("sign-in.html", 401, then=then, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _page(template: str, status: int = 200, **values: object) -> Response:
    style, script = _assets()
    allowed = "connect-src 'self'; form-action 'self'; img-src data:; frame-ancestors 'none'"
    headers = {"Content-Security-Policy": f"{content_policy(style, script)}; {allowed}", "Cache-Control": "no-store"}
    page = templates(_OWN).get_template(template).render(values, style=style, script=script, fields=FIELDS)
    return HTMLResponse(page, status, headers)


@cache
def _assets() -> tuple[str, str]:
    return inline(TEMPLATES / "page.css", _OWN / "service.css"), inline(_OWN / "service.js")


def is_signed_in(request: Request, service: Service) -> bool:
    return (mark := _mark_of(request, service)) is not None and not mark.exists()


def _mark_of(request: Request, service: Service) -> Path | None:
    """If the request has a good cookie: the file whose being there says that it was signed out."""
    given = request.cookies.get(_cookie_name(token := service.token or ""), "")
    session = given.partition(".")[0]
    is_good = hmac.compare_digest(given.encode(), _cookie_value(token, session).encode())
    return (
        service.settings.data / "signed-out" / session
        if token and is_good and _ends(session) > service.clock()
        else None
    )


def _ends(session: str) -> int:
    return int(session.partition("-")[0])


def _leave_mark(mark: Path, now: float) -> None:
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    for expired in [each for each in mark.parent.glob("[0-9]*-*") if _ends(each.name) < now]:
        expired.unlink(missing_ok=True)


def _cookie_name(token: str) -> str:
    """Cookies ignore ports, so two services on one host need different names."""
    return f"prober-{_signed(token, 'name')[:6]}"


def _cookie_value(token: str, session: str) -> str:
    """It stands for the token in a browser. It holds no part of the token, and a new token ends it."""
    return f"{session}.{_signed(token, f'until {session}')}"


def _signed(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()
