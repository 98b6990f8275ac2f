import json

import httpx
import pytest

from prober.sandbox import Sandbox
from prober_providers.backend import Failure, ModelSpec, Remedy
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Reply, Request, Usage
from prober_providers.http import Http
from prober_providers.registry import open_model

CHAT = Request(messages=(Message(role="system", content="Go on."), Message(role="user", content="1,2")), max_tokens=20)
BASE = Request(prompt="1,2", max_tokens=20)
RESPONSES = {"protocol": "openai-responses"}
ANSWER = {
    "choices": [{"message": {"content": "3"}}],
    "content": [],
    "output": [{"type": "message"}],
    "candidates": [{"finishReason": "STOP"}],
}


def opened(name, handler=None, environ=None, **settings):
    http = Http(httpx.MockTransport(handler), {})
    return open_model(ModelSpec(name=name, **settings), http=http, environ=environ or {}, need_key=False)


async def ask(name, body, status=200, headers=None, request=CHAT, **settings):
    try:
        return await opened(name, lambda _: httpx.Response(status, json=body, headers=headers), **settings).attempt(
            request
        )
    except Failure as failure:
        return failure


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(name, {}) for name in ("azure", "gemini", "together", "openrouter", "vllm", "llamacpp", "ollama")],
        ("openai", RESPONSES),
        ("azure", RESPONSES),
        ("ollama", {"mode": "base"}),
    ],
)
async def test_a_request_and_its_reply_cross_the_sandbox_unchanged(name, settings):
    request = BASE if "mode" in settings else CHAT
    usage = Usage(input_tokens=100, output_tokens=910, reasoning_tokens=900 if request is CHAT else 0)
    reply, seen, http = Reply(text="3", finish="length", usage=usage, model="m-1"), [], Http(None, {})
    async with Sandbox({"m": lambda _: reply}, on_request=seen.append) as sandbox:
        spec = ModelSpec(name=f"{name}/m", base_url=sandbox.url, **settings)
        receipt = await open_model(spec, http=http, environ={}, need_key=False).attempt(request)
        await http.aclose()
    assert (seen, receipt.reply) == ([request], reply)


@pytest.mark.parametrize(
    ("name", "variable", "given", "url"),
    [
        ("ollama/m", "OLLAMA_HOST", "localhost", "localhost:11434/v1/chat/completions"),
        ("ollama/m", "OLLAMA_HOST", "localhost:9", "localhost:9/v1/chat/completions"),
        ("together/m", "TOGETHER_BASE_URL", "http://localhost", "localhost/v1/chat/completions"),
        (
            "gemini/a-latest",
            "GOOGLE_GEMINI_BASE_URL",
            "http://localhost/v1",
            "localhost/v1beta/models/a-latest:generateContent",
        ),
        (
            "azure/m",
            "AZURE_OPENAI_ENDPOINT",
            "http://localhost/openai/deployments/x/chat/completions?api-version=2024-10-21",
            "localhost/openai/deployments/m/chat/completions?api-version=2024-10-21",
        ),
    ],
)
async def test_addresses_are_taken_as_people_write_them(name, variable, given, url):
    seen = []
    await opened(
        name, lambda sent: seen.append(sent.url) or httpx.Response(200, json=ANSWER), {variable: given}
    ).attempt(CHAT)
    assert seen == [f"http://{url}"]


def test_profiles():
    assert opened("azure/gpt-6-luna", base_url="http://localhost").profile.price_list is None
    assert opened("openai/m", **RESPONSES).profile.min_output_tokens == 16
    assert all(opened(f"{name}/m").profile.free for name in ("vllm", "llamacpp", "ollama"))


@pytest.mark.parametrize(
    "extra", [{"generationConfig": {"maxOutputTokens": 9}}, {"options": {"num_predict": 9}}, {"options": None}]
)
def test_a_nested_cap_cannot_be_overridden(extra):
    with pytest.raises(UsageError, match="may not set"):
        opened("gemini/m", extra_body=extra)


def test_the_users_reasoning_replaces_ours_and_keeps_the_cap():
    thinking = {"thinkingConfig": {"thinkingLevel": "HIGH"}}
    body = opened("gemini/m", extra_body={"generationConfig": thinking}).body_for(CHAT)
    assert body["generationConfig"] == {"maxOutputTokens": 20, "temperature": 0, **thinking}


@pytest.mark.parametrize(
    ("name", "settings", "body", "finish"),
    [
        ("gemini/m", {}, {"candidates": [{"finishReason": "RECITATION"}]}, "recitation"),
        ("gemini/m", {}, {"candidates": [{"finishReason": "SOMETHING_NEW"}]}, "filter"),
        ("gemini/m", {}, {"promptFeedback": {"blockReason": "OTHER"}}, "filter"),
        (
            "gemini/m",
            {},
            {"candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}]}, "finishReason": "MAX_TOKENS"}]},
            "length",
        ),
        ("openai/m", RESPONSES, {"status": "failed", **error(code="bio_policy")}, "filter"),
        ("openai/m", RESPONSES, {"status": "incomplete", "output": [{"type": "reasoning"}]}, "length"),
        ("openai/m", RESPONSES, {"output": [{"type": "message", "content": [{"type": "refusal"}]}]}, "refusal"),
        ("openrouter/m", {}, error("It requires moderation, and your input was flagged", code=403), "filter"),
    ],
)
async def test_a_withheld_reply_says_why(name, settings, body, finish):
    reply = (await ask(name, body, **settings)).reply
    assert (reply.text, reply.finish) == ("", finish)


IN_FLIGHT = error(metadata={"limit_source": "openrouter_in_flight_budget"})


@pytest.mark.parametrize(
    ("name", "status", "body", "headers", "remedy", "wait"),
    [
        ("gemini", 429, error("Check your billing", details=[{"retryDelay": "55.2s"}]), {}, Remedy.SLOW_DOWN, 55.2),
        (
            "gemini",
            429,
            error(details=[{"violations": [{}, {"quotaId": "RequestsPerDay"}]}]),
            {},
            Remedy.STOP_MODEL,
            None,
        ),
        ("gemini", 429, error("Your prepayment credits are depleted"), {}, Remedy.STOP_MODEL, None),
        ("gemini", 400, error(details=[{"reason": "API_KEY_INVALID"}]), {}, Remedy.STOP_MODEL, None),
        ("gemini", 200, {"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]}, {}, Remedy.STOP_MODEL, None),
        ("gemini", 200, {}, {}, Remedy.RETRY, None),
        ("openrouter", 402, IN_FLIGHT, {"retry-after": "2"}, Remedy.SLOW_DOWN, 2),
        ("openrouter", 402, IN_FLIGHT, {}, Remedy.STOP_MODEL, None),
        ("openrouter", 200, {"choices": [error(code=429)]}, {}, Remedy.SLOW_DOWN, None),
        ("openrouter", 200, error(code=502), {}, Remedy.RETRY, None),
        ("together", 429, error(), {"x-ratelimit-reset": "3"}, Remedy.SLOW_DOWN, 3),
        (
            "together",
            403,
            error("Input + max_tokens must be less than the context length"),
            {},
            Remedy.FAIL_QUERY,
            None,
        ),
        ("llamacpp", 400, error(code=400, type="exceed_context_size_error"), {}, Remedy.FAIL_QUERY, None),
    ],
)
async def test_misleading_statuses(name, status, body, headers, remedy, wait):
    failure = await ask(f"{name}/m", body, status, headers)
    assert (failure.remedy, failure.retry_after, failure.maybe_billed) == (remedy, wait, status == 200)


@pytest.mark.parametrize(
    ("name", "cost", "usd"), [("openrouter", 0.25, 0.25), ("openrouter", -1, None), ("together", 1, None)]
)
async def test_only_openrouters_stated_cost_is_believed(name, cost, usd):
    assert (await ask(f"{name}/m", {**ANSWER, "usage": {"cost": cost}})).usd == usd


@pytest.mark.parametrize(("served", "ignored"), [("gemini-3-flash", False), ("gemini-4-neon", True)])
async def test_a_silently_ignored_temperature_is_reported(served, ignored):
    assert (await ask("gemini/gemini-flash-latest", {**ANSWER, "modelVersion": served})).temperature_ignored is ignored


@pytest.mark.parametrize(("size", "read", "cut"), [(9000, 3000, False), (9000, 4096, True), (30_000, 2048, True)])
async def test_a_prompt_that_ollama_cut_is_no_answer(size, read, cut):
    body = {"response": "3", "done": True, "prompt_eval_count": read, "eval_count": 1}
    result = await ask("ollama/m", body, request=Request(prompt="1" * size, max_tokens=5), mode="base")
    assert isinstance(result, Failure) is cut


async def accepted(name, objections, status=400, **settings):
    """The first body that holds none of the fragments in `objections`."""
    bodies = []

    def handler(request):
        bodies.append(request.content.decode())
        said = next((message for fragment, message in objections.items() if fragment in bodies[-1]), None)
        return httpx.Response(status, json=error(said)) if said else httpx.Response(200, json=ANSWER)

    model = opened(name, handler, **settings)
    for _ in range(8):
        try:
            await model.attempt(CHAT)
            return json.loads(bodies[-1])
        except Failure as failure:
            assert failure.remedy is Remedy.ADAPTED
    pytest.fail("Adaptation did not end.")


async def test_a_future_model_gets_the_least_reasoning_that_it_allows():
    refused = dict.fromkeys(['"none"', '"minimal"'], "Unsupported value for reasoning.effort")
    body = await accepted("openai/gpt-9", {"temperature": "temperature is not supported", **refused}, **RESPONSES)
    assert (body["reasoning"], "temperature" in body, body["store"]) == ({"effort": "low"}, False, False)
    body = await accepted("anthropic/claude-opus-7", {"thinking": "thinking.type is not supported"})
    assert body["output_config"] == {"effort": "low"}
    body = await accepted("gemini/gemini-9", dict.fromkeys(["budget", "MINIMAL"], "It only works in thinking mode"))
    assert body["generationConfig"]["thinkingConfig"] == {"thinking_level": "LOW"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vllm/m", "max_tokens is too large: 20. This model supports at most 18 completion tokens"),
        ("anthropic/m", "max_tokens: 20 > 18, which is the maximum allowed number of output tokens"),
        ("gemini/m", "maxOutputTokens is 20 but the supported range is from 1 (inclusive) to 19 (exclusive)"),
    ],
)
async def test_a_cap_above_the_models_maximum_is_clamped(name, message):
    body = await accepted(name, {":20": message})
    assert (body.get("max_tokens") or body["generationConfig"]["maxOutputTokens"]) == 18


async def test_a_cap_is_never_raised_or_given_a_name_that_ollama_ignores():
    assert (await ask("vllm/m", error("max_tokens must be at least 64, at most 99"), 400)).remedy is Remedy.FAIL_QUERY
    assert (await ask("ollama/m", error("Unsupported parameter: max_tokens"), 400)).remedy is Remedy.STOP_MODEL


@pytest.mark.parametrize("message", ["System role not supported", "'role' does not support 'system' with this model"])
async def test_a_rejected_system_turn_joins_the_first_user_turn(message):
    body = await accepted("vllm/m", {'"system"': message})
    assert body["messages"] == [{"role": "user", "content": "Go on.\n\n1,2"}]


@pytest.mark.parametrize(("refused", "kept"), [("reasoning", "temperature"), ("temperature", "reasoning")])
async def test_openrouter_loses_only_the_parameter_that_no_host_takes(refused, kept):
    body = await accepted(
        "openrouter/m", {refused: "No endpoints found that can handle the requested parameters."}, 404
    )
    assert {kept, "provider"} <= set(body)
