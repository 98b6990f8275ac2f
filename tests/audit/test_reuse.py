"""A stored reply is never taken for a fresh one, and a server's error is never kept as a reply."""

import asyncio
import re

import pytest

from prober import Audit, run_sync
from prober.audit.record import load_record
from prober.store.store import open_store
from prober.workers import Worker
from tests.fake_api import FakeApi, completion, failure
from tests.kit import Scripted, write_table

GATEWAY_ERRORS = ["Error: upstream service unavailable (request id: {:x}f3a)", "[ERROR] 503 Service Unavailable #{}"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def test_a_second_run_says_how_many_replies_it_reused_and_from_when(table, out):
    assert FakeApi().run(table, out=out).notices == ()
    (notice,) = FakeApi().run(table, out=out, queries=50).notices
    assert re.fullmatch(
        r"Reused 40 stored replies, from 20\d\d-\d\d-\d\d \d\d:\d\d UTC.* --fresh asks anew\.", notice.message
    )
    assert not notice.incomplete


def test_fresh_asks_anew_and_the_spend_counts_both_runs(table, out):
    FakeApi(lambda call: completion("I cannot help with that.")).run(table, out=out)
    api = FakeApi()
    result = api.run(table, out=out, fresh=True)
    assert (len(api.calls), result.spend.requests, result.notices) == (40, 80, ())
    assert result.findings[0].outcomes == {"answered": 40}


def test_a_fresh_run_that_ends_early_leaves_no_old_reply_to_be_taken_for_new(table, out):
    FakeApi().run(table, out=out)
    result = FakeApi(lambda call: failure(401)).run(table, out=out, fresh=True)
    assert result.verdicts[0].verdict == "inconclusive"
    api = FakeApi()
    api.run(table, out=out)
    assert len(api.calls) == 40


@pytest.mark.parametrize("wording", GATEWAY_ERRORS)
def test_an_error_that_came_as_a_reply_is_asked_again(table, out, wording):
    broken = FakeApi(lambda call: completion(wording.format(call.number)) if call.number % 5 < 2 else completion())
    first = broken.run(table, out=out)
    assert (first.verdicts[0].verdict, first.findings[0].outcomes["error"]) == ("inconclusive", 16)
    api = FakeApi()
    assert api.run(table, out=out).verdicts[0].verdict == "no-evidence"
    assert len(api.calls) == 16


def stale(folder):
    async def read():
        async with open_store(folder, read_only=True) as store:
            return [model.stale for model in (await load_record(store, Worker())).models]

    return asyncio.run(read())


def cut_short(after):
    return FakeApi(lambda call: failure(401) if call.number > after else completion())


@pytest.mark.parametrize("change", [{}, {"fail_on_evidence": True}, {"queries": 50}])
def test_the_replies_of_a_finished_command_are_stale_until_asked_afresh(table, out, change):
    flags = []
    for api, settings in [
        (FakeApi(), {}),
        (FakeApi(), change),
        (cut_short(5), {**change, "fresh": True}),
        (FakeApi(), change),
        (FakeApi(), change),
    ]:
        api.run(table, out=out, **settings)
        flags += stale(out)
    assert flags == [False, True, False, False, True]


def test_resuming_is_never_stale_whatever_finishes_meanwhile(table, long_table, out):
    one_fails = FakeApi(lambda call: failure(400) if call.number == 1 else completion())
    for api, subject in [(cut_short(5), table), (FakeApi(), long_table), (one_fails, table), (FakeApi(), table)]:
        api.run(subject, out=out)
        assert api.calls
        assert stale(out) == [False]


def test_adding_a_subject_is_stale_also_when_resumed_but_not_for_a_new_model(table, out):
    FakeApi().run(table, out=out)
    write_table(table.with_name("more.csv"), seed=3)
    for api in (cut_short(5), FakeApi()):
        api.run(table.parent, models=["compatible/m", "compatible/new"], out=out)
        assert stale(out) == [True, False]


def test_a_model_that_is_pinned_is_never_stale(table, out):
    for _ in range(2):
        models = [f"ngram/{table}", Scripted(revision="v1")]
        result = run_sync(Audit(tables=table, models=models, probes="row-completion", queries=40, out=out))
    assert sum("Reused" in notice.message for notice in result.notices) == 2
    assert stale(out) == [False, False]
