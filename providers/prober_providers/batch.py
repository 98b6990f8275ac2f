"""The batch APIs, which answer many requests within a day at half the price.

Every call is made once: the caller retries, and holds the deadline.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from urllib.parse import quote, urlencode

import orjson

from prober_providers.backend import Failure, Remedy
from prober_providers.feedback import read_complaint, retry_after, rule, server_time
from prober_providers.http import Response
from prober_providers.remote import RemoteBackend
from prober_providers.text import excerpt
from prober_providers.wire.common import Json, as_name, as_object, parse_json

_MOST_RESULT_BYTES = 2**30
_PAGE_SIZE = 100
_CLOCK_MARGIN = 600
_TAG_KEY = "prober"
_FINAL_STATES = ("completed", "failed", "expired", "cancelled")
_ANTHROPIC_COUNTS = ("processing", "succeeded", "errored", "canceled", "expired")
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class Skipped(Enum):
    """Why the provider never ran an item."""

    CANCELLED = auto()
    EXPIRED = auto()


_OPENAI_SKIPS = {"batch_cancelled": Skipped.CANCELLED, "batch_expired": Skipped.EXPIRED}
_ANTHROPIC_SKIPS = {"canceled": Skipped.CANCELLED, "expired": Skipped.EXPIRED}


class TooLarge(Failure):
    """The provider has no room for a batch of this size."""


@dataclass(frozen=True, kw_only=True)
class Status:
    id: str
    created: float
    """By the provider's clock, in seconds since 1970."""
    ended: bool
    size: int
    succeeded: int | None
    cancelled: bool
    result_paths: tuple[str, ...]
    tag: str | None = None
    refusal: Failure | None = None
    """Why the batch as a whole was turned down."""


class BatchApi(ABC):
    path: str
    after_parameter: str
    keeps_tags: bool
    """Whether a listed batch shows the tag that it was created with."""

    def __init__(self, backend: RemoteBackend) -> None:
        self._backend = backend

    @abstractmethod
    def item(self, custom_id: str, body: Json) -> bytes:
        """One request as it stands in a batch."""

    @abstractmethod
    async def prepare(self, items: Sequence[bytes], tag: str) -> bytes:
        """The body for `create`. This costs nothing, so it may be repeated."""

    @abstractmethod
    def read_result(self, line: Json) -> Response | Skipped:
        """One result, as the response that the request would have had outside a batch."""

    @abstractmethod
    def _status_of(self, batch_id: str, batch: Json) -> Status: ...

    async def create(self, body: bytes) -> Status:
        """A `Failure` that is `maybe_billed` may have left a batch behind."""
        return self._read_status(await self._json("POST", self.path, body))

    async def status(self, batch_id: str) -> Status:
        return self._read_status(await self._json("GET", f"{self.path}/{_segment(batch_id)}"))

    async def cancel(self, batch_id: str) -> None:
        await self._send("POST", f"{self.path}/{_segment(batch_id)}/cancel", b"{}")

    async def made_since(self, moment: float) -> list[Status]:
        """Every batch that may have been created after `moment`, which is by this machine's clock."""
        found: dict[str, Status] = {}
        query = {"limit": str(_PAGE_SIZE)}
        while True:
            response = await self._send("GET", self.path, query=urlencode(query))
            page = as_object(parse_json(response.body))
            if not isinstance(page.get("data"), list):
                raise self._unreadable()
            earliest = server_time(response.headers) - (time.time() - moment) - _CLOCK_MARGIN
            listed = [self._read_status(as_object(batch)) for batch in page["data"]]
            recent = [status for status in listed if status.created >= earliest and status.id not in found]
            found.update((status.id, status) for status in recent)
            if not (recent and page.get("has_more")):
                return list(found.values())
            query[self.after_parameter] = listed[-1].id

    async def download(self, status: Status) -> list[bytes]:
        return [(await self._send("GET", path)).body for path in status.result_paths]

    def results(self, files: Sequence[bytes]) -> Iterator[tuple[str, Response | Skipped]]:
        """Each result in `files`, with its custom id. Blocks while it parses."""
        for file in files:
            for line in map(as_object, map(parse_json, file.splitlines())):
                if custom_id := as_name(line.get("custom_id")):
                    yield custom_id, self.read_result(line)

    def _read_status(self, batch: Json) -> Status:
        if (batch_id := as_name(batch.get("id"))) is None:
            raise self._unreadable()
        try:
            return self._status_of(batch_id, batch)
        except (KeyError, TypeError, ValueError):
            raise self._unreadable() from None

    async def _json(self, method: str, path: str, body: bytes | None = None, content_type: str = "") -> Json:
        return as_object(parse_json((await self._send(method, path, body, content_type)).body))

    async def _send(
        self, method: str, path: str, body: bytes | None = None, content_type: str = "", *, query: str = ""
    ) -> Response:
        backend = self._backend
        url, headers = backend.endpoint.url(path), backend.headers()
        if query:
            url += ("&" if "?" in url else "?") + query
        if content_type:
            headers = {**headers, "content-type": content_type}
        response = await backend.http.send(method, url, headers, body, _MOST_RESULT_BYTES, backend.endpoint.credentials)
        if not response.ok:
            raise self._failure(response)
        return response

    def _failure(self, response: Response) -> Failure:
        complaint = read_complaint(response)
        said = excerpt(complaint.message, (*self._backend.endpoint.secrets, *response.secrets))
        detail = f"HTTP {response.status}: {said}"
        if response.status == 413 or "token_limit_exceeded" in complaint.codes:
            return self._too_large(detail)
        remedy, problem, fix, _ = rule(complaint)
        if response.status in (404, 405):
            problem, fix = "has no such batch, or no batch API", "Check the base URL, and that {key} is unchanged."
        return Failure(
            remedy,
            self._message(problem, detail, fix.format(key=self._backend.endpoint.key_variable)),
            maybe_billed=response.status >= 500 or response.status == 408,
            retry_after=retry_after(response.headers),
        )

    def _too_large(self, detail: str) -> TooLarge:
        return TooLarge(Remedy.SLOW_DOWN, self._message("has no room for the batch", detail))

    def _unreadable(self) -> Failure:
        return Failure(Remedy.RETRY, self._message("sent an unreadable reply", "batch API"), maybe_billed=True)

    def _message(self, problem: str, detail: str, fix: str = "") -> str:
        name, endpoint = self._backend.profile.name, self._backend.endpoint
        return f"{name} at {endpoint.base_url} {problem} ({excerpt(detail, endpoint.secrets)}). {fix}".rstrip()


class OpenAIBatches(BatchApi):
    """A file of requests goes up, and a file of replies and one of errors come back."""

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
        if skipped := _OPENAI_SKIPS.get(str(error.get("code"))):
            return skipped
        if isinstance(status := response.get("status_code"), int):
            return _as_response(status, response.get("body"))
        return _as_response(500, {"error": error})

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
            result_paths=tuple(f"/files/{_segment(file)}/content" for file in files if file),
            tag=as_name(as_object(batch.get("metadata")).get(_TAG_KEY)),
            refusal=self._refusal(batch) if state == "failed" else None,
        )

    def _refusal(self, batch: Json) -> Failure:
        error = as_object(next(iter(as_object(batch.get("errors")).get("data") or ()), None))
        detail = str(error.get("message") or "no reason given")
        if error.get("code") == "token_limit_exceeded":
            return self._too_large(detail)
        return Failure(Remedy.STOP_MODEL, self._message("refused the batch", detail, "Mend that, or drop --batch."))


class AnthropicBatches(BatchApi):
    """The requests go in the create call, and one file of results comes back."""

    path = "/v1/messages/batches"
    after_parameter = "after_id"
    keeps_tags = False

    def item(self, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "params": body})

    async def prepare(self, items: Sequence[bytes], tag: str) -> bytes:
        return b'{"requests":[%b]}' % b",".join(items)

    def read_result(self, line: Json) -> Response | Skipped:
        result = as_object(line.get("result"))
        if skipped := _ANTHROPIC_SKIPS.get(str(result.get("type"))):
            return skipped
        if result.get("type") != "errored":
            return _as_response(200, result.get("message"))
        body = as_object(result.get("error"))
        return _as_response(_STATUS_OF_ERROR.get(str(as_object(body.get("error")).get("type")), 500), body)

    def _status_of(self, batch_id: str, batch: Json) -> Status:
        counts = as_object(batch["request_counts"])
        return Status(
            id=batch_id,
            created=datetime.fromisoformat(batch["created_at"]).timestamp(),
            ended=batch["processing_status"] == "ended",
            size=sum(int(counts.get(name, 0)) for name in _ANTHROPIC_COUNTS),
            succeeded=int(counts["succeeded"]),
            cancelled=bool(batch.get("cancel_initiated_at")),
            # The batch states a URL for these, but the key must go to no host that a reply names.
            result_paths=(f"{self.path}/{_segment(batch_id)}/results",),
        )


BATCH_APIS: dict[str, type[BatchApi]] = {"openai": OpenAIBatches, "anthropic": AnthropicBatches}


def _segment(name: str) -> str:
    """A provider's id as one part of a path."""
    return quote(name, safe="")


def _as_response(status: int, body: object) -> Response:
    try:
        return Response(status, {}, orjson.dumps(body))
    except orjson.JSONEncodeError:  # A cap can cut a character in half, and the reply has been paid for.
        return Response(status, {}, json.dumps(body).encode())
