"""A stored reply is never taken for a fresh one, and a server's error is never kept as a reply."""

import re

import pytest

from tests.fake_api import FakeApi, completion, failure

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
