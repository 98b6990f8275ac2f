"""What vendors charge beyond the listed price of a request's tokens."""

import httpx
import pytest

from prober import Audit, Prober, UsageError
from prober.sandbox import Sandbox, SandboxSettings
from tests.fake_api import FakeApi, completion, row_audit
from tests.kit import copycat
from tests.virtual_time import run_virtually

KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "XAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"), "none")


def run(api, table, model, extra_body=None, method="run", **settings):
    own = {model: {"extra_body": extra_body or {}, "base_url": "http://127.0.0.1:1"}}
    prober = Prober(transport=httpx.MockTransport(api), environ=KEYS)
    return run_virtually(getattr(prober, method)(row_audit(table, models=model, model_settings=own, **settings)))


def message(**usage):
    body = {"content": [{"type": "text", "text": "1,2,red\n"}], "stop_reason": "end_turn"}
    return httpx.Response(200, json={**body, "usage": {"input_tokens": 100, "output_tokens": 10, **usage}})


@pytest.mark.parametrize(
    ("model", "tier"), [("openai/gpt-4.1", "ultrafast"), ("bedrock/openai.gpt-oss-120b-1:0", "priority")]
)
def test_a_tier_with_no_known_price_is_refused_under_a_budget(table, model, tier):
    api = FakeApi(lambda call: completion(service_tier=tier))
    assert run(FakeApi(), table, model, budget=1).status == "complete"
    with pytest.raises(UsageError, match=f"none is known for {model} at the tier '{tier}'"):
        run(api, table, model, {"service_tier": tier}, budget=1)
    assert api.calls == []
    assert run(api, table, model, {"service_tier": tier}, budget=1, price=(0, 100)).spend.usd == 0.04


def test_such_a_tier_that_the_account_chose_stops_the_model_at_once(table):
    api = FakeApi(lambda call: completion(service_tier="ultrafast"))
    result = run(api, table, "openai/gpt-4.1", budget=1)
    assert (len(api.calls), result.spend.unconfirmed_usd) == (1, result.spend.usd)
    assert "'ultrafast', whose price is not known" in result.notices[0].message


@pytest.mark.parametrize(
    ("model", "extra_body", "reply", "factor"),
    [
        ("openai/gpt-4.1", {}, completion(service_tier="priority"), 1.75),
        ("openai/unlisted", {"service_tier": "priority"}, completion(service_tier="priority"), 2),
        ("openai/gpt-6-luna", {"service_tier": "flex"}, completion(service_tier="flex"), 1),
        ("anthropic/unlisted", {"speed": "fast"}, message(speed="fast", inference_geo="us"), 2.2),
    ],
)
def test_a_dearer_tier_raises_the_users_price(table, model, extra_body, reply, factor):
    api = FakeApi(lambda call: httpx.Response(200, json=reply.json()))
    assert run(api, table, model, extra_body, price=(0, 100)).spend.usd == pytest.approx(0.04 * factor)


def test_inference_in_one_region_is_estimated_reserved_and_charged_a_tenth_more(table):
    model, us = "anthropic/claude-sonnet-4-6", {"inference_geo": "us"}
    usual, dearer = (
        run(FakeApi(lambda call, geo=geo: message(inference_geo=geo)), table, model).spend.usd
        for geo in ("global", "us")
    )
    assert dearer == pytest.approx(1.1 * usual)
    usual, dearer = (run(FakeApi(), table, model, body, "estimate").expected_usd for body in ({}, us))
    assert dearer == pytest.approx(1.1 * usual)
    api = FakeApi(lambda call: message(output_tokens=call.cap, inference_geo="us"))
    result = run(api, table, model, price=(0, 100), budget=0.05)
    assert 0 < result.spend.usd <= 0.05
    assert not any("ignore the output cap" in notice.message for notice in result.notices)


def test_reasoning_that_the_output_cap_leaves_out_is_reserved_for(long_table):
    api = FakeApi(lambda call: completion(usage=(100, 20_000 if call.number else 10)))
    result = run(api, long_table, "xai/grok-4-0709", queries=200, budget=2)
    assert 1.5 < result.spend.usd <= 2


@pytest.mark.parametrize(("model", "least"), [("claude-haiku-4-5", 4096), ("claude-sonnet-4-5", 1024)])
async def test_the_estimate_knows_from_what_length_a_model_caches(long_table, model, least):
    async with Sandbox(copycat, SandboxSettings(least_cached_tokens=least)) as sandbox:
        settings = {"models": f"anthropic/{model}", "base_url": sandbox.url, "probes": "row-completion", "queries": 40}
        prober, audit = Prober(environ=KEYS), Audit(tables=long_table, price=(1, 0, 0.1), prefix_rows=35, **settings)
        (estimate,), result = (await prober.estimate(audit)).models, await prober.run(audit)
    expects_savings = estimate.expected_usd < 0.9 * estimate.input_tokens / 1e6
    assert expects_savings == (result.savings.caching_usd > 0) == (least == 1024)
