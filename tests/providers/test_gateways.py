"""A company's gateway, and the vendors that need more than a URL."""

import json

import httpx
import pytest

from prober import Audit, Prober, Request, Usage, UsageError
from prober.engine.tokens import TokenGauge
from prober_providers.backend import Failure, ModelSpec, Remedy
from prober_providers.exchange import Message
from prober_providers.http import Http
from prober_providers.registry import open_model
from tests.fake_api import completion, failure

CHAT = Request(messages=(Message(role="user", content="1,2"),), max_tokens=20)
ANTHROPIC = {"content": [{"type": "text", "text": "3"}], "stop_reason": "end_turn"}


async def audit(table, handler, name="openai/m", environ=None, budget=None, **settings):
    environ = {"ANTHROPIC_API_KEY": "k", "GEMINI_API_KEY": "k", **(environ or {})}
    described = Audit(
        tables=table,
        models=name,
        base_url="http://localhost/v1",
        probes="row-completion",
        queries=10,
        concurrency=1,
        budget=budget,
        model_settings={name: settings},
    )
    return await Prober(transport=httpx.MockTransport(handler), environ=environ).run(described)


def opened(name, handler, environ=None, **settings):
    spec = ModelSpec(name=name, api_key_env="KEY", **settings)
    return open_model(spec, http=Http(httpx.MockTransport(handler), {}), environ={"KEY": "k", **(environ or {})})


async def sent_by(name, request=CHAT, environ=None, **settings):
    seen = []
    with pytest.raises(Failure):
        await opened(name, lambda sent: seen.append(sent) or failure(500), environ, **settings).attempt(request)
    return seen[0], json.loads(seen[0].content)


async def test_headers_take_their_values_from_the_environment_and_are_scrubbed(table):
    def gateway(request):
        return completion(model=request.headers["x-team-token"])

    result = await audit(table, gateway, environ={"TEAM": "team-secret-123"}, headers={"X-Team-Token": "TEAM"})
    assert (result.status, result.models[0].served_as) == ("complete", ("[key]",))


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"headers": {"x-team": "TEAM"}}, "Set TEAM"),
        ({"headers": {"x-team": "Bearer hunter2"}}, "Name a variable"),
        ({"headers": ["hunter2"]}, "headers is wrong"),
        ({"headers": {"Content-Length": "TEAM"}}, "cannot set"),
        ({"client_cert": "missing.pem"}, "missing.pem"),
        ({"auth": ("me", "hunter2")}, "instance of Auth"),
    ],
)
async def test_a_mistake_in_a_gateways_settings_names_its_fix_and_no_secret(table, settings, fix):
    with pytest.raises(UsageError, match=fix) as caught:
        await audit(table, lambda request: completion(), **settings)
    assert "hunter2" not in str(caught.value)


class Rotating(httpx.Auth):
    token = "none-yet"

    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {self.token}"
        if (yield request).status_code == 401:
            self.token = (yield httpx.Request("POST", "http://localhost/token")).json()["token"]
            request.headers["authorization"] = f"Bearer {self.token}"
            yield request


async def test_a_token_rotates_during_a_run_and_is_scrubbed(table):
    answered, fetched = [], []

    def gateway(request):
        valid = f"token-number-{len(answered) // 4}"
        if request.url.path == "/token":
            fetched.append(valid)
            return httpx.Response(200, json={"token": valid})
        if request.headers["authorization"] != f"Bearer {valid}":
            return failure(401)
        answered.append(request)
        return completion(model=valid)

    result = await audit(table, gateway, auth=Rotating())
    assert (result.status, len(answered), len(fetched)) == ("complete", 10, 3)
    assert result.models[0].served_as == ("[key]",)


async def test_an_auth_that_fails_costs_nothing():
    class Broken(httpx.Auth):
        def auth_flow(self, request):
            raise KeyError("token")

    with pytest.raises(Failure, match="auth raised KeyError") as caught:
        await opened("openai/m", lambda request: completion(), auth=Broken()).attempt(CHAT)
    assert not caught.value.maybe_billed


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("bedrock/us.anthropic.claude-haiku-4-5", "https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages"),
        ("bedrock/openai.gpt-oss-120b", "https://bedrock-mantle.eu-west-1.api.aws/v1/chat/completions"),
        ("groq/m", "https://api.groq.com/openai/v1/chat/completions"),
        ("deepseek/m", "https://api.deepseek.com/chat/completions"),
        ("mistral/m", "https://api.mistral.ai/v1/chat/completions"),
        ("xai/m", "https://api.x.ai/v1/chat/completions"),
        ("fireworks/m", "https://api.fireworks.ai/inference/v1/chat/completions"),
        ("cerebras/m", "https://api.cerebras.ai/v1/chat/completions"),
        ("sglang/m", "http://localhost:30000/v1/chat/completions"),
    ],
)
async def test_each_vendor_is_asked_at_its_address_with_a_bearer_key(name, url):
    request, _ = await sent_by(name, environ={"AWS_REGION": "eu-west-1"})
    assert (request.url, request.headers["authorization"]) == (url, "Bearer k")


def test_bedrock_asks_for_its_region():
    with pytest.raises(UsageError, match="AWS_REGION"):
        opened("bedrock/m", completion)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("deepseek/m", {"thinking": {"type": "disabled"}}),
        ("llamacpp/m", {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "presence_penalty": 0}),
        ("ollama/m", {"presence_penalty": 0, "frequency_penalty": 0}),
    ],
)
async def test_a_servers_own_defaults_are_turned_off(name, fields):
    assert (await sent_by(name))[1].items() >= fields.items()


async def test_openrouter_keeps_to_one_host_that_does_not_train_on_prompts():
    assert (await sent_by("openrouter/m"))[1]["provider"].items() >= {
        "sort": "price",
        "data_collection": "deny",
    }.items()


async def test_groqs_request_limit_is_read_as_a_daily_one():
    headers = {"x-ratelimit-limit-requests": "14400", "x-ratelimit-limit-tokens": "6000"}
    limits = (await opened("groq/m", lambda request: completion(headers=headers)).attempt(CHAT)).limits
    assert (limits.requests, limits.requests_per_day, limits.tokens) == (None, 14400, 6000)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (completion(finish="insufficient_system_resource"), Remedy.RETRY),
        (completion(finish="aborted"), Remedy.RETRY),
        (completion(finish="sensitive"), "filter"),
        (completion(finish="something_new"), "filter"),
        (completion(finish="eos"), "stop"),
        (failure(403, code="misalignment_policy_violation"), "filter"),
        (failure(403, code="cyber_policy"), "filter"),
        (failure(429, "Model is not ready.", type="ModelNotReadyException"), Remedy.RETRY),
    ],
)
async def test_how_a_reply_ended(response, expected):
    try:
        assert (await opened("openai/m", lambda request: response).attempt(CHAT)).reply.finish == expected
    except Failure as error:
        assert error.remedy is expected


@pytest.mark.parametrize(
    ("model", "ignored"), [("gemini-3.5-flash", False), ("gemini-3.5-flash-lite", True), ("gemini-3.6-flash", True)]
)
async def test_gemini_ignores_the_temperature_from_some_models_on(model, ignored):
    body = {"candidates": [{"content": {"parts": [{"text": "3"}]}}]}
    receipt = await opened(f"gemini/{model}", lambda request: httpx.Response(200, json=body)).attempt(CHAT)
    assert receipt.temperature_ignored == ignored


@pytest.mark.parametrize("stated", [{"speed": "fast", "service_tier": "standard"}, {"service_tier": "standard"}])
async def test_anthropics_fast_speed_is_reserved_and_billed_at_twice_the_price(table, stated):
    def bill(extra):
        usage = {"input_tokens": 1000, "output_tokens": 10, **extra}
        return lambda request: httpx.Response(200, json={**ANTHROPIC, "usage": usage})

    usual = await audit(table, bill({}), "anthropic/claude-opus-5")
    fast = await audit(table, bill(stated), "anthropic/claude-opus-5", budget=5, extra_body={"speed": "fast"})
    assert fast.spend.usd == pytest.approx(2 * usual.spend.usd)


@pytest.mark.parametrize(("tier", "factor"), [("priority", 1.8), ("flex", 0.5)])
async def test_geminis_tiers_are_billed_as_such(table, tier, factor):
    def bill(extra):
        usage = {"promptTokenCount": 1000, "candidatesTokenCount": 10, **extra}
        body = {"candidates": [{"content": {"parts": [{"text": "3"}]}}], "usageMetadata": usage}
        return lambda request: httpx.Response(200, json=body)

    usual = await audit(table, bill({}), "gemini/gemini-3.8-flash")
    tiered = await audit(
        table, bill({"serviceTier": tier}), "gemini/gemini-3.8-flash", extra_body={"serviceTier": tier}
    )
    assert tiered.spend.usd == pytest.approx(factor * usual.spend.usd)


SCORING = Request(prompt="ab", max_tokens=1, continuations=("c", "de"))
USAGE = {"prompt_tokens": 4, "completion_tokens": 0}


def echoed(text):
    return {"logprobs": {"tokens": list(text), "token_logprobs": [None, *[-1.0] * (len(text) - 1)]}}


async def test_together_scores_one_text_at_a_time_and_a_retry_repeats_none():
    asked = []

    def together(request):
        asked.append(prompt := json.loads(request.content)["prompt"])
        body = {"choices": [{"text": ""}], "prompt": [echoed(prompt)], "usage": USAGE}
        return failure(429) if len(asked) == 2 else httpx.Response(200, json=body)

    backend = opened("together/m", together, mode="base")
    with pytest.raises(Failure) as caught:
        await backend.attempt(SCORING)
    assert (await backend.attempt(SCORING)).reply.log_probs == (-2, -3)
    assert (asked, caught.value.maybe_billed) == (["abc", "abde", "abde"], True)


@pytest.mark.parametrize(("name", "rejections"), [("sglang/m", 0), ("compatible/m", 1)])
async def test_a_server_that_must_write_a_token_can_still_score(name, rejections):
    def sglang(request):
        if not (body := json.loads(request.content))["max_tokens"]:
            return failure(400, "max_tokens must be positive")
        return httpx.Response(200, json={"choices": [echoed(f"{text} ") for text in body["prompt"]], "usage": USAGE})

    backend = opened(name, sglang, mode="base", base_url="http://localhost/v1")
    for _ in range(rejections):
        with pytest.raises(Failure, match="rejects an output cap of 0"):
            await backend.attempt(SCORING)
    assert (await backend.attempt(SCORING)).reply.log_probs == (-2, -3)


MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"


@pytest.mark.parametrize(
    ("name", "given", "url"),
    [
        ("qwen.qwen3-32b", None, f"{MANTLE}/v1/chat/completions"),
        ("openai.gpt-5.5", None, f"{MANTLE}/openai/v1/responses"),
        ("us.openai.gpt-6-luna", None, f"{MANTLE}/openai/v1/chat/completions"),
        ("openai.gpt-6-luna", "http://gateway/v1", "http://gateway/v1/chat/completions"),
        ("qwen.qwen3-32b", "http://gateway/openai/v1/", "http://gateway/openai/v1/chat/completions"),
        ("anthropic.claude-haiku-4-5", "http://gateway/v1", "http://gateway/anthropic/v1/messages"),
    ],
)
async def test_bedrocks_path_is_by_model_or_as_given(name, given, url):
    assert (await sent_by(f"bedrock/{name}", environ={"AWS_REGION": "eu-west-1"}, base_url=given))[0].url == url


@pytest.mark.parametrize(
    ("served", "own"),
    [
        ("global.anthropic.claude-haiku-4-5-v1:0", "anthropic/claude-haiku-4-5"),
        ("anthropic.claude-opus-5-v1", "anthropic/claude-opus-5"),
        ("openai.gpt-6-astra", "openai/gpt-6-astra"),
    ],
)
async def test_on_bedrock_a_model_has_its_makers_quirks_and_cache_marks(served, own):
    cached = Request(messages=(Message(role="system", content="S"), *CHAT.messages), max_tokens=20, cache=True)
    names, region = (f"bedrock/{served}", own), {"AWS_REGION": "eu-west-1"}
    there, here = [(await sent_by(name, cached, region))[1] | {"model": "", "store": False} for name in names]
    assert (there, "cache" in json.dumps(there)) == (here, True)
    assert len({opened(name, None, region).profile.least_cached_tokens for name in names}) == 1


async def test_mistral_is_sent_the_top_p_that_greedy_decoding_needs():
    assert (await sent_by("mistral/mistral-large-4"))[1]["top_p"] == 1


async def test_xais_content_block_costs_one_query_and_not_the_model():
    said = {
        "code": "permission-denied",
        "error": "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO",
    }
    assert (await opened("xai/m", lambda sent: httpx.Response(403, json=said)).attempt(CHAT)).reply.finish == "filter"


@pytest.mark.parametrize("name", ["fireworks/m", "vllm/m"])
async def test_a_text_that_the_tokenizer_respells_is_the_only_one_lost(name):
    def handler(sent):
        tokens = list(json.loads(sent.content)["prompt"].replace("\ufb01", "fi"))
        return httpx.Response(
            200, json={"choices": [{"logprobs": {"tokens": tokens, "token_logprobs": [-1] * len(tokens)}}]}
        )

    backend, asked = opened(name, handler, mode="base"), ("a \ufb01ne day", "a fine day")
    scores = [
        (await backend.attempt(Request(prompt="It is ", continuations=(e,), max_tokens=1))).reply.log_probs
        for e in asked
    ]
    assert scores == [None, (-15,)]


@pytest.mark.parametrize(("name", "counted"), [("anthropic/m", 100), ("together/m", 1000)])
def test_cache_reads_count_against_a_token_limit_only_where_the_provider_counts_them(name, counted):
    gauge, usage = (
        TokenGauge(opened(name, None).profile.token_counting),
        Usage(input_tokens=1000, cache_read_tokens=900),
    )
    turns = (Message(role="system", content="s" * 900), Message(role="user", content="u" * 100))
    request = Request(messages=turns, max_tokens=10, cache=True)
    assert {gauge.observe(request, usage).input_tokens for _ in range(200)} == {counted}
    assert gauge.expected(request).input_tokens == pytest.approx(counted, rel=0.05)
