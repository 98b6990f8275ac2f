"""A model behind an HTTP API."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from prober_providers.adaptation import adapt, rejected_part
from prober_providers.backend import Failure, Profile, Receipt, Remedy
from prober_providers.complaints import (
    Complaint,
    Ruling,
    maybe_billed,
    outcome,
    read_complaint,
    rejects,
    rule,
)
from prober_providers.endpoint import Endpoint
from prober_providers.exchange import Reply, Request
from prober_providers.headers import retry_after, stated_limits
from prober_providers.http import Http, Response
from prober_providers.text import excerpt
from prober_providers.wire.common import Dialect, NoReplyError, Wire, as_object, parse_json


class RemoteBackend:
    def __init__(
        self,
        *,
        profile: Profile,
        endpoint: Endpoint,
        wire: Wire,
        dialect: Dialect,
        extra_body: Mapping[str, Any],
        http: Http,
        batch_api: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.profile = profile
        self.endpoint = endpoint
        self.wire = wire
        self.dialect = dialect
        self._extra_body = extra_body
        self.http = http
        self.batch_api = batch_api
        self._clock = clock
        self._url = endpoint.url(wire.path)
        self._headers = {"content-type": "application/json", "user-agent": "prober", **endpoint.headers}

    async def start(self) -> None:
        """Connections are opened as they are needed."""

    async def aclose(self) -> None:
        """The connections are shared, and closed by whoever opened them."""

    async def attempt(self, request: Request) -> Receipt:
        sent = self.dialect
        try:
            content = orjson.dumps(self.body_for(request))
        except orjson.JSONEncodeError as error:
            raise Failure(Remedy.FAIL_QUERY, f"The request cannot be written as JSON: {error}.") from None
        response = await self.http.send("POST", self._url, self.headers(), content)
        return self.receipt_from(response, request, sent)

    def body_for(self, request: Request) -> dict[str, Any]:
        """What to send for `request`, in the present dialect."""
        return {**self.wire.encode(self.profile.model, request, self.dialect), **self._extra_body}

    def headers(self) -> Mapping[str, str]:
        """The headers of a JSON request, in the present dialect. They hold the key."""
        if self.wire.version_header and self.dialect.api_version:
            return {**self._headers, self.wire.version_header: self.dialect.api_version}
        return self._headers

    def receipt_from(self, response: Response, request: Request, sent: Dialect) -> Receipt:
        """Read the answer to `request`, which went out in the dialect `sent`. Adapts, and raises `Failure`."""
        reply, tier = self._read(response, sent)
        temperature = self._extra_body.get("temperature", request.temperature if sent.sends_temperature else None)
        return Receipt(
            reply=reply,
            limits=stated_limits(response.headers),
            tier=tier,
            temperature_ignored=temperature != request.temperature,
        )

    def _read(self, response: Response, sent: Dialect) -> tuple[Reply, str | None]:
        """The reply, and the service tier that was billed."""
        if 200 <= response.status < 300:
            body = as_object(parse_json(response.body))
            try:
                return self.wire.decode(body), self.wire.tier(body)
            except NoReplyError:
                ruling = Ruling(Remedy.RETRY, "sent no reply")
                raise self._failure(ruling, read_complaint(response), response, billed=True) from None
        complaint = read_complaint(response)
        if finish := outcome(complaint):
            return Reply(text="", finish=finish), None
        ruling = self._adapt(complaint, sent) or rule(complaint, response.headers.get("x-should-retry"))
        raise self._failure(ruling, complaint, response, billed=maybe_billed(response.status))

    def _adapt(self, complaint: Complaint, sent: Dialect) -> Ruling | None:
        name = rejected_part(complaint, self.wire, sent)
        if name is None or name in self._extra_body:
            if own := next((field for field in self._extra_body if rejects(complaint, field)), None):
                return Ruling(Remedy.STOP_MODEL, f"rejects {own}", "Remove it from extra_body.")
            return None
        dialect = adapt(self.dialect, sent, name, self.wire)
        if dialect is None:
            fix = "Prober cannot ask without it. Check the model's name, its mode and the base URL."
            return Ruling(Remedy.STOP_MODEL, f"rejects {name}", fix)
        self.dialect = dialect
        return Ruling(Remedy.ADAPTED, f"rejects {name}")

    def _failure(self, ruling: Ruling, complaint: Complaint, response: Response, *, billed: bool) -> Failure:
        said = excerpt(complaint.message, self.endpoint.secrets)
        detail = f"HTTP {response.status}: {said}" if said else f"HTTP {response.status}"
        fix = ruling.fix.format(key=self.endpoint.key_variable)
        return Failure(
            ruling.remedy,
            f"{self.profile.name} at {self.endpoint.base_url} {ruling.problem} ({detail}). {fix}".rstrip(),
            maybe_billed=billed,
            retry_after=retry_after(response.headers, self._clock),
            limits=stated_limits(response.headers),
        )
