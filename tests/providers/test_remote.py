import asyncio
import json

import httpx
import pytest

from prober_providers.backend import Failure, ModelSpec, Remedy, StatedLimits
from prober_providers.exchange import Message, Reply, Request, Usage
from prober_providers.http import Http
from prober_providers.registry import open_model

KEY = "sk-test-0123456789"
TURNS = (Message(role="system", content="Go on."), Message(role="user", content="1,2"))
CHAT = Request(messages=TURNS, max_tokens=20, seed=7)


def backend(handler, name="openai/m", **settings):
    return open_model(
        ModelSpec(name=name, base_url="http://localhost", **settings),
        http=Http(httpx.MockTransport(handler), {}),
        environ={"OPENAI_API_KEY": f" {KEY}\n", "ANTHROPIC_API_KEY": KEY},
    )


def chat(content="3", finish="stop", **fields):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish}], **fields}


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


async def ask(body, status=200, headers=None, name="openai/m"):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    model = backend(lambda _: httpx.Response(status, content=content, headers=headers), name)
    try:
        return await model.attempt(CHAT)
    except Failure as failure:
        return failure


async def sent(name, request=CHAT, **settings):
    seen = []

    def handler(request):
        seen.append(request)
        return httpx.Response(200, json={"choices": [{"text": "", "message": {"content": ""}}], "content": []})

    receipt = await backend(handler, name, **settings).attempt(request)
    return seen[0], json.loads(seen[0].content), receipt


async def test_openai_chat_request():
    request, body, receipt = await sent("openai/m", extra_body={"top_k": 1})
    assert (request.url.path, request.headers["authorization"]) == ("/chat/completions", f"Bearer {KEY}")
    assert body == {
        "model": "m",
        "messages": [*TURNS],
        "max_completion_tokens": 20,
        "temperature": 0,
        "store": False,
        "top_k": 1,
    }
    assert not receipt.temperature_ignored


@pytest.mark.parametrize("provider", ["openai", "compatible"])
async def test_completions_request(provider):
    request, body, _ = await sent(f"{provider}/org/m", Request(prompt="1,", max_tokens=5), mode="base")
    assert request.url.path == "/completions"
    assert ("authorization" in request.headers) == (provider == "openai")
    assert body == {"model": "org/m", "prompt": "1,", "max_tokens": 5, "temperature": 0}


async def test_anthropic_is_asked_in_the_version_that_allows_greedy_decoding_where_the_model_does():
    request, body, _ = await sent("anthropic/claude-haiku-4-5")
    assert (request.headers["anthropic-version"], request.headers["x-api-key"]) == ("2023-06-01", KEY)
    assert (body["system"], body["messages"], body["temperature"]) == ("Go on.", [TURNS[1]], 0)
    request, body, receipt = await sent("anthropic/claude-sonnet-5")
    assert (request.headers["anthropic-version"], body["thinking"]) == ("2026-10-21", {"type": "disabled"})
    assert "temperature" not in body
    assert receipt.temperature_ignored


PROTECTED = {"protected_material_text": {"filtered": True}}


@pytest.mark.parametrize(
    ("status", "body", "text", "finish"),
    [
        (200, chat(" 3\n", "eos"), " 3\n", "stop"),
        (200, chat(None, "length"), "", "length"),
        (200, chat([{"type": "thinking"}, {"type": "text", "text": "3"}]), "3", "stop"),
        (200, chat("a\ud83d"), "a\ufffd", "stop"),
        (200, b'{"choices": [{"message": {"content": "a\xc3"}}]}', "a\ufffd", "stop"),
        (200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}, "No.", "refusal"),
        (200, {"choices": [{"finish_reason": "content_filter"}]}, "", "filter"),
        (
            200,
            {"choices": [{"finish_reason": "content_filter", "content_filter_results": PROTECTED}]},
            "",
            "recitation",
        ),
        (400, error(code="content_filter"), "", "filter"),
        (400, error("Output blocked by content filtering policy"), "", "recitation"),
        (400, error("max_tokens or model output limit was reached"), "", "length"),
    ],
)
async def test_replies(status, body, text, finish):
    assert (await ask(body, status)).reply == Reply(text=text, finish=finish)


@pytest.mark.parametrize("counts", [(910, 1010), (910, None), (10, 1010), (10, 110), (10, None)])
async def test_reasoning_is_billed_once_whether_reported_together_or_apart(counts):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": counts[0],
        "total_tokens": counts[1],
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 900},
    }
    receipt = await ask(chat(usage=usage, model="m-1", service_tier="flex"))
    billed = Usage(input_tokens=100, output_tokens=910, cache_read_tokens=60, reasoning_tokens=900)
    assert (receipt.reply.usage, receipt.reply.model, receipt.tier) == (billed, "m-1", "flex")


@pytest.mark.parametrize("counts", [(0, 0), (5, 0), (-1, 1), ("5", 1), (5, None), (True, 1), (10**30, 1)])
async def test_nonsensical_usage_is_unknown(counts):
    receipt = await ask(chat(usage={"prompt_tokens": counts[0], "completion_tokens": counts[1]}))
    assert receipt.reply == Reply(text="3")


@pytest.mark.parametrize(
    ("reason", "text", "finish"),
    [("end_turn", "3", "stop"), ("max_tokens", "3", "length"), ("refusal", "", "refusal")],
)
async def test_anthropic_replies_add_cache_traffic_to_the_input(reason, text, finish):
    body = {
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "3"}],
        "stop_reason": reason,
        "usage": {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 10},
    }
    usage = Usage(input_tokens=15, output_tokens=2, cache_read_tokens=10)
    expected = Reply(text=text, finish=finish, usage=usage, reasoning="Hm." if text else "Hm.\n3")
    assert (await ask(body, name="anthropic/m")).reply == expected


@pytest.mark.parametrize("name", ["openai/m", "anthropic/m"])
@pytest.mark.parametrize(
    "body",
    [error("Busy"), {"choices": []}, {"choices": [{}]}, chat("3", "error"), chat(3), b"<html>", b"", []],
)
async def test_a_200_without_a_reply_is_retried_and_may_be_billed(name, body):
    failure = await ask(body, name=name)
    assert (failure.remedy, failure.maybe_billed) == (Remedy.RETRY, True)


@pytest.mark.parametrize("status", [408, 409, 500, 502, 503, 504, 520, 524, 529])
async def test_only_gateway_failures_may_be_billed(status):
    failure = await ask(b"<html>", status)
    assert (failure.remedy, failure.maybe_billed) == (Remedy.RETRY, status in (408, 502, 504, 520, 524))


@pytest.mark.parametrize(
    ("status", "body", "remedy", "fragment"),
    [
        (429, error("You exceeded your current quota, check billing"), Remedy.SLOW_DOWN, "throttling"),
        (429, error(type="insufficient_quota"), Remedy.STOP_MODEL, "Add credit"),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), Remedy.STOP_MODEL, "Add credit"),
        (400, error("Your credit balance is too low"), Remedy.STOP_MODEL, "Add credit"),
        (429, error("Request too large for m"), Remedy.FAIL_QUERY, "higher limit"),
        (401, error(), Remedy.STOP_MODEL, "OPENAI_API_KEY"),
        (404, error(), Remedy.STOP_MODEL, "model's name"),
        (308, b"", Remedy.STOP_MODEL, "base URL"),
        (400, error(code="context_length_exceeded"), Remedy.FAIL_QUERY, "context_tokens"),
        (403, error("This model's maximum context length is 8"), Remedy.FAIL_QUERY, "context_tokens"),
        (400, error("It is too large", param="max_completion_tokens"), Remedy.FAIL_QUERY, "too large"),
        (422, {"detail": [{"msg": "Unknown role", "input": "temperature"}]}, Remedy.FAIL_QUERY, "role"),
    ],
)
async def test_errors_are_classified_with_the_fix(status, body, remedy, fragment):
    failure = await ask(body, status)
    assert (failure.remedy, failure.maybe_billed) == (remedy, False)
    assert fragment in str(failure)


async def test_x_should_retry_is_obeyed():
    assert (await ask(b"", 500, {"x-should-retry": "false"})).remedy is Remedy.FAIL_QUERY
    assert (await ask(b"", 400, {"x-should-retry": "true"})).remedy is Remedy.RETRY


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Mon, 01 Jan 2024 00:00:30 GMT", "date": "Mon, 01 Jan 2024 00:00:00 GMT"}, 30),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        *[({"retry-after": junk}, None) for junk in ("soon", "nan", "inf", "-1")],
    ],
)
async def test_retry_after(headers, seconds):
    assert (await ask(b"", 429, headers)).retry_after == seconds


@pytest.mark.parametrize("status", [200, 429])
async def test_stated_limits_are_read_on_replies_and_failures(status):
    openai = {"X-RateLimit-Limit-Requests": "60", "x-ratelimit-limit-tokens": "-1"}
    assert (await ask(chat(), status, openai)).limits == StatedLimits(requests=60)
    counts = {"tokens": "8", "input-tokens": "40", "output-tokens": "8"}
    anthropic = {f"anthropic-ratelimit-{kind}-limit": count for kind, count in counts.items()}
    assert (await ask(chat(), status, anthropic)).limits == StatedLimits(input_tokens=40, output_tokens=8)


async def test_server_text_is_one_short_line_without_the_key():
    message = str(await ask(error(f"Bad\n\x1b[2J\ud83d key {KEY} " * 100), 401))
    assert message.isprintable()
    assert len(message) < 400
    assert KEY[:5] not in message


def picky(*rejected):
    async def handler(request):
        await asyncio.sleep(0)
        body = json.loads(request.content)
        assert body.get("max_tokens", body.get("max_completion_tokens")) == 20
        for name in rejected:
            if name in body or name in request.headers.values():
                label = name if name in body else "anthropic-version"
                return httpx.Response(400, json=error(f"Unsupported parameter: '{label}'."))
        return httpx.Response(200, json=chat(content="3") | {"content": []})

    return handler


async def remedies(model, in_flight=20):
    results = await asyncio.gather(*(model.attempt(CHAT) for _ in range(in_flight)), return_exceptions=True)
    return {result.remedy for result in results}


@pytest.mark.parametrize(
    ("name", "rejected", "ignored"),
    [
        ("compatible/m", ["max_tokens"], False),
        ("openai/m", ["max_completion_tokens", "temperature"], True),
        ("openai/gpt-6-luna", ["reasoning_effort"], False),
        ("anthropic/m", ["2023-06-01"], True),
    ],
)
async def test_every_attempt_in_flight_shares_one_adaptation(name, rejected, ignored):
    model = backend(picky(*rejected), name)
    for _ in rejected:
        assert await remedies(model) == {Remedy.ADAPTED}
    assert (await model.attempt(CHAT)).temperature_ignored == ignored


async def test_adaptation_ends_and_never_drops_the_cap():
    model = backend(picky("max_tokens", "max_completion_tokens"))
    assert await remedies(model) == {Remedy.ADAPTED}
    assert await remedies(model) == {Remedy.STOP_MODEL}
    assert await remedies(backend(picky("max_tokens"), "anthropic/m")) == {Remedy.STOP_MODEL}


@pytest.mark.parametrize("field", ["temperature", "top_k"])
async def test_a_rejected_field_of_the_users_own_stops_the_model(field):
    assert await remedies(backend(picky(field), extra_body={field: 1})) == {Remedy.STOP_MODEL}
