"""Anthropic's message batches."""

from datetime import UTC, datetime, timedelta

import orjson
from aiohttp import web
from pydantic import BaseModel, Field

from prober.sandbox.batches import Batch, Batches, Result, page_of
from prober.sandbox.protocols.anthropic_messages import AnthropicMessages
from prober.sandbox.protocols.base import Json, Rejection


class _Item(BaseModel):
    custom_id: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    params: Json


class _Creation(BaseModel):
    requests: list[_Item]


class _MessageBatch(Batch):
    pass


def serve_message_batches(batches: Batches, http: web.BaseRequest, parts: list[str], body: bytes) -> Json | bytes:
    """`parts` is the path after `messages/batches`."""
    match http.method, *parts:
        case ("POST",):
            batch = _MessageBatch(
                id=f"msgbatch_{len(batches.all)}",
                protocol=AnthropicMessages(),
                headers={"anthropic-version": http.headers.get("anthropic-version", "")},
                items=[
                    (each.custom_id, orjson.dumps(each.params)) for each in _Creation.model_validate_json(body).requests
                ],
            )
            batches.add(batch)
            return _describe(batch, http)
        case ("GET",):
            listed = [_describe(batch, http) for batch in batches.of_kind(_MessageBatch)]
            return page_of(listed, http.query.get("limit", "20"), http.query.get("after_id"))
        case "GET", name:
            return _describe(batches.find(_MessageBatch, name), http)
        case "POST", name, "cancel":
            return _describe(batches.cancel(_MessageBatch, name), http)
        case "GET", name, "results" if (batch := batches.find(_MessageBatch, name)).ended:
            lines = ({"custom_id": custom_id, "result": _result(result)} for custom_id, result in batch.outcomes())
            return b"".join(orjson.dumps(line) + b"\n" for line in lines)
    raise Rejection(404, f"There is no {http.method} {http.path}.")


def _describe(batch: Batch, http: web.BaseRequest) -> Json:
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


def _result(result: Result | None) -> Json:
    if result is None:
        return {"type": "canceled"}
    if result.status == 200:
        return {"type": "succeeded", "message": result.body}
    return {"type": "errored", "error": result.body}
