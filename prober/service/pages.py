"""The pages for people, and signing in to them. They only show: each action is a call from `service.js` to /v1."""

import hmac
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import anyio
import orjson
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from prober.report.page import TEMPLATES, content_policy, inline, templates
from prober.service.routes import TheService
from prober.service.schemas import Refusal

PAGE_PATH = re.compile(r"/|/docs|/audits/\w+|/v1/audits/\w+/report", re.ASCII)
_OWN = Path(__file__).with_name("templates")
_AUDITS_ON_A_PAGE = 50
_MOST_VERDICTS = 100

pages = APIRouter(include_in_schema=False)
_COOKIE_SECONDS = 7 * 86_400


@pages.get("/")
async def home(service: TheService, after: str | None = None) -> Response:
    listed = await service.page(after, _AUDITS_ON_A_PAGE)
    return _page("home.html", listed=listed, settings=service.settings, signed_in=bool(service.token))


@pages.get("/audits/{audit_id}")
async def audit(service: TheService, audit_id: str) -> Response:
    try:
        state, verdicts = await service.state(audit_id), []
    except Refusal as refusal:
        return _page("missing.html", refusal.status)
    with suppress(Refusal):  # It has no results yet.
        text = await service.output(audit_id, "results.json")
        verdicts = (await anyio.to_thread.run_sync(orjson.loads, text))["verdicts"]
    verdicts.sort(key=lambda each: each["verdict"] != "evidence")
    return _page("audit.html", audit=state, verdicts=verdicts, most=_MOST_VERDICTS)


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
            _cookie_value(service.token, str(int(service.clock()) + _COOKIE_SECONDS)),
        )
        # Lax, so that a link to a report opens. The guard refuses whatever else another site sends.
        response.set_cookie(name, value, max_age=_COOKIE_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@pages.post("/sign-out")
async def sign_out(service: TheService) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(_cookie_name(service.token or ""))
    return response


def sign_in_form(then: str, *, wrong: bool = False) -> Response:
    response = _page("sign-in.html", 401, then=then, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _page(template: str, status: int = 200, **values: object) -> Response:
    style, script = _assets()
    allowed = "connect-src 'self'; form-action 'self'; img-src data:; frame-ancestors 'none'"
    headers = {"Content-Security-Policy": f"{content_policy(style, script)}; {allowed}", "Cache-Control": "no-store"}
    page = templates(_OWN).get_template(template).render(values, style=style, script=script)
    return HTMLResponse(page, status, headers)


@cache
def _assets() -> tuple[str, str]:
    return inline(TEMPLATES / "page.css", _OWN / "service.css"), inline(_OWN / "service.js")


def is_signed_in(request: Request, token: str, now: float) -> bool:
    given = request.cookies.get(_cookie_name(token), "")
    ends = given.partition(".")[0]
    return hmac.compare_digest(given.encode(), _cookie_value(token, ends).encode()) and int(ends) > now


def _cookie_name(token: str) -> str:
    """Cookies ignore ports, so two services on one host need different names."""
    return f"prober-{_signed(token, 'name')[:6]}"


def _cookie_value(token: str, ends: str) -> str:
    """It stands for the token in a browser. It holds no part of the token, and a new token ends it."""
    return f"{ends}.{_signed(token, f'until {ends}')}"


def _signed(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()
