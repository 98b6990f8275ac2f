"""What goes wrong between evening and morning."""

import logging
import re
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import pytest

from prober import Audit, Noticed, Prober, StoreError, UsageError, run_sync
from tests.fake_api import FakeApi, completion, failure, row_audit
from tests.kit import Scripted
from tests.virtual_time import run_virtually


def said(result):
    return " ".join(notice.message for notice in result.notices)


def billed(call):
    return completion(usage=(call.input_tokens, 12))


@pytest.mark.parametrize("seconds", [1, 5, 20])
@pytest.mark.parametrize("concurrency", [None, 1000])
@pytest.mark.parametrize("at_once", [True, False], ids=["refused at once", "in flight too"])
def test_a_gateway_that_answers_502_for_a_while_does_not_eat_the_cap(long_table, seconds, concurrency, at_once):
    settings = {"queries": 1000, "price": (3, 15), "concurrency": concurrency}
    cost = FakeApi(billed).run(long_table, **settings).spend.usd
    begins = 3.9 if at_once else 1.9
    api = FakeApi(lambda call: failure(502) if begins < call.time < begins + seconds else billed(call), latency=2)
    api.error_latency = 0.01 if at_once else 1.5
    result = api.run(long_table, budget=cost * 4 / 2.3, **settings)
    assert result.status == "complete"
    assert 0 < result.spend.unconfirmed_usd < 0.25 * cost * 4 / 2.3
    assert "attempts whose bill is unknown" in said(result)


def test_an_outage_from_the_start_leaves_a_small_cap_enough_for_the_work(table):
    cost = FakeApi(billed).run(table, queries=20, price=(3, 15)).spend.usd
    api = FakeApi(lambda call: failure(502) if call.time < 30 else billed(call))
    assert api.run(table, queries=20, price=(3, 15), budget=2.5 * cost).status == "complete"


def test_a_tenth_of_calls_failing_at_random_does_not_pause_the_rest(long_table):
    api = FakeApi(lambda call: failure(503) if call.number % 10 == 0 else completion(), latency=2)
    api.run(long_table, queries=1000, concurrency=1000)
    assert api.calls[999].time < 0.1


@pytest.mark.parametrize("response", [failure(503, "Loading model"), failure(502), None], ids=["503", "502", "silence"])
@pytest.mark.parametrize("queries", [2, 100])
def test_a_server_that_takes_minutes_to_start_is_waited_for_with_a_notice(long_table, response, queries):
    api = FakeApi(lambda call: response if call.time < 400 else completion())

    async def follow():
        async with api.prober().stream(row_audit(long_table, queries=queries, timeout=30)) as stream:
            return [event.notice async for event in stream if isinstance(event, Noticed)], await stream.result()

    live, result = run_virtually(follow())
    assert result.findings[0].outcomes == {"answered": queries}
    assert "is waiting for it" in live[0].message
    assert "was waited out" in said(result)


def test_a_refused_connection_at_the_start_ends_quickly(long_table):
    def refuse(call):
        raise httpx.ConnectError("refused")

    api = FakeApi(refuse)
    assert "Could not connect" in said(api.run(long_table, queries=1000))
    assert api.calls[-1].time < 10


@pytest.mark.parametrize("response", [failure(503), failure(502), failure(429, headers={"retry-after": "3600"})])
def test_a_long_outage_is_waited_out_within_the_deadline(long_table, response):
    api = FakeApi(lambda call: response if 0.3 < call.time < 3000 else completion())
    result = api.run(long_table, queries=100, deadline="8h", price=(0, 100), budget=1)
    assert result.status == "complete"
    assert result.spend.unconfirmed_usd < 0.5


def test_an_outage_ends_at_the_deadline(long_table):
    api = FakeApi(lambda call: failure(503))
    assert re.search("deadline passed.*HTTP 503", said(api.run(long_table, deadline="1h")))
    assert 3500 < api.calls[-1].time < 3600


def test_a_server_that_ignores_the_cap_and_states_no_usage_is_stopped(long_table):
    api = FakeApi(lambda call: completion("12345,67.89,red\n" * 500, usage=None))
    result = api.run(long_table, queries=500, price=(0, 100), budget=3, concurrency=64)
    assert (len(api.calls), result.status) == (1, "incomplete")
    assert result.spend.usd == result.spend.unconfirmed_usd == pytest.approx(0.8)
    assert "ignores the output cap" in said(result)


def test_a_folder_that_had_a_budget_keeps_it_and_says_so_before_it_sends(table, tmp_path):
    settings = {"price": (0, 100), "out": tmp_path / "run"}
    FakeApi().run(table, budget=0.02, **settings)
    api = FakeApi()

    async def calls_before_the_notice():
        async with api.prober().stream(row_audit(table, **settings)) as stream:
            notices = (event.notice.message async for event in stream if isinstance(event, Noticed))
            return [len(api.calls) async for message in notices if "--budget 0.02 stands" in message]

    assert run_virtually(calls_before_the_notice()) == [0]
    assert api.run(table, **settings).spend.usd <= 0.02


def test_a_model_that_refuses_every_request_stops_early_and_old_refusals_block_nothing(long_table, tmp_path):
    first = FakeApi(lambda call: failure(400, f"Odd request {call.number}."))
    result = first.run(long_table, queries=1000, out=tmp_path)
    assert len(first.calls) < 40
    assert "in a row were refused" in said(result)
    doomed = {call.text for call in first.calls}
    second = FakeApi(lambda call: failure(400) if call.text in doomed else completion())
    assert second.run(long_table, queries=1000, out=tmp_path).findings[0].outcomes["answered"] == 1000 - len(doomed)


def test_errors_that_differ_only_in_a_number_are_one_cause(table):
    def respond(call):
        if call.number < 10:
            return failure(400, "It is rare." if call.number < 3 else f"Slot {call.number} of 4096 is full.")
        return completion()

    assert "is full" in said(FakeApi(respond).run(table))


@pytest.mark.parametrize("concurrency", [None, 16])
def test_slots_that_share_a_context_get_fewer_requests_at_once(table, concurrency):
    api = FakeApi(lambda call: failure(500, "Context size has been exceeded.") if api.in_flight > 1 else completion())
    result = api.run(table, concurrency=concurrency, retries=0)
    assert result.findings[0].outcomes == {"answered": 40}
    assert result.spend.retries < 40  # 16, 8, 4 and 2 fail, and a few that were let in between.


def test_a_key_that_a_reply_echoes_is_stored_and_logged_nowhere(table, tmp_path, caplog):
    key = "sk-live-0123456789abcdef"
    api = FakeApi(lambda call: completion(f"Bad {key}", model=f"m-{key}") if call.number % 2 else failure(500, key))
    environ = {"COMPATIBLE_API_KEY": key, "COMPATIBLE_BASE_URL": "http://127.0.0.1:1/v1"}
    with caplog.at_level(logging.DEBUG):
        audit = row_audit(table, retries=20, out=tmp_path / "run")
        result = run_virtually(Prober(transport=httpx.MockTransport(api), environ=environ).run(audit))
    assert result.models[0].served_as == ("m-[key]",)
    assert "retry 1" in caplog.text
    assert key not in caplog.text
    assert not [path for path in (tmp_path / "run").iterdir() if key.encode() in path.read_bytes()]


def test_a_model_objects_traceback_is_logged(table, caplog):
    with caplog.at_level(logging.INFO, "prober"):
        run_sync(Audit(tables=table, models=Scripted(lambda request: request.no_such_field)))
    assert "request.no_such_field" in caplog.text


@pytest.mark.parametrize("settings", [{"queries": 10**9}, {"samples": 10**7}])
def test_a_plan_that_would_fill_the_memory_is_refused(settings):
    with pytest.raises(UsageError, match="1000000"):
        Audit(**settings)


def overwrite_a_page(path):
    with path.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)


def garble_the_plans(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE documents SET body = x'00ff00'")


@pytest.mark.parametrize(
    "damage",
    [overwrite_a_page, garble_the_plans, *(partial(Path.write_bytes, data=junk) for junk in (b"", b"junk" * 999))],
)
def test_a_damaged_store_is_named_and_no_other_folder_is_advised(table, tmp_path, damage):
    api = FakeApi()
    api.run(table, out=tmp_path / "run")
    damage(tmp_path / "run" / "run.sqlite")
    with pytest.raises(StoreError, match=r"is damaged.*keep it"):
        api.run(table, out=tmp_path / "run")
    assert len(api.calls) == 40


def test_a_folder_that_cannot_be_written_is_named(table):
    with pytest.raises(StoreError, match="a folder that you may write to"):
        FakeApi().run(table, out=table / "run")


def test_a_client_in_place_of_a_transport_is_explained():
    with pytest.raises(UsageError, match="AsyncHTTPTransport"):
        Prober(transport=httpx.AsyncClient())


@pytest.mark.parametrize("method", ["run", "estimate"])
def test_an_event_loop_other_than_asyncios_is_explained(table, method):
    with pytest.raises(UsageError, match="Under trio"):
        getattr(Prober(), method)(row_audit(table)).send(None)


def test_a_users_price_allows_for_the_fee_on_cache_writes(long_table):
    def respond(call):
        tokens = 2 * call.input_tokens + 80
        details = {"prompt_tokens_details": {"cache_write_tokens": tokens}}
        bills.append(tokens * 2.5 + 12 * 10)
        usage = {"prompt_tokens": tokens, "completion_tokens": 12, **details}
        return httpx.Response(200, json={**completion().json(), "usage": usage})

    bills = []
    result = FakeApi(respond).run(long_table, models="openai/m", queries=1000, price=(2, 10), budget=0.5)
    assert 0.49 < sum(bills) / 1e6 == pytest.approx(result.spend.usd)
    assert result.spend.usd <= 0.5
