import asyncio
import json
from decimal import Decimal

import aiohttp
import pytest

from prober.errors import UsageError
from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from prober_providers.exchange import Message, Reply, Request

BODY = {"model": "m", "messages": [{"role": "user", "content": "x" * 30}], "max_tokens": 50}
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def four_tokens(request):
    return Reply(text="y" * 12)


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(headers={"anthropic-version": "2023-06-01"}) as session:
        yield session


async def post(http, sandbox, path=CHAT, body=BODY):
    response = await http.post(sandbox.url + path, json=body)
    await response.read()
    return response


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def test_the_bill_is_exact(http):
    seen = []
    settings = SandboxSettings(price_in=0.1, price_out=0.7)
    async with Sandbox(four_tokens, settings, on_request=seen.append) as sandbox:
        for path in (CHAT, "/chat/completions", MESSAGES):
            await post(http, sandbox, path)
        stats = json.loads(await (await http.get(f"{sandbox.url}/stats")).read(), parse_float=Decimal)
    assert stats["usd"] == sandbox.stats.usd == Decimal("0.0000114")
    assert (stats["answered"], stats["input_tokens"], stats["output_tokens"]) == (3, 30, 12)
    assert seen == [Request(messages=(Message(role="user", content="x" * 30),), max_tokens=50, temperature=1)] * 3


async def test_a_client_that_leaves_at_once_is_still_billed():
    body = json.dumps(BODY)
    async with Sandbox(four_tokens, SandboxSettings(latency=600)) as sandbox:
        _, writer = await asyncio.open_connection("127.0.0.1", int(sandbox.url.rpartition(":")[2]))
        writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        writer.close()
        await asyncio.wait_for(until(lambda: sandbox.stats.requests), 10)
    assert sandbox.stats.output_tokens == 4


async def test_the_request_limit_slides(http):
    now = 0
    settings = SandboxSettings(requests_per_minute=12, window=10)
    async with Sandbox(four_tokens, settings, clock=lambda: now) as sandbox:
        responses = []
        for now in (0, 6, 7.5, 10, 11, 16):  # noqa: B007
            responses.append(await post(http, sandbox))
    assert [response.status for response in responses] == [200, 200, 429, 200, 429, 200]
    assert (responses[2].headers["Retry-After"], responses[2].headers["retry-after-ms"]) == ("3", "2500")
    stated = [responses[0].headers[f"x-ratelimit-{name}-requests"] for name in ("limit", "remaining", "reset")]
    assert stated == ["12", "1", "10s"]
    assert (sandbox.stats.throttled, sandbox.stats.output_tokens) == (2, 16)


@pytest.mark.parametrize(
    ("path", "admitted", "header"),
    [(CHAT, 2, "x-ratelimit-limit-tokens"), (MESSAGES, 7, "anthropic-ratelimit-tokens-limit")],
)
async def test_tokens_are_limited_as_each_vendor_counts_them(http, path, admitted, header):
    async with Sandbox(four_tokens, SandboxSettings(tokens_per_minute=100), clock=lambda: 0) as sandbox:
        responses = [await post(http, sandbox, path) for _ in range(10)]
        sandbox.settings = SandboxSettings(tokens_per_minute=5, rate_headers=False)
        too_large = await post(http, sandbox, path)
    assert [response.status for response in responses] == [200] * admitted + [429] * (10 - admitted)
    assert responses[0].headers[header] == "100"
    assert header not in too_large.headers
    assert "Request too large" in await too_large.text()


@pytest.mark.parametrize(
    ("fault", "status", "sign"),
    [
        *((code, code, '"error"') for code in (500, 503, 408, 429)),
        ("html", 200, "<h1>"),
        ("empty-choices", 200, '"choices":[]'),
        ("error-in-200", 200, '"error"'),
    ],
)
async def test_an_outage_is_free_and_can_be_ended(http, fault, status, sign):
    async with Sandbox(four_tokens, SandboxSettings(fault_rate=1, faults=[fault])) as sandbox:
        response = await post(http, sandbox)
        assert (response.status, sandbox.stats.faults, sandbox.stats.input_tokens) == (status, 1, 0)
        assert sign in await response.text()
        sandbox.settings = SandboxSettings()
        assert "yyy" in await (await post(http, sandbox)).text()


@pytest.mark.parametrize("fault", ["disconnect", "hang", "drip"])
async def test_lost_replies_are_billed_and_do_not_hold_up_closing(http, fault, caplog):
    async with Sandbox(four_tokens, SandboxSettings(fault_rate=1, faults=[fault])) as sandbox:
        waiting = asyncio.gather(*(post(http, sandbox) for _ in range(20)), return_exceptions=True)
        await until(lambda: sandbox.stats.requests == 20)
    assert all(isinstance(outcome, aiohttp.ClientError) for outcome in await waiting)
    assert (sandbox.stats.answered, sandbox.stats.output_tokens) == (0, 80)
    assert sandbox.stats.peak_in_flight == (1 if fault == "disconnect" else 20)
    assert not caplog.records


async def test_a_seed_fixes_the_faults(http):
    async def statuses(seed):
        async with Sandbox(four_tokens, SandboxSettings(fault_rate=0.5, faults=[500, 503], seed=seed)) as sandbox:
            return [(await post(http, sandbox)).status for _ in range(20)]

    assert await statuses(1) == await statuses(1) != await statuses(2)


@pytest.mark.parametrize("path", [CHAT, MESSAGES, "/v1/completions"])
@pytest.mark.parametrize("body", [None, [], {}, BODY | {"max_tokens": "9"}, BODY | {"stream": True}])
async def test_a_malformed_request_gets_a_400(http, path, body):
    async with Sandbox(four_tokens) as sandbox:
        response = await post(http, sandbox, path, body)
    assert (response.status, (await response.json())["error"]["type"]) == (400, "invalid_request_error")


def test_a_busy_port_is_a_usage_error():
    with running_in_thread(Sandbox(four_tokens)) as first:
        second = Sandbox(four_tokens, port=int(first.url.rpartition(":")[2]))
        with pytest.raises(UsageError, match="busy"), running_in_thread(second):
            pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"latency": -1}, "0 or more"),
        ({"price_in": float("nan")}, "0 or more"),
        ({"window": 0}, "above 0"),
        ({"requests_per_minute": 30, "window": 1}, "admits nothing"),
        ({"fault_rate": 10}, "from 0 to 1"),
        ({"faults": ["hnag"]}, "Did you mean 'hang'"),
    ],
)
def test_bad_settings_name_their_fix(settings, message):
    with pytest.raises(UsageError, match=message):
        SandboxSettings(**settings)
