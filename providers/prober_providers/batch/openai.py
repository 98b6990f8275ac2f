"""OpenAI's batches: a file of requests goes up, and a file of replies and one of errors come back."""

from collections.abc import Sequence

import orjson

from prober_providers.backend import Failure, Remedy
from prober_providers.batch.common import BatchApi, Skipped, Status, as_response, segment
from prober_providers.http import Response
from prober_providers.wire.common import Json, as_name, as_object

_TAG_KEY = "prober"
_FINAL_STATES = ("completed", "failed", "expired", "cancelled")
_SKIPPED = {"batch_cancelled": Skipped.CANCELLED, "batch_expired": Skipped.EXPIRED}


class OpenAIBatches(BatchApi):
    path = "/batches"
    after_parameter = "after"
    keeps_tags = True

    @property
    def _item_url(self) -> str:
        return f"/v1{self._backend.wire.path}"

    def item(self, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "method": "POST", "url": self._item_url, "body": body})

    async def prepare(self, items: Sequence[bytes], tag: str) -> bytes:
        # No item holds a carriage return, so none can pass for the boundary.
        head = (
            f'--{tag}\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
            f'--{tag}\r\nContent-Disposition: form-data; name="file"; filename="prober-{tag}.jsonl"\r\n'
            "Content-Type: application/jsonl\r\n\r"
        )
        form = b"\n".join([head.encode(), *items, f"\r\n--{tag}--\r\n".encode()])
        file = await self._json("POST", "/files", form, f"multipart/form-data; boundary={tag}")
        if (file_id := as_name(file.get("id"))) is None:
            raise self._unreadable()
        fields = {"endpoint": self._item_url, "completion_window": "24h", "metadata": {_TAG_KEY: tag}}
        return orjson.dumps({"input_file_id": file_id, **fields})

    def read_result(self, line: Json) -> Response | Skipped:
        response, error = as_object(line.get("response")), as_object(line.get("error"))
        if skipped := _SKIPPED.get(str(error.get("code"))):
            return skipped
        if isinstance(status := response.get("status_code"), int):
            return as_response(status, response.get("body"))
        return as_response(500, {"error": error})

    def _status_of(self, batch_id: str, batch: Json) -> Status:
        counts, state = as_object(batch.get("request_counts")), batch["status"]
        files = (as_name(batch.get(name)) for name in ("output_file_id", "error_file_id"))
        return Status(
            id=batch_id,
            created=float(batch["created_at"]),
            ended=state in _FINAL_STATES,
            size=int(counts.get("total", 0)),
            succeeded=int(counts["completed"]) if "completed" in counts else None,
            cancelled=state in ("cancelling", "cancelled"),
            result_paths=tuple(f"/files/{segment(file)}/content" for file in files if file),
            tag=as_name(as_object(batch.get("metadata")).get(_TAG_KEY)),
            refusal=self._refusal(batch) if state == "failed" else None,
        )

    def _refusal(self, batch: Json) -> Failure:
        error = as_object(next(iter(as_object(batch.get("errors")).get("data") or ()), None))
        detail = str(error.get("message") or "no reason given")
        if error.get("code") == "token_limit_exceeded":
            return self._too_large(detail)
        return Failure(Remedy.STOP_MODEL, self._message("refused the batch", detail, "Mend that, or drop --batch."))
