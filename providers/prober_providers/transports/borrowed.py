"""HTTP over an httpx transport that belongs to the user."""

from collections.abc import Mapping

import anyio
import httpx

from prober_providers.backend import Failure
from prober_providers.transports.common import (
    CONNECT_SECONDS,
    MAX_REPLY_BYTES,
    Response,
    broke_off,
    not_connected,
    read_bounded,
)

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_TIMEOUTS = httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()


class BorrowedHttp:
    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        most_bytes: int = MAX_REPLY_BYTES,
    ) -> Response:
        try:
            request = httpx.Request(
                method,
                url,
                headers={"accept-encoding": "gzip, deflate", **headers},
                content=body,
                extensions={"timeout": _TIMEOUTS},
            )
            response = await self._transport.handle_async_request(request)
            try:
                content = await read_bounded(response.aiter_bytes(), url, most_bytes)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except Failure:
            raise
        except _NEVER_SENT as error:
            raise not_connected(url, error) from None
        except Exception as error:  # A transport may raise anything: an ASGI one relays its app's errors.
            raise broke_off(url, error) from None
        return Response(response.status_code, response.headers, content)

    async def warm_up(self, url: str) -> None:
        """The transport is its owner's to prepare."""

    async def aclose(self) -> None:
        """The transport stays open, for its owner to close."""
