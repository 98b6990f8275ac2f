import asyncio

import pytest

from prober import Progress, UsageError
from prober.engine.rate_limit import TokenBucket, Window, read_limits
from tests.fake_api import FakeApi, completion, failure, row_audit, sliding_window
from tests.virtual_time import run_virtually


@pytest.fixture
def limits(tmp_path):
    def write(text):
        (path := tmp_path / "limits.toml").write_text(text)
        return path

    return write


def throttled(api):
    return sum(call.status == 429 for call in api.calls)


def used(api, weigh=lambda call: 1):
    """What was accepted per minute, after the first minute."""
    calls = [call for call in api.calls if call.status == 200 and call.time > 60]
    return sum(map(weigh, calls[1:])) / (calls[-1].time - calls[0].time) * 60


@pytest.mark.parametrize("seconds", [1, 10, 60])
def test_a_request_limit_is_nearly_filled_and_never_passed(long_table, limits, seconds):
    api = FakeApi(sliding_window(4 * seconds, seconds=seconds))
    api.run(long_table, queries=600, limits=limits("[compatible]\nrequests_per_minute = 240"))
    assert throttled(api) == 0
    assert used(api) >= 0.97 * 240


def test_a_token_limit_is_paced_by_what_replies_report(long_table, limits):
    def weigh(call):
        return call.input_tokens + call.cap

    api = FakeApi(sliding_window(50_000, weigh=weigh))
    api.run(long_table, queries=500, limits=limits("[compatible]\ntokens_per_minute = 50_000"))
    assert throttled(api) == 0
    assert used(api, weigh) >= 0.97 * 50_000


def test_retries_count_against_the_limit(long_table, limits):
    window = sliding_window(120)

    def respond(call):
        response = window(call)
        return failure(500) if response.is_success and call.number % 4 == 0 else response

    api = FakeApi(respond)
    result = api.run(long_table, queries=200, limits=limits("[compatible]\nrequests_per_minute = 120"))
    assert result.spend.retries > 50
    assert throttled(api) == 0


def test_limits_are_learnt_from_headers(long_table):
    api = FakeApi(sliding_window(200, headers={"x-ratelimit-limit-requests": "200"}))
    api.run(long_table, queries=600)
    assert throttled(api) == 0
    assert used(api) >= 0.97 * 200


@pytest.mark.parametrize("retry_after", [True, False])
def test_a_limit_that_is_never_stated_is_found(long_table, retry_after):
    api = FakeApi(sliding_window(300, retry_after=retry_after))
    result = api.run(long_table, queries=1500)
    assert result.status == "complete"
    assert api.calls[-1].time < 1.25 * 5 * 60
    assert throttled(api) < 150


def test_the_lane_recovers_from_a_stray_429(long_table):
    api = FakeApi(lambda call: failure(429, headers={"retry-after": "2"}) if call.number == 50 else completion())
    api.run(long_table, queries=2000)
    refused_at = api.calls[50].time
    assert not [call for call in api.calls if refused_at + 0.02 < call.time < refused_at + 2]
    assert api.calls[-1].time < 20


def test_models_share_their_providers_limit_and_keep_their_own(long_table, limits):
    api = FakeApi(sliding_window(600))
    text = "[compatible]\nrequests_per_minute = 600\n[compatible.models.slow]\nrequests_per_minute = 60"
    api.run(long_table, queries=200, models=["compatible/slow", "compatible/a", "compatible/b"], limits=limits(text))
    ends = {call.model: call.time for call in api.calls}
    assert throttled(api) == 0
    assert ends["slow"] > 199
    assert max(ends["a"], ends["b"]) < 47


def test_a_throttled_provider_does_not_slow_another(long_table):
    window = sliding_window(20)
    alone, beside = FakeApi(), FakeApi(lambda call: window(call) if call.model == "slow" else completion())
    alone.run(long_table, queries=100, models=["openai/fast"])
    beside.run(long_table, queries=100, models=["compatible/slow", "openai/fast"])
    assert throttled(beside)
    assert max(call.time for call in beside.calls if call.model == "fast") == pytest.approx(alone.calls[-1].time)


def test_audits_take_turns_under_a_shared_limit(long_table, table, limits):
    api, file = FakeApi(sliding_window(600)), limits("[compatible]\nrequests_per_minute = 600")

    async def both():
        async with api.prober() as prober:
            large = asyncio.create_task(prober.run(row_audit(long_table, queries=700, limits=file)))
            await asyncio.sleep(5)
            await prober.run(row_audit(table, queries=20, limits=file))
            small_ended = asyncio.get_running_loop().time()
            await large
            return small_ended

    assert run_virtually(both()) < 10
    assert throttled(api) == 0


@pytest.mark.parametrize(("concurrency", "peak"), [(3, 3), (300, 300), (None, 64)])
def test_concurrency_is_reached_and_never_passed(long_table, concurrency, peak):
    api = FakeApi()
    api.run(long_table, queries=400, concurrency=concurrency)
    assert api.peak_in_flight == peak


def test_a_window_admits_an_oversized_amount_once_it_is_empty():
    window = Window(10, 60)
    window.take(0, 4)
    assert window.delay(1, 50) == pytest.approx(59.3)
    assert window.delay(61, 50) == 0


def test_idle_time_buys_no_burst():
    bucket = TokenBucket(per_second=10)
    bucket.take(0, 1)
    bucket.take(100, 1)
    assert bucket.due == pytest.approx(100.08)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("[opnai]\nrequests_per_minute = 1", "Did you mean 'openai'"),
        ("[openai]\nrequest_per_minute = 1", "Did you mean 'requests_per_minute'"),
        ("[openai]\nrequests_per_minute = 0", "greater than 0"),
        ("requests_per_minute = 5", r"under one such as \[openai\]"),
        ("[openai", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_limits_names_its_fix(limits, text, fix):
    with pytest.raises(UsageError, match=fix):
        read_limits(limits(text), ["openai"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_limits_saved_on_windows_read_the_same(tmp_path, encoding):
    (path := tmp_path / "limits.toml").write_bytes("[openai]\r\nmax_concurrency = 7\r\n".encode(encoding))
    assert read_limits(path, ["openai"])["openai"].max_concurrency == 7


def test_one_audits_concurrency_does_not_bind_the_next(long_table):
    api = FakeApi()

    async def one_after_the_other():
        async with api.prober() as prober:
            await prober.run(row_audit(long_table, concurrency=1))
            await prober.run(row_audit(long_table, queries=400))

    run_virtually(one_after_the_other())
    assert api.peak_in_flight == 64


def test_a_long_pause_is_explained(table):
    api = FakeApi(lambda call: failure(429, headers={"retry-after": "60"}) if call.number == 0 else completion())

    async def reasons():
        async with api.prober().stream(row_audit(table)) as stream:
            return {event.waiting async for event in stream if isinstance(event, Progress)}

    assert "compatible/m is held by a rate limit for 30 s" in run_virtually(reasons())


def test_limits_for_a_misspelt_model_are_pointed_out(table, limits):
    result = FakeApi().run(table, limits=limits("[compatible.models.mm]\nrequests_per_minute = 1"))
    assert "one for 'mm'" in result.notices[0].message
