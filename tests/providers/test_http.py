import asyncio
import gzip
import socket
import ssl
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from ipaddress import ip_address

import httpx
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from prober import Audit, Prober
from prober_providers.backend import Failure, Remedy
from prober_providers.http import Http, proxy_for
from tests.kit import own_threads


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    async def serve(handler, tls=None):
        runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener, ssl_context=tls, backlog=512).start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"

    return serve


@pytest.fixture
def direct(stack):
    def direct(**environ):
        http = Http(None, environ)
        stack.push_async_callback(http.aclose)
        return http

    return direct


@pytest.fixture(params=["direct", "borrowed"])
async def http(request, stack, direct):
    if request.param == "direct":
        return direct()
    return Http(await stack.enter_async_context(httpx.AsyncHTTPTransport()), {})


@pytest.fixture
def dead_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def certificate(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    path = tmp_path / "localhost.pem"
    path.write_bytes(
        signed.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return path, context


async def echo(request):
    headers = {"Content-Encoding": "gzip", "X-Target": request.raw_path}
    return web.Response(body=gzip.compress(await request.read()), headers=headers)


async def failure_of(http, url):
    with pytest.raises(Failure) as caught:
        await http.send("POST", url, {}, b"hello")
    return caught.value


async def test_a_compressed_reply_is_decoded_and_header_names_are_in_lower_case(http, serve):
    response = await http.send("POST", await serve(echo) + "/a", {}, b"hello")
    assert (response.status, response.body, response.headers["x-target"]) == (200, b"hello", "/a")


async def test_redirects_and_cookies_are_not_followed(http, serve):
    cookies = []

    async def redirect(request):
        cookies.append(request.headers.get("cookie"))
        return web.Response(status=307, headers={"location": "/b", "set-cookie": "a=b"})

    url = await serve(redirect)
    assert [(await http.send("POST", url, {}, b"")).status for _ in range(2)] == [307, 307]
    assert cookies == [None, None]


async def test_a_refused_connection_is_free_and_names_the_url_without_credentials(http, dead_port):
    failure = await failure_of(http, f"http://me:hunter2@127.0.0.1:{dead_port}/v1?key=hunter2")
    assert (failure.remedy, failure.maybe_billed) == (Remedy.RETRY, False)
    assert f"http://127.0.0.1:{dead_port}/v1 " in str(failure)
    assert "hunter2" not in str(failure)


async def test_a_post_dropped_on_a_reused_connection_may_be_billed_and_is_not_sent_again(http, serve):
    seen = []

    async def drop_second(request):
        seen.append(await request.read())
        if len(seen) == 2:
            request.transport.abort()
        return web.Response()

    url = await serve(drop_second)
    await http.send("POST", url, {}, b"first")
    failure = await failure_of(http, url)
    assert (failure.remedy, failure.maybe_billed, seen) == (Remedy.RETRY, True, [b"first", b"hello"])


async def test_the_size_bound_counts_decoded_bytes(http, serve):
    with pytest.raises(Failure, match="larger than") as caught:
        await http.send("POST", await serve(echo), {}, bytes(5000), most_bytes=1000)
    assert caught.value.maybe_billed


async def test_an_untrusted_certificate_stops_the_model_with_the_fix(http, serve, certificate):
    failure = await failure_of(http, await serve(echo, certificate[1]))
    assert (failure.remedy, failure.maybe_billed) == (Remedy.STOP_MODEL, False)
    assert "SSL_CERT_FILE" in str(failure)


async def test_ssl_cert_file_is_trusted(direct, serve, certificate):
    path, context = certificate
    url = await serve(echo, context)
    assert (await direct(SSL_CERT_FILE=str(path)).send("POST", url, {}, b"hello")).body == b"hello"
    assert (await failure_of(direct(SSL_CERT_FILE=f"{path}.gone"), url)).remedy is Remedy.STOP_MODEL


async def test_a_proxy_is_used_unless_the_host_is_exempt(direct, serve, dead_port):
    proxy, url = await serve(echo), f"http://127.0.0.1:{dead_port}/v1"
    assert (await direct(HTTP_PROXY=proxy).send("POST", url, {}, b"hello")).body == b"hello"
    assert "Could not connect" in str(await failure_of(direct(HTTP_PROXY=proxy, NO_PROXY="127.0.0.1"), url))
    assert "ALL_PROXY" in str(await failure_of(direct(ALL_PROXY=f"socks5://127.0.0.1:{dead_port}"), url))


@pytest.mark.parametrize(
    ("host", "no_proxy", "exempt"),
    [
        ("api.a.test", "b.test, .a.test", True),
        ("api.a.test", "a.test:443", True),
        ("api.a.test", "a.test:80", False),
        ("data.test", "a.test", False),
        ("a.test", "*", True),
        ("127.0.0.9", "127.0.0.0/8", True),
        ("[::1]", "::1", True),
    ],
)
def test_no_proxy_forms(host, no_proxy, exempt):
    proxy = proxy_for(f"https://{host}/v1", {"all_proxy": "proxy.test:3128", "no_proxy": no_proxy})
    assert proxy == (None if exempt else "http://proxy.test:3128")


async def test_connections_are_unlimited_and_closing_leaves_no_socket_or_thread(direct, serve):
    everyone, connections = asyncio.Barrier(150), []

    async def wait_for_all(request):
        connections.append(request.task)
        await everyone.wait()
        return web.Response()

    http, url, threads = direct(), await serve(wait_for_all), own_threads()
    url = url.replace("127.0.0.1", "localhost")  # Looking a name up takes a thread.
    await asyncio.gather(*(http.send("POST", url, {}, b"") for _ in range(150)))
    await http.aclose()
    _, still_open = await asyncio.wait(connections, timeout=3)
    assert not still_open
    assert own_threads() <= threads


async def test_cancelling_a_dripping_reply_leaves_the_client_usable(http, serve):
    started = asyncio.Event()

    async def drip(request):
        if request.path != "/drip":
            return await echo(request)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"{")
        started.set()
        await asyncio.Event().wait()
        return response

    url = await serve(drip)
    sending = asyncio.create_task(http.send("POST", url + "/drip", {}, b""))
    await started.wait()
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert (await http.send("POST", url, {}, b"hello")).body == b"hello"


async def test_an_asgi_apps_error_is_a_failure_and_the_users_transport_stays_open():
    class Transport(httpx.ASGITransport):
        async def aclose(self):
            pytest.fail("The user's transport was closed.")

    async def app(scope, receive, send):
        raise RuntimeError

    http = Http(Transport(app), {})
    assert (await failure_of(http, "http://localhost")).maybe_billed
    await http.aclose()


ANSWER = {"choices": [{"message": {"content": "1,2.50,red"}}], "usage": {"prompt_tokens": 9, "completion_tokens": 9}}


def audit_at(url, table, **settings):
    defaults = {"models": "compatible/m", "probes": "row-completion", "queries": 100, "examples": 0}
    return Audit(tables=table, base_url=url, **defaults | settings)


async def test_a_server_that_drops_each_reused_connection_costs_only_a_few_attempts(serve, table):
    used = set()

    async def once(request):
        await request.read()
        if request.transport in used:
            request.transport.abort()
        used.add(request.transport)
        return web.json_response(ANSWER)

    result = await Prober().run(audit_at(await serve(once), table, price=(1, 1), budget=0.05))
    assert result.status == "complete"
    assert 0 < result.spend.unconfirmed_usd < 0.03 * 0.05


async def test_a_gateway_that_wants_a_client_certificate_gets_it(serve, table, certificate):
    path, context = certificate
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(path)
    seen = []

    async def answer(request):
        seen.append(request.transport.get_extra_info("peercert")["subject"])
        return web.json_response(ANSWER)

    audit = audit_at(await serve(answer, context), table, model_settings={"compatible/m": {"client_cert": path}})
    assert (await Prober(environ={"SSL_CERT_FILE": str(path)}).run(audit)).status == "complete"
    assert set(seen) == {((("commonName", "localhost"),),)}


async def test_a_refused_client_certificate_stops_the_model_and_costs_nothing(direct, certificate):
    path, context = certificate
    context.verify_mode = ssl.CERT_REQUIRED

    def refuse(listener):
        with listener.accept()[0] as plain, context.wrap_socket(plain.dup(), True, False) as secure:
            with suppress(ssl.SSLError):
                secure.do_handshake()
            while plain.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = asyncio.create_task(asyncio.to_thread(refuse, listener))
        failure = await failure_of(direct(SSL_CERT_FILE=str(path)), f"https://127.0.0.1:{listener.getsockname()[1]}")
        await server
    assert (failure.remedy, failure.maybe_billed, "client_cert" in str(failure)) == (Remedy.STOP_MODEL, False, True)


async def test_an_endless_reply_is_dropped_long_before_it_fills_the_memory(serve, table):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(bytes(2**16))
        return response

    result = await Prober().run(audit_at(await serve(endless), table, queries=8))
    assert "larger than 1 MB" in result.notices[0].message
