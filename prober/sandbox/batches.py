"""The sandbox's batches, and the two vendors' APIs for them. A batch makes progress whenever it is looked at."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from typing import Literal, NamedTuple, TypeVar

import orjson
from aiohttp import web
from pydantic import BaseModel, Field

from prober.sandbox.protocols import find_protocol
from prober.sandbox.protocols.anthropic import AnthropicMessages
from prober.sandbox.protocols.base import Fields, Json, Rejection, WireProtocol
from prober.sandbox.settings import SandboxSettings

RunItem = Callable[[WireProtocol, bytes, Mapping[str, str]], Json]
"""Answers and bills one request of a batch, or raises `Rejection`."""
_B = TypeVar("_B", bound="Batch")
_BYTES_PER_TOKEN = 3


class Result(NamedTuple):
    status: int
    body: Json


@dataclass(kw_only=True, eq=False)
class Batch:
    id: str
    protocol: WireProtocol
    headers: Mapping[str, str]
    items: list[tuple[str, bytes]]
    """Custom ids and bodies, in the order in which they are run."""
    results: list[Result] = field(default_factory=list)
    created_at: float = field(default_factory=time.time)
    started: float = 0.0
    cancelled: bool = False
    ended: bool = False

    @property
    def succeeded(self) -> int:
        return sum(result.status == 200 for result in self.results)

    def outcomes(self) -> list[tuple[str, Result | None]]:
        """Each custom id with its result, or with None if it was never run."""
        return [(name, self.results[at] if at < len(self.results) else None) for at, (name, _) in enumerate(self.items)]


class Batches:
    def __init__(self, run: RunItem, clock: Callable[[], float], rng: random.Random) -> None:
        self.all: list[Batch] = []
        self.files: dict[str, bytes] = {}
        """OpenAI's uploads and results."""
        self._run = run
        self._clock = clock
        self._rng = rng

    def add(self, batch: Batch) -> None:
        names = {name for name, _ in batch.items}
        if not names or len(names) < len(batch.items):
            raise Rejection(400, "A batch needs at least one request, each with a custom_id of its own.")
        self._rng.shuffle(batch.items)
        batch.started = self._clock()
        self.all.append(batch)

    def advance(self, settings: SandboxSettings) -> None:
        """Run the items that are due. A batch's are spread evenly over `batch_seconds`."""
        for batch in self.all:
            batch.ended = batch.ended or batch.cancelled
            if batch.ended:
                continue
            age = self._clock() - batch.started
            share = 1.0 if age >= settings.batch_seconds else age / settings.batch_seconds
            for _, body in batch.items[len(batch.results) : int(share * len(batch.items))]:
                try:
                    batch.results.append(Result(200, self._run(batch.protocol, body, batch.headers)))
                except Rejection as rejection:
                    batch.results.append(Result(rejection.status, batch.protocol.error(rejection)))
            batch.ended = share == 1

    def of_kind(self, kind: type[_B]) -> list[_B]:
        """Newest first."""
        return [batch for batch in reversed(self.all) if isinstance(batch, kind)]

    def find(self, kind: type[_B], batch_id: str) -> _B:
        for batch in self.of_kind(kind):
            if batch.id == batch_id:
                return batch
        raise Rejection(404, f"There is no batch {batch_id}.")

    def cancel(self, kind: type[_B], batch_id: str) -> _B:
        batch = self.find(kind, batch_id)
        if batch.ended:
            raise Rejection(409, f"The batch {batch_id} has ended.")
        batch.cancelled = True
        return batch


class _Item(BaseModel):
    custom_id: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    params: Json


class _MessageCreation(Fields):
    requests: list[_Item]


class _MessageBatch(Batch):
    """One of Anthropic's."""


def serve_anthropic(batches: Batches, http: web.BaseRequest, parts: list[str], body: bytes) -> Json | bytes:
    """Anthropic's message batches. `parts` is the path after `messages/batches`."""
    match http.method, *parts:
        case ("POST",):
            batch = _MessageBatch(
                id=f"msgbatch_{len(batches.all)}",
                protocol=AnthropicMessages(),
                headers={"anthropic-version": http.headers.get("anthropic-version", "")},
                items=[(each.custom_id, orjson.dumps(each.params)) for each in _MessageCreation.read(body).requests],
            )
            batches.add(batch)
            return _message_batch(batch, http)
        case ("GET",):
            listed = [_message_batch(batch, http) for batch in batches.of_kind(_MessageBatch)]
            return _page_of(listed, http, "after_id")
        case "GET", name:
            return _message_batch(batches.find(_MessageBatch, name), http)
        case "POST", name, "cancel":
            return _message_batch(batches.cancel(_MessageBatch, name), http)
        case "GET", name, "results" if (batch := batches.find(_MessageBatch, name)).ended:
            lines = (
                {"custom_id": custom_id, "result": _message_result(result)} for custom_id, result in batch.outcomes()
            )
            return b"".join(orjson.dumps(line) + b"\n" for line in lines)
    raise Rejection(404, f"There is no {http.method} {http.path}.")


def _message_batch(batch: Batch, http: web.BaseRequest) -> Json:
    created = datetime.fromtimestamp(batch.created_at, UTC)
    counts = {"processing": len(batch.items), "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}
    if batch.ended:
        good, run = batch.succeeded, len(batch.results)
        counts |= {"processing": 0, "succeeded": good, "errored": run - good, "canceled": len(batch.items) - run}
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "ended" if batch.ended else "canceling" if batch.cancelled else "in_progress",
        "request_counts": counts,
        "created_at": created,
        "expires_at": created + timedelta(days=1),
        "cancel_initiated_at": created if batch.cancelled else None,
        "results_url": f"{http.url.origin()}/v1/messages/batches/{batch.id}/results" if batch.ended else None,
    }


def _message_result(result: Result | None) -> Json:
    if result is None:
        return {"type": "canceled"}
    if result.status == 200:
        return {"type": "succeeded", "message": result.body}
    return {"type": "errored", "error": result.body}


class _FileCreation(Fields):
    input_file_id: str
    endpoint: str
    completion_window: Literal["24h"]
    metadata: dict[str, str] | None = None


class _Line(Fields):
    custom_id: str
    method: Literal["POST"]
    url: str
    body: Json


@dataclass(kw_only=True, eq=False)
class _FileBatch(Batch):
    """One of OpenAI's."""

    creation: _FileCreation
    tokens: int
    refusal: Json | None = None


def serve_openai(
    batches: Batches, http: web.BaseRequest, parts: list[str], body: bytes, settings: SandboxSettings
) -> Json | bytes:
    """OpenAI's files and batches."""
    match http.method, *parts:
        case "POST", "files":
            return _upload(batches, http.headers.get("content-type", ""), body)
        case "GET", "files", name, "content" if name in batches.files:
            return batches.files[name]
        case "POST", "batches":
            return _file_batch(batches, _create_file_batch(batches, _FileCreation.read(body), settings))
        case "GET", "batches":
            listed = [_file_batch(batches, batch) for batch in batches.of_kind(_FileBatch)]
            return {"object": "list", **_page_of(listed, http, "after")}
        case "GET", "batches", name:
            return _file_batch(batches, batches.find(_FileBatch, name))
        case "POST", "batches", name, "cancel":
            return _file_batch(batches, batches.cancel(_FileBatch, name))
    raise Rejection(404, f"There is no {http.method} {http.path}.")


def _upload(batches: Batches, content_type: str, body: bytes) -> Json:
    form = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace") + body)
    fields = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in form.walk()
    }
    content = fields.get("file")
    if fields.get("purpose") != b"batch" or not isinstance(content, bytes):
        raise Rejection(400, "Send a multipart form with a file, and batch as its purpose.")
    batches.files[name := f"file-{len(batches.files)}"] = content
    described = {"id": name, "object": "file", "filename": f"{name}.jsonl", "bytes": len(content)}
    return described | {"created_at": int(time.time()), "purpose": "batch", "status": "processed"}


def _create_file_batch(batches: Batches, creation: _FileCreation, settings: SandboxSettings) -> _FileBatch:
    protocol, content = find_protocol(creation.endpoint), batches.files.get(creation.input_file_id)
    if protocol is None or content is None:
        raise Rejection(400, "The endpoint or the input file does not exist.")
    lines = [_Line.read(line) for line in content.splitlines()]
    batch = _FileBatch(
        id=f"batch_{len(batches.all)}",
        protocol=protocol,
        headers={},
        items=[(line.custom_id, orjson.dumps(line.body)) for line in lines],
        creation=creation,
        tokens=len(content) // _BYTES_PER_TOKEN,
    )
    batches.add(batch)
    queued = sum(each.tokens for each in batches.of_kind(_FileBatch) if not each.ended)
    if any(line.url != creation.endpoint for line in lines):
        batch.refusal = {"code": "mismatched_endpoint", "message": "A request's url is not the batch's endpoint."}
    elif settings.batch_queue_tokens is not None and queued > settings.batch_queue_tokens:
        batch.refusal = {"code": "token_limit_exceeded", "message": "The queue of tokens is full."}
    batch.ended = batch.refusal is not None
    return batch


def _file_batch(batches: Batches, batch: _FileBatch) -> Json:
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
        "output_file_id": _result_file(batches, batch, good=True) if good else None,
        "error_file_id": _result_file(batches, batch, good=False) if good < len(batch.items) else None,
    }


def _result_file(batches: Batches, batch: _FileBatch, *, good: bool) -> str:
    name = f"file-{batch.id}-{'output' if good else 'errors'}"
    if name not in batches.files:
        batches.files[name] = b"".join(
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


def _page_of(batches: Sequence[Json], http: web.BaseRequest, after_parameter: str) -> Json:
    """One page of a list, in the shape that both vendors use."""
    limit, after = http.query.get("limit", "20"), http.query.get(after_parameter)
    ids = [batch["id"] for batch in batches]
    if not limit.isdecimal() or not 1 <= int(limit) <= 100 or (after is not None and after not in ids):
        raise Rejection(400, "A list takes a limit from 1 to 100, and may begin after a batch that exists.")
    start = 0 if after is None else ids.index(after) + 1
    end = start + int(limit)
    shown = ids[start:end] or [None]
    return {"data": batches[start:end], "first_id": shown[0], "last_id": shown[-1], "has_more": end < len(ids)}
