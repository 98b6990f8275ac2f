"""The ways in which a request goes wrong on purpose."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from prober.sandbox.protocols.base import Call, Rejection, WireProtocol
from prober.sandbox.responses import json_response, rejection_response

_DRIP_SECONDS = 0.05
_RETRY_SECONDS = 0.05
_PROXY_PAGE = "<!doctype html><title>Gateway</title><h1>The service is being restarted</h1>"


async def act_out(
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
            return json_response(200, protocol.empty(call), headers)
        case "error-in-200":
            return json_response(200, protocol.error(Rejection(500, "The upstream server failed.")), headers)
        case _:
            retry_after = _RETRY_SECONDS if fault == "429" else None
            rejection = Rejection(int(fault), f"The sandbox drew a {fault} fault.", retry_after=retry_after)
            return rejection_response(protocol, rejection, headers)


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
