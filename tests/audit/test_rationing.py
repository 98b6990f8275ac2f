import pytest

from prober.audit.workload import WHOLE, positions_in
from tests.fake_api import FakeApi, completion, failure, row_audit, sliding_window
from tests.kit import write_table
from tests.virtual_time import run_virtually

TWO_MODELS = {
    "models": ["compatible/cheap", "compatible/dear"],
    "price": {"compatible/cheap": (0, 100), "compatible/dear": (0, 400)},
}


@pytest.fixture
def tables(tmp_path):
    return [write_table(tmp_path / f"{seed}.csv", seed=seed, rows=400) for seed in range(6)]


def answered(result):
    return [finding.outcomes.get("answered", 0) for finding in result.findings]


def test_a_short_budget_is_spread_over_all_subjects_and_models(tables):
    result = FakeApi().run(tables, queries=100, budget=0.9, **TWO_MODELS)
    assert 0.87 < result.spend.usd <= 0.9
    assert 27 <= min(answered(result)) <= max(answered(result)) <= 34
    expected = ["no-evidence" if count >= 30 else "inconclusive" for count in answered(result)]
    assert ([verdict.verdict for verdict in result.verdicts], result.status) == (expected, "incomplete")


def test_what_a_stopped_model_leaves_goes_to_the_others(tables):
    api = FakeApi(lambda call: failure(401) if call.model == "dear" else completion())
    result = api.run(tables, queries=100, budget=0.45, **TWO_MODELS)
    assert min(answered(result)[::2]) >= 72


def test_a_budget_that_proves_enough_finishes_the_plan(tables):
    result = FakeApi().run(tables, queries=50, budget=1.6, **TWO_MODELS)
    assert (result.status, result.spend.usd) == ("complete", 1.5)
    assert result.findings == FakeApi().run(tables, queries=50, **TWO_MODELS).findings


def test_a_short_deadline_is_spread_too(tables, tmp_path):
    (limits := tmp_path / "limits.toml").write_text("[compatible]\nrequests_per_minute = 60")
    api = FakeApi()
    result = api.run(tables, queries=100, deadline="3m", limits=limits)
    assert api.calls[-1].time < 180
    assert 28 <= min(answered(result)) <= max(answered(result)) <= 31
    assert "deadline" in result.notices[0].message


def test_money_that_a_slow_model_cannot_spend_in_time_goes_to_the_others(tables, tmp_path):
    (limits := tmp_path / "limits.toml").write_text("[compatible.models.dear]\nrequests_per_minute = 3")
    result = FakeApi().run(tables, queries=50, budget=0.6, deadline="10m", limits=limits, **TWO_MODELS)
    assert answered(result)[::2] == [50] * 6


def test_a_prompt_is_shrunk_to_fit_a_minutes_tokens(long_table, tmp_path):
    (limits := tmp_path / "limits.toml").write_text("[compatible]\ntokens_per_minute = 600")
    api = FakeApi(sliding_window(600, weigh=lambda call: call.input_tokens + call.cap))
    result = api.run(long_table, queries=10, examples=7, limits=limits)
    assert (answered(result), result.spend.retries) == ([10], 0)


@pytest.mark.parametrize("count", [1, 7, 104, 250_000])
def test_parts_cover_every_query_once(count):
    parts = [positions_in(WHOLE[start : start + 777], count) for start in range(0, WHOLE.stop, 777)]
    assert [position for part in parts for position in part] == list(range(count))


def estimate(api, tables, **settings):
    return run_virtually(api.prober().estimate(row_audit(tables, **settings)))


def test_an_estimate_sends_and_writes_nothing_and_bounds_the_bill(tables, tmp_path):
    api, settings = (
        FakeApi(lambda call: completion(usage=(call.input_tokens, 12))),
        {"price": (3, 15), "out": tmp_path / "run"},
    )
    before = estimate(api, tables, **settings)
    assert (api.calls, (tmp_path / "run").exists()) == ([], False)
    spend = api.run(tables, **settings).spend
    assert before.requests == spend.requests == 240
    assert before.expected_usd == pytest.approx(spend.usd, rel=0.25)
    assert spend.usd < before.worst_case_usd
    after = estimate(api, tables, queries=50, **settings).models[0]
    assert (after.requests, after.already_answered) == (60, 240)


def test_an_estimate_gives_the_time_under_a_shared_limit(tables, tmp_path):
    (limits := tmp_path / "limits.toml").write_text("[compatible]\nrequests_per_minute = 120")
    api = FakeApi()
    guess = estimate(api, tables, limits=limits, deadline="1m", **TWO_MODELS)
    api.run(tables, limits=limits, **TWO_MODELS)
    assert guess.seconds == pytest.approx(api.calls[-1].time, rel=0.02)
    assert guess.models[0].limited_by == "requests_per_minute"
    assert "about 25%" in guess.notices[0].message
