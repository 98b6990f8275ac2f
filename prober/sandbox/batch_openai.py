"""OpenAI's files and batches."""

import time
from dataclasses import dataclass
from email import message_from_bytes
from typing import Literal

import orjson
from aiohttp import web
from pydantic import BaseModel

from prober.sandbox.batches import Batch, Batches, Result, page_of
from prober.sandbox.protocols import find_protocol
from prober.sandbox.protocols.base import Json, Rejection
from prober.sandbox.settings import SandboxSettings

_BYTES_PER_TOKEN = 3


class _Creation(BaseModel):
    input_file_id: str
    endpoint: str
    completion_window: Literal["24h"]
    metadata: dict[str, str] | None = None


class _Line(BaseModel):
    custom_id: str
    method: Literal["POST"]
    url: str
    body: Json


@dataclass(kw_only=True, eq=False)
class _FileBatch(Batch):
    creation: _Creation
    tokens: int
    refusal: Json | None = None


class OpenAIBatchApi:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._files: dict[str, bytes] = {}

    def serve(self, http: web.BaseRequest, parts: list[str], body: bytes, settings: SandboxSettings) -> Json | bytes:
        match http.method, *parts:
            case "POST", "files":
                return self._upload(http.headers.get("content-type", ""), body)
            case "GET", "files", name, "content" if name in self._files:
                return self._files[name]
            case "POST", "batches":
                return self._describe(self._create(_Creation.model_validate_json(body), settings))
            case "GET", "batches":
                listed = [self._describe(batch) for batch in self._batches.of_kind(_FileBatch)]
                return {"object": "list", **page_of(listed, http.query.get("limit", "20"), http.query.get("after"))}
            case "GET", "batches", name:
                return self._describe(self._batches.find(_FileBatch, name))
            case "POST", "batches", name, "cancel":
                return self._describe(self._batches.cancel(_FileBatch, name))
        raise Rejection(404, f"There is no {http.method} {http.path}.")

    def _upload(self, content_type: str, body: bytes) -> Json:
        form = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace") + body)
        fields = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in form.walk()
        }
        content = fields.get("file")
        if fields.get("purpose") != b"batch" or not isinstance(content, bytes):
            raise Rejection(400, "Send a multipart form with a file, and batch as its purpose.")
        self._files[name := f"file-{len(self._files)}"] = content
        described = {"id": name, "object": "file", "filename": f"{name}.jsonl", "bytes": len(content)}
        return described | {"created_at": int(time.time()), "purpose": "batch", "status": "processed"}

    def _create(self, creation: _Creation, settings: SandboxSettings) -> _FileBatch:
        protocol, content = find_protocol(creation.endpoint), self._files.get(creation.input_file_id)
        if protocol is None or content is None:
            raise Rejection(400, "The endpoint or the input file does not exist.")
        lines = [_Line.model_validate_json(line) for line in content.splitlines()]
        batch = _FileBatch(
            id=f"batch_{len(self._batches.all)}",
            protocol=protocol,
            headers={},
            items=[(line.custom_id, orjson.dumps(line.body)) for line in lines],
            creation=creation,
            tokens=len(content) // _BYTES_PER_TOKEN,
        )
        self._batches.add(batch)
        queued = sum(each.tokens for each in self._batches.of_kind(_FileBatch) if not each.ended)
        if any(line.url != creation.endpoint for line in lines):
            batch.refusal = {"code": "mismatched_endpoint", "message": "A request's url is not the batch's endpoint."}
        elif settings.batch_queue_tokens is not None and queued > settings.batch_queue_tokens:
            batch.refusal = {"code": "token_limit_exceeded", "message": "The queue of tokens is full."}
        batch.ended = batch.refusal is not None
        return batch

    def _describe(self, batch: _FileBatch) -> Json:
        described = {"id": batch.id, "object": "batch", "created_at": int(batch.created_at)}
        described |= batch.creation.model_dump()
        if batch.refusal:
            errors, counts = {"object": "list", "data": [batch.refusal]}, {"total": 0, "completed": 0, "failed": 0}
            return described | {"status": "failed", "errors": errors, "request_counts": counts}
        good = batch.succeeded
        described["request_counts"] = {
            "total": len(batch.items),
            "completed": good,
            "failed": len(batch.results) - good,
        }
        if not batch.ended:
            return described | {"status": "cancelling" if batch.cancelled else "in_progress"}
        return described | {
            "status": "cancelled" if batch.cancelled else "completed",
            "output_file_id": self._result_file(batch, good=True) if good else None,
            "error_file_id": self._result_file(batch, good=False) if good < len(batch.items) else None,
        }

    def _result_file(self, batch: _FileBatch, *, good: bool) -> str:
        name = f"file-{batch.id}-{'output' if good else 'errors'}"
        if name not in self._files:
            self._files[name] = b"".join(
                orjson.dumps(_result_line(custom_id, result)) + b"\n"
                for custom_id, result in batch.outcomes()
                if (result is not None and result.status == 200) == good
            )
        return name


def _result_line(custom_id: str, result: Result | None) -> Json:
    line = {"id": f"batch_req_{custom_id}", "custom_id": custom_id, "response": None, "error": None}
    if result is None:
        return line | {"error": {"code": "batch_cancelled", "message": "The batch was cancelled first."}}
    return line | {"response": {"status_code": result.status, "request_id": "req_sandbox", "body": result.body}}
