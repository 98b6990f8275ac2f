"""What the batch APIs share. Every call is made once: the caller retries, and holds the deadline."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from urllib.parse import quote, urlencode

import orjson

from prober_providers.backend import Failure, Remedy
from prober_providers.complaints import read_complaint, rule
from prober_providers.headers import retry_after
from prober_providers.http import Response
from prober_providers.remote import RemoteBackend
from prober_providers.text import excerpt
from prober_providers.wire.common import Json, as_name, as_object, parse_json

_MOST_RESULT_BYTES = 2**30
_PAGE_SIZE = 100
_CLOCK_MARGIN = 600


class Skipped(Enum):
    """Why the provider never ran an item."""

    CANCELLED = auto()
    EXPIRED = auto()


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

    def __init__(self, backend: RemoteBackend, wall_clock: Callable[[], float]) -> None:
        self._backend = backend
        self._wall_clock = wall_clock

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
        return self._read_status(await self._json("GET", f"{self.path}/{segment(batch_id)}"))

    async def cancel(self, batch_id: str) -> None:
        await self._send("POST", f"{self.path}/{segment(batch_id)}/cancel", b"{}")

    async def made_since(self, moment: float) -> list[Status]:
        """Every batch that may have been created after `moment`, which is by this machine's clock."""
        found: dict[str, Status] = {}
        query = {"limit": str(_PAGE_SIZE)}
        while True:
            response = await self._send("GET", self.path, query=urlencode(query))
            page = as_object(parse_json(response.body))
            if not isinstance(page.get("data"), list):
                raise self._unreadable()
            earliest = moment + self._clock_lead(response) - _CLOCK_MARGIN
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

    def _clock_lead(self, response: Response) -> float:
        """How far the provider's clock is ahead of ours."""
        with suppress(ValueError):
            return parsedate_to_datetime(response.headers.get("date", "")).timestamp() - self._wall_clock()
        return 0.0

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
        if not 200 <= response.status < 300:
            raise self._failure(response)
        return response

    def _failure(self, response: Response) -> Failure:
        complaint = read_complaint(response)
        said = excerpt(complaint.message, (*self._backend.endpoint.secrets, *response.secrets))
        detail = f"HTTP {response.status}: {said}"
        if response.status == 413 or "token_limit_exceeded" in complaint.codes:
            return self._too_large(detail)
        remedy, problem, fix, _ = rule(complaint, response.headers.get("x-should-retry"))
        if response.status in (404, 405):
            problem, fix = "has no such batch, or no batch API", "Check the base URL, and that {key} is unchanged."
        return Failure(
            remedy,
            self._message(problem, detail, fix.format(key=self._backend.endpoint.key_variable)),
            maybe_billed=response.status >= 500 or response.status == 408,
            retry_after=retry_after(response.headers, self._wall_clock),
        )

    def _too_large(self, detail: str) -> TooLarge:
        return TooLarge(Remedy.SLOW_DOWN, self._message("has no room for the batch", detail))

    def _unreadable(self) -> Failure:
        return Failure(Remedy.RETRY, self._message("sent an unreadable reply", "batch API"), maybe_billed=True)

    def _message(self, problem: str, detail: str, fix: str = "") -> str:
        name, endpoint = self._backend.profile.name, self._backend.endpoint
        return f"{name} at {endpoint.base_url} {problem} ({excerpt(detail, endpoint.secrets)}). {fix}".rstrip()


def segment(name: str) -> str:
    """A provider's id as one part of a path."""
    return quote(name, safe="")


def as_response(status: int, body: object) -> Response:
    try:
        return Response(status, {}, orjson.dumps(body))
    except orjson.JSONEncodeError:  # A cap can cut a character in half, and the reply has been paid for.
        return Response(status, {}, json.dumps(body).encode())
