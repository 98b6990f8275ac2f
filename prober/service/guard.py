"""Turns requests away before their bodies are read: strangers, other web pages, and more than there is room for."""

import asyncio
import hmac
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prober.service.pages import PAGE_PATH, error_page, is_signed_in, sign_in_form
from prober.service.schemas import Refusal
from prober.service.service import Service
from prober.service.settings import is_loopback

# Most health checks cannot send a token. These say nothing of any audit.
_OPEN_PATHS = ("/healthz", "/docs", "/openapi.json", "/sign-in")
_UPLOAD_PATHS = ("/v1/audits", "/v1/estimates")
_MOST_OTHER_BYTES = 10_000
_SECONDS_OF_SILENCE = 30.0
_RETRY = {"Retry-After": "10"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


def refuse(request: Request, status: int, detail: str) -> Response:
    """As a page, if a person has come here in a browser."""
    detail = detail.encode(errors="replace").decode()
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, _HEADERS.get(status))
    return sign_in_form(request.scope["path"]) if status == 401 else error_page(status, detail)


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service, request = self._service, Request(scope)
        headers = request.headers
        uploading = scope["method"] == "POST" and scope["path"] in _UPLOAD_PATHS
        most = service.settings.max_upload_bytes if uploading else _MOST_OTHER_BYTES
        try:
            self._check_sender(request)
            if (length := headers.get("content-length", "")).isdecimal() and float(length) > most:
                raise Refusal(413, _too_large(most))
            if uploading:
                service.check_room(repeat=await service.knows_key(headers.get("idempotency-key")))
        except Refusal as refusal:
            return await refuse(request, refusal.status, str(refusal))(scope, receive, send)
        service.arriving += uploading
        try:
            return await self._app(scope, _limited(receive, most) if scope["method"] == "POST" else receive, send)
        finally:
            service.arriving -= uploading

    def _check_sender(self, request: Request) -> None:
        headers = request.headers
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        same_origin = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        # A link from elsewhere may open a page, which acts on nothing and which the other site cannot read.
        is_link = _opens_a_page(request) and headers.get("sec-fetch-dest") == "document"
        if not same_origin or not (is_link or headers.get("sec-fetch-site", "none") in ("none", "same-origin")):
            raise Refusal(403, "Other web pages may not call this service. Call it from a program.")
        if (token := self._service.token) is None:
            # A page can point its own name at this machine, and then counts as the same origin.
            if not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
                raise Refusal(403, "With no token set, this service answers only as localhost or 127.0.0.1.")
        elif request.scope["path"] not in _OPEN_PATHS and not is_signed_in(request, self._service):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if not (hmac.compare_digest(given.strip().encode(), token.encode()) and scheme.lower() == "bearer"):
                raise Refusal(401, "The token is missing or wrong. Send it as Authorization: Bearer TOKEN.")


def _opens_a_page(request: Request) -> bool:
    wants_html = "text/html" in request.headers.get("accept", "")
    return request.method == "GET" and wants_html and PAGE_PATH.fullmatch(request.scope["path"]) is not None


def _too_large(most: int) -> str:
    return f"The request is over this service's limit of {most:,} bytes. Send less."


def _limited(receive: Receive, most: int) -> Receive:
    """A chunked body states no length, and one that stalls would keep its place in the queue."""
    received = 0

    async def limited() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(_SECONDS_OF_SILENCE):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "The upload stalled. Send it again.") from None
        if (received := received + len(message.get("body", b""))) > most:
            raise HTTPException(413, _too_large(most))
        return message

    return limited
