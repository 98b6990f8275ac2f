"""A folder's cap is never reset in silence, and what was paid for is never hidden."""

import asyncio
import json
import shutil

import pytest

from prober import Audit, Prober, StoreError, UsageError
from prober.audit.outputs import rescore
from prober.audit.queries import export
from prober.cli.app import invoke
from prober.store.schema import Tally
from prober.store.store import open_store
from tests.fake_api import FakeApi, completion, failure
from tests.kit import Scripted, copycat, write_table
from tests.store.stored_runs import FIXTURES, next_row

PRICE = (0, 100)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def leaky(answers=10**6):
    return FakeApi(lambda call: completion(next_row(call)) if call.number < answers else failure(401))


def clean(answers=10**6):
    return FakeApi(lambda call: completion() if call.number < answers else failure(401))


def as_if_killed(folder, copy, leave_out):
    """Copies the folder while a writer, which has just spent a dollar, has it open."""

    async def spend():
        async with open_store(folder) as store:
            store.add_to_tally(1, Tally(nanos=10**9))
            await store.committed()
            shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(*leave_out))

    asyncio.run(spend())
    return copy


@pytest.mark.parametrize(
    ("left_out", "words"),
    [
        (["run.sqlite*"], "is missing"),
        (["run.sqlite*", "results.json"], "is missing"),
        (["run.sqlite*", "run.witness"], "is missing"),
        (["run.sqlite", "run.witness", "results.json"], "is missing"),
        (["*-wal", "*-shm", "results.json"], "without run.sqlite-wal"),
        (["*-wal", "*-shm", "results.json", "run.witness", ".*"], "without run.sqlite-wal"),
    ],
)
def test_a_folder_that_lost_its_store_or_its_log_is_refused(table, out, tmp_path, left_out, words):
    FakeApi().run(table, out=out)
    copy, api = as_if_killed(out, tmp_path / "copy", left_out), FakeApi()
    for _ in range(2):
        with pytest.raises(StoreError, match=f"{words}.*afresh on purpose.*another --out"):
            api.run(table, out=copy, queries=50)
        with pytest.raises(StoreError, match=words):
            asyncio.run(rescore(copy, rewrite=True))
    assert api.calls == []


@pytest.mark.parametrize("left_out", [[], ["run.witness"], ["*-shm", ".*"]])
def test_a_copy_with_its_log_goes_on(table, out, tmp_path, left_out):
    FakeApi().run(table, out=out)
    assert FakeApi().run(table, out=as_if_killed(out, tmp_path / "copy", left_out)).spend.usd == 1


@pytest.mark.parametrize("origin", ["backup", "other folder", "older release"])
def test_another_store_in_its_place_is_refused_until_the_witness_is_emptied(table, out, tmp_path, origin):
    FakeApi().run(table, out=out, queries=5)
    shutil.copy(out / "run.sqlite", tmp_path / "backup")
    FakeApi().run(table, out=out, queries=10)
    FakeApi().run(table, out=tmp_path / "other", concurrency=1)
    stores = {"other folder": tmp_path / "other/run.sqlite", "older release": FIXTURES / "run-format-2.sqlite"}
    shutil.copy(stores.get(origin, tmp_path / "backup"), out / "run.sqlite")
    with pytest.raises(StoreError, match=r"older copy.*run\.witness an empty file"):
        FakeApi().run(table, out=out)
    (out / "run.witness").write_text("")
    assert FakeApi().run(table, out=out).status == "complete"


def test_the_cap_stands_for_a_command_that_sets_none(table, out):
    api = FakeApi()
    api.run(table, out=out, price=PRICE, budget=0.02)
    result = api.run(table, out=out, price=PRICE)
    assert (result.status, len(api.calls) / 1000 <= 0.02) == ("incomplete", True)
    assert any("--budget 0.02 stands" in notice.message for notice in result.notices)
    with pytest.raises(UsageError, match=r"--budget 0\.02 stands.*--price"):
        api.run(table, out=out)
    assert api.run(table, out=out, price=PRICE, budget=1).status == "complete"
    assert FakeApi().run(table, out=out).status == "complete"  # With nothing to send, it needs no price.


def held(out):
    (finding,) = asyncio.run(rescore(out, everything=True)).findings
    asyncio.run(export(out, file := out.with_name("rows.jsonl"), everything=True))
    assert sum(json.loads(line)["hits"] for line in file.read_text().splitlines()) == finding.hits
    return finding.verdict, finding.hits, finding.outcomes


@pytest.mark.parametrize(
    "again",
    [
        {"fresh": True},
        {"seed": 1, "system_prompt": "Go on."},
        {"model_settings": {"compatible/m": {"extra_body": {"top_k": 1}}}},
    ],
)
@pytest.mark.parametrize("answers", [0, 5, 32])
def test_evidence_stands_until_a_new_finding_has_its_answers(table, out, again, answers):
    leaky().run(table, out=out)
    for _ in range(1 + ("fresh" in again)):
        result = clean(answers).run(table, out=out, concurrency=1, **again)
        assert result.verdicts[0].verdict != "evidence"
        assert any("report --all" in notice.message for notice in result.notices)
        assert held(out) == ("evidence", 40, {"answered": 40})
    result = clean().run(table, out=out, **{**again, "fresh": False})
    assert held(out) == (result.findings[0].verdict, result.findings[0].hits, {"answered": 40})


def test_fresh_with_the_budget_spent_hides_nothing_from_the_commands(table, out, capsys):
    spent = leaky().run(table, out=out, price=PRICE).spend.usd
    api = leaky()
    result = api.run(table, out=out, price=PRICE, budget=spent, fresh=True, fail_on_evidence=True)
    assert (api.calls, result.findings[0].outcomes) == ([], {"not-run": 40})
    assert any("leave out --fresh" in notice.message for notice in result.notices)
    assert invoke(["report", str(out), "--all"]) == 1
    capsys.readouterr()
    invoke(["compare", str(out), str(out), "--all", "--json"])
    assert json.loads(capsys.readouterr().out)["verdicts"][0]["after"]["verdict"] == "evidence"


def test_evidence_that_was_replaced_does_not_come_back_and_an_old_all_clear_passes_no_gate(table, out):
    for api in (leaky(), clean(), clean(0)):
        api.run(table, out=out, fresh=True, fail_on_evidence=True)
    assert held(out) == ("no-evidence", 0, {"answered": 40})
    assert asyncio.run(rescore(out, everything=True)).gates[0].status == "undecided"


def test_one_clean_answer_does_not_replace_evidence(table, out):
    leaky().run(table, out=out)
    clean().run(table, out=out, fresh=True, queries=12)
    assert held(out) == ("evidence", 40, {"answered": 40})


def test_an_old_all_clear_covers_no_new_hits(table, out):
    clean().run(table, out=out)
    leaky(1).run(table, out=out, fresh=True, concurrency=1)
    assert held(out)[1] == 1


def test_fresh_leaves_the_other_subjects_their_replies(table, out, tmp_path):
    other = write_table(tmp_path / "other.csv", seed=2)
    leaky().run([table, other], out=out)
    clean(0).run(table, out=out, fresh=True)
    assert [each.outcomes for each in asyncio.run(rescore(out, everything=True)).findings] == [{"answered": 40}] * 2
    (api := FakeApi()).run(other, out=out)
    assert api.calls == []


async def test_a_report_writes_nothing_beside_a_live_run(table, out):
    seen = []

    async def respond(request):
        if not seen:
            seen.append(await rescore(out, rewrite=True))
            seen.append({path.suffix for path in out.iterdir()})
        return copycat(request)

    await Prober().run(Audit(tables=table, models=Scripted(respond), probes="header", concurrency=1, out=out))
    assert "no file was rewritten" in seen[0].notices[-1].message
    assert seen[1].isdisjoint({".json", ".csv", ".md", ".html"})
