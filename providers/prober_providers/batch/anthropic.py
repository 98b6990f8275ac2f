"""Anthropic's message batches: the requests go in the create call, and one file of results comes back."""

from collections.abc import Sequence
from datetime import datetime

import orjson

from prober_providers.batch.common import BatchApi, Skipped, Status, as_response, segment
from prober_providers.http import Response
from prober_providers.wire.common import Json, as_object

_SKIPPED = {"canceled": Skipped.CANCELLED, "expired": Skipped.EXPIRED}
_COUNTS = ("processing", "succeeded", "errored", "canceled", "expired")
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicBatches(BatchApi):
    path = "/v1/messages/batches"
    after_parameter = "after_id"
    keeps_tags = False

    def item(self, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "params": body})

    async def prepare(self, items: Sequence[bytes], tag: str) -> bytes:
        return b'{"requests":[%b]}' % b",".join(items)

    def read_result(self, line: Json) -> Response | Skipped:
        result = as_object(line.get("result"))
        if skipped := _SKIPPED.get(str(result.get("type"))):
            return skipped
        if result.get("type") != "errored":
            return as_response(200, result.get("message"))
        body = as_object(result.get("error"))
        return as_response(_STATUS_OF_ERROR.get(str(as_object(body.get("error")).get("type")), 500), body)

    def _status_of(self, batch_id: str, batch: Json) -> Status:
        counts = as_object(batch["request_counts"])
        return Status(
            id=batch_id,
            created=datetime.fromisoformat(batch["created_at"]).timestamp(),
            ended=batch["processing_status"] == "ended",
            size=sum(int(counts.get(name, 0)) for name in _COUNTS),
            succeeded=int(counts["succeeded"]),
            cancelled=bool(batch.get("cancel_initiated_at")),
            # The batch states a URL for these, but the key must go to no host that a reply names.
            result_paths=(f"{self.path}/{segment(batch_id)}/results",),
        )
