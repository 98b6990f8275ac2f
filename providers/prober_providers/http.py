"""All HTTP: httpx, over aiohttp's connections or the user's own transport. Its errors become `Failure` here."""

import os
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import aclosing, suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import aiohttp
import anyio
import certifi
import httpx
from httpx_aiohttp import AiohttpTransport

from prober_providers.backend import Failure, Remedy
from prober_providers.text import is_http_url, public_url

MAX_REPLY_BYTES = 32 * 2**20
# Many servers drop an idle connection after 5 s, and a request that races the drop counts as billed.
_KEEP_ALIVE_SECONDS = 4.0
_SECONDS_WITHOUT_REUSE = 600.0
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_CERTIFICATE_ALERT = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")
_TIMEOUTS = httpx.Timeout(None, connect=10.0).as_dict()
_NEVER_SENT = (
    *(httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError),
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes
    secrets: tuple[str, ...] = ()
    """The tokens that an `httpx.Auth` sent, which the body may echo."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


class Credentials(NamedTuple):
    """What a gateway may want besides headers."""

    certificate: tuple[Path, Path | None] | None = None
    """The client's, and its key if that is in another file."""
    auth: httpx.Auth | None = None


class _Way(NamedTuple):
    """All that sets one pool of connections apart from another."""

    proxy: str | None
    secure: bool
    certificate: tuple[Path, Path | None] | None
    keep_alive: bool


_NO_CREDENTIALS = Credentials()


class Http:
    """Sends over `transport`, which stays its owner's to close, or else over connections of its own.

    It calls the transport itself: httpx's client would add cookies and redirects, and log each URL with its key.
    """

    def __init__(self, transport: httpx.AsyncBaseTransport | None, environ: Mapping[str, str]) -> None:
        self._borrowed = transport
        self._environ = environ
        self._urls: dict[str, tuple[httpx.URL, str | None]] = {}
        self._transports: dict[_Way, AiohttpTransport] = {}
        self._opening = anyio.Lock()
        self._no_reuse_until: dict[str, float] = {}

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        most_bytes: int = MAX_REPLY_BYTES,
        credentials: Credentials = _NO_CREDENTIALS,
    ) -> Response:
        """Send once and read the whole reply, or raise `Failure`. The caller holds the deadline."""
        request = httpx.Request(method, self._parsed(url)[0], headers=headers, content=body)
        request.headers.encoding = "utf-8"  # Or httpx tries each header to find out.
        if credentials.auth is None:
            return await self._exchange(request, url, most_bytes, credentials)
        return await self._authenticated(request, credentials.auth, most_bytes, credentials)

    async def warm_up(self, url: str, credentials: Credentials = _NO_CREDENTIALS) -> None:
        """Do the slow set-up for `url` now, or it would hold back paced requests and then let them go at once."""
        with suppress(Failure):  # The first send will meet it again, and report it.
            await self._transport(url, credentials)

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _exchange(self, request: httpx.Request, url: str, most_bytes: int, credentials: Credentials) -> Response:
        transport = await self._transport(url, credentials)
        request.extensions["timeout"] = _TIMEOUTS
        try:
            return await _read(await transport.handle_async_request(request), url, most_bytes)
        except Failure:
            raise
        except Exception as error:  # A transport may raise anything: an ASGI one relays its app's errors.
            if isinstance(error.__cause__, _DROPPED) and not isinstance(error.__cause__, _NEVER_SENT):
                # The server may drop kept-alive connections, and each request lost that way may have been billed.
                self._no_reuse_until[url] = anyio.current_time() + _SECONDS_WITHOUT_REUSE
            raise _translated(error, url, self._parsed(url)[1]) from None

    async def _authenticated(
        self, request: httpx.Request, auth: httpx.Auth, most_bytes: int, credentials: Credentials
    ) -> Response:
        """Follow the user's flow, which may fetch a token and send the request again."""
        plain, tokens, response = set(request.headers.values()), set[str](), None
        try:
            async with aclosing(auth.async_auth_flow(request)) as flow:
                with suppress(StopAsyncIteration):
                    sent = await anext(flow)
                    while True:
                        await sent.aread()
                        if sent.content == request.content:
                            tokens.update(value.rpartition(" ")[2] for value in set(sent.headers.values()) - plain)
                        response = await self._exchange(sent, str(sent.url), most_bytes, credentials)
                        sent = await flow.asend(_for_auth(response, sent))
        except Failure:
            raise
        except Exception as error:
            # A reply that has come is paid for, whatever the flow does afterwards.
            if response is None or response.status >= 300 or sent.content != request.content:
                raise Failure(Remedy.RETRY, f"The model's auth raised {type(error).__name__}.") from error
        if response is None:
            raise Failure(Remedy.STOP_MODEL, "The model's auth sent no request. Have its flow yield the request.")
        return response._replace(secrets=tuple(filter(None, tokens)))

    def _parsed(self, url: str) -> tuple[httpx.URL, str | None]:
        """The URL, and its proxy."""
        if url not in self._urls:
            self._urls[url] = httpx.URL(url), None if self._borrowed else proxy_for(url, self._environ)
        return self._urls[url]

    async def _transport(self, url: str, credentials: Credentials) -> httpx.AsyncBaseTransport:
        if self._borrowed:
            return self._borrowed
        address, proxy = self._parsed(url)
        secure = address.scheme == "https" or (proxy or "").startswith("https")
        keep_alive = url not in self._no_reuse_until or self._no_reuse_until[url] < anyio.current_time()
        if (way := _Way(proxy, secure, credentials.certificate, keep_alive)) not in self._transports:
            async with self._opening:
                if way not in self._transports:
                    self._transports[way] = await anyio.to_thread.run_sync(self._new_transport, way)
        return self._transports[way]

    def _new_transport(self, way: _Way) -> AiohttpTransport:
        # Reading the certificates is slow, so plain HTTP gets a context that trusts none.
        context = _trusted_certificates(self._environ) if way.secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if way.certificate:
            load_certificate(context, *way.certificate)
        return AiohttpTransport(
            verify=context,
            proxy=httpx.Proxy(way.proxy) if way.proxy else None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS if way.keep_alive else 0),
        )


def load_certificate(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    try:
        context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would ask for one at the terminal.
    except OSError:
        problem = f"No client certificate with its key could be read from {certificate}{f' and {key}' if key else ''}."
        fix = "Give client_cert and client_key as PEM files without a password."
        raise Failure(Remedy.STOP_MODEL, f"{problem} {fix}") from None


def _for_auth(response: Response, request: httpx.Request) -> httpx.Response:
    kept = [(name.encode(), value.encode()) for name, value in response.headers.items() if name != "content-encoding"]
    return httpx.Response(response.status, headers=kept, content=response.body, request=request)


async def _read(response: httpx.Response, url: str, most_bytes: int) -> Response:
    parts, size = [], 0
    headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw}
    # httpx's decoding layers cost a twentieth of a whole query, so a plain body is read without them.
    plain = "content-encoding" not in headers and not response.is_closed
    try:
        async for part in cast(httpx.AsyncByteStream, response.stream) if plain else response.aiter_bytes():
            parts.append(part)
            if (size := size + len(part)) > most_bytes:
                problem = f"The reply from {public_url(url)} is larger than {most_bytes / 2**20:.0f} MB."
                raise Failure(Remedy.FAIL_QUERY, f"{problem} Check that the URL is a model's API.", maybe_billed=True)
    except BaseException:
        with anyio.CancelScope(shield=True):
            await response.aclose()
        raise
    await response.aclose()
    return Response(response.status_code, headers, b"".join(parts))


def _translated(error: Exception, url: str, proxy: str | None) -> Failure:
    # httpx-aiohttp reports a connection that was lost after sending as a ConnectError too, so its cause decides.
    cause = error.__cause__ if isinstance(error.__cause__, aiohttp.ClientError) else error
    # In TLS 1.3 the server's objection comes after the request has left, though it read none of that.
    if any(isinstance(each, ssl.SSLError) and _CERTIFICATE_ALERT.search(str(each)) for each in _causes(error)):
        fix = "Check client_cert and client_key in the model's settings."
        return Failure(Remedy.STOP_MODEL, f"{public_url(url)} wants a client certificate that it trusts. {fix}")
    if not isinstance(cause, _NEVER_SENT):
        message = f"The exchange with {public_url(url)} broke off ({_reason(error)})."
        return Failure(Remedy.RETRY, message, maybe_billed=True)
    if isinstance(cause, aiohttp.ClientHttpProxyError) and cause.status == 407:
        return Failure(Remedy.STOP_MODEL, "The proxy wants a login. Put user:password@ in HTTPS_PROXY.")
    where = public_url(url) + (f" through the proxy {public_url(proxy)}" if proxy else "")
    for each in _causes(error):
        if isinstance(each, ssl.SSLCertVerificationError) and hasattr(each, "verify_message"):
            return Failure(
                Remedy.STOP_MODEL,
                f"The certificate of {where} is not trusted ({each.verify_message}). "
                "Check the URL, or set SSL_CERT_FILE to the certificate of the authority that signed it.",
            )
    fix = "Check the proxy, or add the host to NO_PROXY." if proxy else "Check the URL and the server."
    # Silence, or a proxy's own error, may come from a server that is still starting.
    waits = isinstance(error, httpx.TimeoutException) or getattr(cause, "status", 0) >= 500
    message = f"Could not connect to {where} ({_reason(error)}). {fix}"
    return Failure(Remedy.RETRY, message, symptom="unavailable" if waits else "unreachable")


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
    return type(error.__cause__ if isinstance(error.__cause__, aiohttp.ClientError) else error).__name__


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """The proxy through which `url` is reached, if any. httpx reads only the process's own environment."""

    def setting(name: str) -> str:
        return environ.get(name.lower(), environ.get(name, "")).strip()

    target = urlsplit(url)
    variable = next((name for name in (f"{target.scheme.upper()}_PROXY", "ALL_PROXY") if setting(name)), None)
    port = target.port or (443 if target.scheme == "https" else 80)
    exemptions = setting("NO_PROXY").lower().replace(",", " ").split()
    if variable is None or any(_exempts(entry, target.hostname or "", port) for entry in exemptions):
        return None
    proxy = setting(variable) if "://" in setting(variable) else f"http://{setting(variable)}"
    if not is_http_url(proxy):
        fix = "Change it, or add the host to NO_PROXY."
        raise Failure(Remedy.STOP_MODEL, f"{variable} is not an http:// or https:// proxy. {fix}")
    return proxy


def _exempts(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == domain or host.endswith(f".{domain}")


def _trusted_certificates(environ: Mapping[str, str]) -> ssl.SSLContext:
    file, folder = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError:
        fix = "Point SSL_CERT_FILE at a PEM file, or unset it."
        raise Failure(Remedy.STOP_MODEL, f"No certificates could be read from {file or folder}. {fix}") from None
    if not (file or folder):
        context.load_verify_locations(certifi.where())
    return context
