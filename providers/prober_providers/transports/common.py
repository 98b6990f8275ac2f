"""What both transports return and raise."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from prober_providers.backend import Failure, Remedy
from prober_providers.text import public_url

T = TypeVar("T")

# Many servers drop an idle connection after 5 s, and a request that races the drop counts as billed.
KEEP_ALIVE_SECONDS = 4.0
CONNECT_SECONDS = 10.0
MAX_REPLY_BYTES = 32 * 2**20


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Looked up without regard to case."""
    body: bytes


async def read_bounded(chunks: AsyncIterable[bytes], url: str, most_bytes: int) -> bytes:
    """Join the decoded chunks of a reply, giving up on one that would fill the memory."""
    parts, size = [], 0
    async for chunk in chunks:
        size += len(chunk)
        if size > most_bytes:
            raise too_large(url, most_bytes)
        parts.append(chunk)
    return b"".join(parts)


def too_large(url: str, most_bytes: int) -> Failure:
    return Failure(
        Remedy.FAIL_QUERY,
        f"The reply from {public_url(url)} is larger than {most_bytes // 2**20} MB. "
        "Check that the URL is a model's API.",
        maybe_billed=True,
    )


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread that ends with it."""
    executor = ThreadPoolExecutor(1, thread_name_prefix="prober-http")
    future = executor.submit(work)
    try:
        return await asyncio.wrap_future(future)
    finally:
        executor.shutdown(wait=future.done())


def not_connected(url: str, error: BaseException, proxy: str | None = None) -> Failure:
    """The failure for a request that never left."""
    where = public_url(url) + (f" through the proxy {public_url(proxy)}" if proxy else "")
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError) and hasattr(cause, "verify_message"):
            return Failure(
                Remedy.STOP_MODEL,
                f"The certificate of {where} is not trusted ({cause.verify_message}). "
                "Check the URL, or set SSL_CERT_FILE to the certificate of the authority that signed it.",
            )
    fix = "Check the proxy, or add the host to NO_PROXY." if proxy else "Check the URL and the server."
    return Failure(Remedy.RETRY, f"Could not connect to {where} ({_reason(error)}). {fix}")


def broke_off(url: str, error: BaseException) -> Failure:
    """The failure for a request that may have arrived."""
    message = f"The exchange with {public_url(url)} broke off ({_reason(error)})."
    return Failure(Remedy.RETRY, message, maybe_billed=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _reason(error: BaseException) -> str:
    # A library's own message can quote the URL or the headers, and so the key.
    for cause in reversed(list(_causes(error))):
        if isinstance(cause, ssl.SSLError):
            return "TLS failed"
        if isinstance(cause, socket.gaierror):
            return "the host name was not found"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno)
    return type(error).__name__
