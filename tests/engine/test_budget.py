import random
from datetime import UTC, datetime

import genai_prices
import httpx
import pytest

from prober import Reply, Request, Usage, UsageError
from prober.engine.budget import Account, Budget
from prober.engine.prices import BATCH, FixedPrice, find_price, to_usd
from prober.store.store import open_store
from prober_providers.backend import Profile, Receipt
from tests.fake_api import FakeApi, completion, failure

OUTPUT_ONLY = (0, 100)


def uses_its_cap(call):
    return completion(usage=(call.input_tokens, call.cap))


def test_ten_cents_buy_ten_calls_at_a_cent_and_a_second_run_buys_none(table, tmp_path):
    table.write_text("code\n" + "".join(f"{number:06}\n" for number in random.Random(0).sample(range(10**6), 300)))
    scout = FakeApi()
    scout.run(table, queries=1)
    settings = {"budget": 0.10, "price": (0, 10_000 / scout.calls[0].cap), "concurrency": 64, "out": tmp_path / "run"}
    first, second = FakeApi(uses_its_cap), FakeApi(uses_its_cap)
    result = first.run(table, queries=100, **settings)
    second.run(table, queries=100, **settings)
    assert 9 <= len(first.calls) <= 10
    assert second.calls == []
    assert result.spend.usd <= 0.10
    assert (result.status, result.verdicts[0].verdict) == ("incomplete", "inconclusive")
    assert "Raise --budget" in result.notices[0].message


def test_less_than_one_reservation_is_left_and_raising_the_cap_goes_on(long_table, tmp_path):
    settings = {"queries": 300, "price": OUTPUT_ONLY, "concurrency": 64, "out": tmp_path / "run"}
    api = FakeApi()
    stopped = api.run(long_table, budget=0.2, **settings)
    assert 0 <= 0.2 - stopped.spend.usd < max(call.cap for call in api.calls) * 100 / 1e6
    finished = api.run(long_table, budget=1, **settings)
    assert (finished.status, len(api.calls), finished.spend.usd) == ("complete", 300, 0.3)


def test_a_cap_without_a_price_is_refused_and_a_price_of_zero_works(table):
    api = FakeApi()
    with pytest.raises(UsageError, match="--price compatible/m=IN,OUT"):
        api.run(table, budget=1)
    assert api.calls == []
    assert api.run(table, budget=0, price=(0, 0)).status == "complete"


def test_a_reply_without_usage_is_charged_its_reservation(table):
    api = FakeApi(lambda call: completion(usage=None))
    spend = api.run(table, price=OUTPUT_ONLY).spend
    assert spend.usd == spend.unconfirmed_usd == pytest.approx(sum(call.cap for call in api.calls) * 100 / 1e6)


@pytest.mark.parametrize(("response", "charged"), [(None, True), (failure(504), True), (failure(503), False)])
def test_an_attempt_of_unknown_fate_stays_charged(table, response, charged):
    api = FakeApi(lambda call: response if call.number == 0 else completion())
    spend = api.run(table, price=OUTPUT_ONLY).spend
    assert spend.unconfirmed_usd == pytest.approx(api.calls[0].cap * 100 / 1e6 * charged)
    assert spend.usd == pytest.approx(0.04 + spend.unconfirmed_usd)


def test_a_dearer_service_tier_cannot_pass_the_cap(long_table):
    def respond(call):
        return completion(
            usage=(call.input_tokens * 2, call.cap), service_tier="priority" if call.number else "default"
        )

    result = FakeApi(respond).run(long_table, models="openai/gpt-4.1", queries=100, budget=0.01, concurrency=64)
    assert 0.007 < result.spend.usd <= 0.01


def test_one_dear_query_does_not_stop_the_cheap_ones(table):
    result = FakeApi().run(table, probes=[], price=OUTPUT_ONLY, budget=0.04)
    assert 0.034 < result.spend.usd <= 0.04


def test_an_overrun_is_remembered_and_a_slow_first_reply_is_waited_for(table, tmp_path):
    api = FakeApi(lambda call: completion(usage=(10, 1000)), latency=6)
    for _ in range(2):
        result = api.run(table, budget=0.55, price=OUTPUT_ONLY, concurrency=64, out=tmp_path / "run")
    assert result.spend.usd <= 0.55


def test_a_server_that_ignores_the_output_cap_is_noticed_before_it_breaks_the_budget(table):
    api = FakeApi(lambda call: completion(usage=(10, 1000)))
    result = api.run(table, budget=1, price=OUTPUT_ONLY, concurrency=64)
    assert 0.8 <= result.spend.usd == pytest.approx(len(api.calls) / 10)
    assert result.spend.usd <= 1
    assert any("ignore the output cap" in notice.message for notice in result.notices)


@pytest.mark.parametrize("completion_tokens", [910, 10])
def test_reasoning_is_billed_whether_reported_together_or_apart(table, completion_tokens):
    usage = {
        "prompt_tokens": 5,
        "completion_tokens": completion_tokens,
        "total_tokens": 915,
        "completion_tokens_details": {"reasoning_tokens": 900},
    }
    api = FakeApi(lambda call: httpx.Response(200, json={**completion().json(), "usage": usage}))
    assert api.run(table, queries=1, price=OUTPUT_ONLY).spend.usd == 0.091


def thinks(tokens):
    def respond(call):
        if call.cap <= tokens:
            return completion(None, "length", usage=(10, call.cap))
        return completion(usage=(10, tokens + 10))

    return respond


def test_a_cap_spent_on_reasoning_is_raised_and_never_repeated(table):
    api = FakeApi(thinks(2000))
    result = api.run(table, concurrency=1)
    assert result.findings[0].outcomes == {"answered": 40}
    assert len({(call.text, call.cap) for call in api.calls}) == len(api.calls) < 45


def test_reasoning_past_the_bound_is_truncated_billed_and_names_the_setting(table, tmp_path):
    api, settings = FakeApi(thinks(500)), {"queries": 10, "price": OUTPUT_ONLY, "out": tmp_path / "run"}
    result = api.run(table, reasoning_tokens=0, **settings)
    assert result.findings[0].outcomes == {"truncated": 10}
    assert result.spend.usd == pytest.approx(sum(call.cap for call in api.calls) * 100 / 1e6)
    assert any("--reasoning-tokens" in notice.message for notice in result.notices)
    assert api.run(table, reasoning_tokens=0, **settings).spend == result.spend
    assert api.run(table, **settings).findings[0].outcomes == {"answered": 10}


def test_a_model_that_never_stops_reasoning_is_left(long_table):
    result = FakeApi(thinks(10**6)).run(long_table, queries=1000, concurrency=4)
    assert result.findings[0].outcomes["not-run"] > 950


NOW = datetime(2026, 12, 25, tzinfo=UTC)


def listed(price_list, model, now=NOW):
    profile = Profile(name=model, provider="p", model=model, mode="chat", identity=None, price_list=price_list)
    return find_price(profile, None, now.timestamp)


@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-6-luna"), ("anthropic", "claude-haiku-4-5")])
@pytest.mark.parametrize(
    ("tier", "context"), [(None, None), (BATCH, {"processing": "batch"}), ("priority", {"service_tier": "priority"})]
)
@pytest.mark.parametrize("input_tokens", [5000, 272_000, 272_001])
def test_listed_prices_agree_with_genai_prices(provider, model, tier, context, input_tokens):
    counts = {"input_tokens": input_tokens, "output_tokens": 300, "cache_read_tokens": 2000, "cache_write_tokens": 1000}
    expected = genai_prices.calc_price(
        genai_prices.Usage(**counts), model, provider_id=provider, genai_request_timestamp=NOW, price_context=context
    )
    rates = listed(provider, model).rates(input_tokens, tier, None)[0]
    assert to_usd(rates.cost(Usage(**counts))) == pytest.approx(float(expected.total_price))


def test_a_price_rise_tonight_is_reserved_for():
    price = listed("google", "gemini-3.8-flash", datetime(2026, 12, 31, 22, tzinfo=UTC))
    assert [to_usd(rates.input) for rates in price.rates(100, None, None)] == [0.75, 1.5]


def test_an_unlisted_model_has_no_price():
    assert listed("openai", "no-such-model") is None


async def test_a_collected_batch_does_not_halve_later_reservations():
    async with open_store(None) as store:
        account = Account(Budget(None, {}), store, 1, FixedPrice(OUTPUT_ONLY))
        account.settle(0, None, Receipt(reply=Reply(text=""), tier=BATCH))
        assert to_usd(account.worst_case(Request(prompt="", max_tokens=100))) == 0.01


def test_the_users_price_wins_and_is_halved_in_a_batch(table):
    assert FakeApi().run(table, models="openai/gpt-6-luna", price=OUTPUT_ONLY).spend.usd == 0.04
    assert FixedPrice((2, 10)).rates(1, BATCH, None)[0].cost(Usage(input_tokens=1000, output_tokens=100)) == 1_500_000
