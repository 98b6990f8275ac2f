"""The seam between the adapters and the network."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from prober_providers.transports.common import MAX_REPLY_BYTES, Response
from prober_providers.transports.direct import DirectHttp

if TYPE_CHECKING:
    import httpx

__all__ = ["Http", "Response", "open_http"]


class Http(Protocol):
    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        most_bytes: int = MAX_REPLY_BYTES,
    ) -> Response:
        """Send once and read the whole reply, or raise `Failure`. The caller holds the deadline."""

    async def warm_up(self, url: str) -> None:
        """Do the slow set-up for `url` now, or it would hold back paced requests and then let them go at once."""

    async def aclose(self) -> None:
        """Close every connection that this object opened."""


def open_http(transport: "httpx.AsyncBaseTransport | None", environ: Mapping[str, str]) -> Http:
    """Prober's own client, or one over the user's `transport`. Nothing is opened before the first send."""
    if transport is None:
        return DirectHttp(environ)
    from prober_providers.transports.borrowed import BorrowedHttp

    return BorrowedHttp(transport)
