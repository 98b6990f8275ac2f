import asyncio
import shutil
from dataclasses import replace

import pytest

from prober import Audit, run_sync
from prober.audit.outputs import rescore
from prober.subjects import sources
from tests.fake_api import FakeApi, completion, failure
from tests.kit import Scripted, write_table


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def test_only_the_errors_are_sent_again(long_table, out):
    FakeApi(lambda call: failure(400) if call.number % 10 == 0 else completion()).run(long_table, queries=100, out=out)
    second, third = FakeApi(), FakeApi()
    resumed = second.run(long_table, queries=100, out=out)
    assert len(second.calls) == 10
    assert replace(third.run(long_table, queries=100, out=out), notices=()) == replace(resumed, notices=())
    assert third.calls == []
    assert resumed.findings == FakeApi().run(long_table, queries=100).findings


@pytest.mark.parametrize(
    "change",
    [
        {"models": "compatible/other"},
        {"temperature": 0.5},
        {"base_url": "http://127.0.0.1:3/v1"},
        {"system_prompt": "Go on."},
        {"model_settings": {"compatible/m": {"extra_body": {"top_k": 1}}}},
    ],
)
def test_no_reply_is_reused_for_another_request(table, out, change):
    FakeApi().run(table, out=out)
    api = FakeApi()
    api.run(table, out=out, **change)
    assert len(api.calls) == 40


def test_a_changed_file_is_asked_about_afresh(table, out):
    FakeApi().run(table, out=out)
    write_table(table, seed=1)
    api = FakeApi()
    api.run(table, out=out)
    assert len(api.calls) == 40


def test_more_queries_tables_or_models_change_no_earlier_prompt(long_table, table, out):
    FakeApi().run(long_table, out=out)
    api = FakeApi()
    api.run([table, long_table], models=["compatible/new", "compatible/m"], queries=50, out=out)
    assert sum(call.model == "m" for call in api.calls) == 50 + 10


def test_a_copy_of_a_table_costs_nothing(table):
    shutil.copy(table, table.with_name("copy.csv"))
    api = FakeApi()
    result = api.run(table.parent)
    assert len(api.calls) == 40
    assert [finding.outcomes for finding in result.findings] == [{"answered": 40}] * 2


def test_a_table_is_read_once_for_all_models_and_not_on_resume(table, out, monkeypatch):
    reads = []
    monkeypatch.setattr(
        "prober.audit.subjects.read_table", lambda *given: reads.append(1) or sources.read_table(*given)
    )
    for _ in range(2):
        FakeApi().run(table, models=["compatible/a", "compatible/b"], out=out)
    assert len(reads) == 1


@pytest.mark.parametrize(("first", "second", "asked"), [(None, None, 10), ("v1", "v1", 0), ("v1", "v2", 10)])
def test_an_objects_replies_are_reused_only_for_the_same_revision(table, out, first, second, asked):
    for revision in (first, second):
        model = Scripted(revision=revision)
        run_sync(Audit(tables=table, models=model, probes="row-completion", queries=10, out=out))
    assert len(model.asked) == asked


def test_a_run_is_scored_again_from_its_folder_alone(table, out):
    result = FakeApi(lambda call: failure(401) if call.number > 30 else completion()).run(table, probes=[], out=out)
    table.unlink()
    assert asyncio.run(rescore(out)) == result
