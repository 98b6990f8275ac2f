import itertools
from collections import Counter

import httpx
import pytest

from prober import Prober, Progress
from prober.sandbox import Sandbox, SandboxSettings
from tests.fake_api import FakeApi, completion, failure
from tests.kit import audit_of, copycat


def outcomes(result):
    return dict(result.findings[0].outcomes)


def test_one_408_among_256_queries_loses_none(long_table):
    api = FakeApi(lambda call: failure(408) if call.number == 128 else completion())
    result = api.run(long_table, queries=256)
    assert outcomes(result) == {"answered": 256}
    assert (result.spend.requests, result.spend.retries, result.status) == (257, 1, "complete")


@pytest.mark.parametrize(
    "bad",
    [
        httpx.Response(200, json={"error": {"message": "upstream fell over"}}),
        httpx.Response(200, json={"choices": []}),
        httpx.Response(200, text="<html>Welcome to the guest network</html>"),
    ],
)
def test_a_200_without_an_answer_is_retried(table, bad):
    api = FakeApi(lambda call: httpx.Response(200, content=bad.content) if call.number == 3 else completion())
    assert outcomes(api.run(table)) == {"answered": 40}
    assert len(api.calls) == 41


def test_retries_are_finite_and_back_off_with_jitter(table):
    api = FakeApi(lambda call: failure(500) if call.text == api.calls[0].text else completion())
    result = api.run(table, retries=3)
    times = [call.time for call in api.calls if call.status == 500]
    waits = [later - earlier - 0.01 for earlier, later in itertools.pairwise(times)]
    assert outcomes(result) == {"answered": 39, "error": 1}
    assert len(waits) == 3
    assert 0.25 <= waits[1] < 0.5 <= waits[2] < 1.0
    assert result.status == "incomplete"
    assert "running again retries only those" in result.notices[0].message


def test_retry_after_is_honoured(table):
    api = FakeApi(lambda call: failure(503, headers={"retry-after": "30"}) if call.number == 0 else completion())
    api.run(table)
    first, second = (call.time for call in api.calls if call.text == api.calls[0].text)
    assert 30 <= second - first < 31


def test_a_wait_of_hours_stops_the_model_instead(table):
    result = FakeApi(lambda call: failure(429, headers={"retry-after": "7200"})).run(table)
    assert "a wait of 7200 s" in result.notices[0].message


def test_a_reply_that_never_comes_meets_the_deadline(table):
    api = FakeApi(lambda call: None if call.number == 0 else completion())
    assert outcomes(api.run(table, timeout=7)) == {"answered": 40}
    assert 7 < api.calls[-1].time - api.calls[0].time < 7.3


@pytest.mark.parametrize(("status", "most_calls"), [(429, 40), (500, 40), (503, 120)])
def test_an_endpoint_that_only_fails_is_inconclusive_and_is_left(long_table, status, most_calls):
    api = FakeApi(lambda call: failure(status))
    result = api.run(long_table, queries=1000)
    assert [verdict.verdict for verdict in result.verdicts] == ["inconclusive"]
    assert result.status == "incomplete"
    assert len(api.calls) < most_calls


def test_an_outage_is_waited_out_with_few_requests(long_table):
    api = FakeApi(lambda call: failure(503) if 1 < call.time < 300 else completion())
    result = api.run(long_table, queries=1000, concurrency=32)
    assert outcomes(result) == {"answered": 1000}
    assert Counter(call.status for call in api.calls)[503] < 100


def test_an_outage_without_end_stops_the_model(long_table):
    api = FakeApi(lambda call: failure(503) if call.time > 1 else completion())
    result = api.run(long_table, queries=1000, concurrency=32)
    assert 880 < api.calls[-1].time < 920
    assert outcomes(result)["not-run"] > 600
    assert "kept failing" in result.notices[0].message


def test_queries_that_always_fail_are_not_taken_for_an_outage(long_table):
    api = FakeApi(lambda call: failure(500) if call.text in doomed(call) else completion())
    texts = set()

    def doomed(call):
        if call.number < 100 and call.number % 10 == 0:
            texts.add(call.text)
        return texts

    result = api.run(long_table, queries=100, concurrency=1)
    assert outcomes(result) == {"answered": 100 - len(texts), "error": len(texts)}


def test_an_exhausted_quota_stops_that_model_alone(table):
    api = FakeApi(lambda call: failure(429, code="insufficient_quota") if call.model == "a" else completion())
    result = api.run(table, models=["openai/a", "openai/b"])
    assert [verdict.verdict for verdict in result.verdicts] == ["inconclusive", "no-evidence"]
    assert result.spend.retries == 0
    assert [notice.model for notice in result.notices] == ["openai/a"]


def test_rejected_parameters_are_adapted_and_recorded(table):
    def respond(call):
        for name in ("max_tokens", "temperature"):
            if name in call.body:
                return failure(400, f"Unsupported parameter: '{name}'.", code="unsupported_parameter", param=name)
        return completion()

    api = FakeApi(respond)
    result = api.run(table)
    assert outcomes(result) == {"answered": 40}
    assert all(call.cap for call in api.calls)
    assert result.models[0].temperature_ignored
    assert result.status == "complete"


def test_a_change_of_served_model_is_reported(table):
    result = FakeApi(lambda call: completion(model="old" if call.number < 20 else "new")).run(table)
    assert result.models[0].served_as == ("new", "old")
    assert "changed during the run" in result.notices[0].message


async def test_a_silent_and_a_dripping_reply_both_meet_the_deadline_and_show_as_retries(table):
    faults = iter(["hang", "drip"])

    def next_fault(request):
        fault = next(faults, None)
        sandbox.settings = SandboxSettings(fault_rate=1, faults=[fault]) if fault else SandboxSettings()

    async with Sandbox(copycat, on_request=next_fault) as sandbox:
        next_fault(None)
        audit = audit_of(sandbox, table, timeout=1, queries=10, concurrency=2)
        async with Prober().stream(audit) as stream:
            last = [event async for event in stream if isinstance(event, Progress)][-1]
    assert sandbox.stats.faults == 2
    assert last.done == 10
    assert last.retries >= 2
