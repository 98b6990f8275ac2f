"""HTTP responses that every protocol shares."""

import math
from collections.abc import Mapping

import orjson
from aiohttp import web

from prober.sandbox.protocols.base import Json, Rejection, WireProtocol


def json_response(status: int, body: Json, headers: Mapping[str, str]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), headers=headers, content_type="application/json")


def rejection_response(protocol: WireProtocol, rejection: Rejection, headers: Mapping[str, str]) -> web.Response:
    if (wait := rejection.retry_after) is not None:
        headers = {
            **headers,
            "Retry-After": str(math.ceil(wait)),
            "retry-after-ms": str(math.ceil(wait * 1000)),
        }
    return json_response(rejection.status, protocol.error(rejection), headers)
