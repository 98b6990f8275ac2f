"""Hands each call of a batch API to its vendor's side of the sandbox."""

from aiohttp import web
from pydantic import ValidationError

from prober.sandbox.batch_anthropic import serve_message_batches
from prober.sandbox.batch_openai import OpenAIBatchApi
from prober.sandbox.batches import Batches
from prober.sandbox.protocols import PROTOCOLS
from prober.sandbox.protocols.base import Json, Rejection
from prober.sandbox.responses import json_response, rejection_response
from prober.sandbox.settings import SandboxSettings

BATCH_PATHS = ("/files", "/batches", "/messages/batches")


class BatchRoutes:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._openai = OpenAIBatchApi(batches)

    def respond(self, http: web.BaseRequest, path: str, body: bytes, settings: SandboxSettings) -> web.Response:
        self._batches.advance(settings)
        parts = path.strip("/").split("/")
        try:
            reply = self._serve(http, parts, body, settings)
        except Rejection as rejection:
            protocol = PROTOCOLS["/messages" if parts[0] == "messages" else "/chat/completions"]
            return rejection_response(protocol, rejection, {})
        if isinstance(reply, bytes):
            return web.Response(body=reply, content_type="application/x-jsonl")
        return json_response(200, reply, {})

    def _serve(self, http: web.BaseRequest, parts: list[str], body: bytes, settings: SandboxSettings) -> Json | bytes:
        try:
            if parts[0] == "messages":
                return serve_message_batches(self._batches, http, parts[2:], body)
            return self._openai.serve(http, parts, body, settings)
        except ValidationError as error:
            first = error.errors()[0]
            raise Rejection(400, f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from error
