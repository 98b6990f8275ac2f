import asyncio
import dataclasses
import gc
import json
import os
import subprocess
import sys

import anyio
import pytest

import prober
from prober import Audit, Found, Noticed, Prober, Progress, Replied, UsageError
from prober.sandbox import Sandbox, SandboxSettings
from tests.kit import Scripted, audit_of, copycat, own_threads, write_table


def test_the_public_names():
    assert " ".join(prober.__all__) == (
        "Audit AuditCallback "
        "Benchmark Bets Context Corpus Describe Estimate Event Finding Found Gate HFModel HeldOut Manifest "
        "Message Model ModelEstimate ModelSummary NotTestable Notice Noticed Probe ProbeError Prober ProberError "
        "Progress Ranks Replied Reply Request Result Review Savings Score Scorecard Setup Source Spend StoreError "
        "Stream Table Token Trial Usage UsageError Verdict __version__ run_sync"
    )
    assert all(hasattr(prober, name) for name in prober.__all__)


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, prober.cli.app; print([m for m in ('numpy', 'pydantic', 'aiohttp') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_a_stream_gives_replies_findings_and_progress(table):
    async with Sandbox(copycat) as sandbox, Prober() as p, p.stream(audit_of(sandbox, table)) as stream:
        events = [event async for event in stream]
        result = await stream.result()
    replies = [event for event in events if isinstance(event, Replied)]
    assert {(each.subject, each.probe, each.outcome) for each in replies} == {
        ("parts.csv", "row-completion", "answered")
    }
    assert len(replies) == 40
    assert tuple(event.finding for event in events if isinstance(event, Found)) == result.findings
    assert isinstance(events[-1], Progress)
    assert (events[-1].done, events[-1].total) == (40, 40)


async def test_a_bad_file_in_a_folder_is_reported_first_and_stops_nothing(table):
    table.with_name("broken.csv").touch()
    async with Prober().stream(Audit(tables=table.parent, models=Scripted())) as stream:
        events = [event async for event in stream if not isinstance(event, Progress)]
        result = await stream.result()
    assert isinstance(events[0], Noticed)
    assert "broken.csv" in events[0].notice.message
    assert (result.status, [verdict.subject for verdict in result.verdicts]) == ("incomplete", ["parts.csv"])


def open_files():
    gc.collect()
    return len(os.listdir("/dev/fd"))  # noqa: PTH208


async def cancel_with_asyncio(work, moment):
    task = asyncio.ensure_future(work)
    await moment.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def cancel_with_anyio(work, moment):
    async def host():
        await work

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(host)
        await moment.wait()
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("cancel", [cancel_with_asyncio, cancel_with_anyio])
async def test_cancelling_keeps_the_replies_and_leaves_nothing_behind(table, tmp_path, cancel):
    asked, moment = [], asyncio.Event()

    def note(request):
        asked.append(request)
        if len(asked) == 12:
            moment.set()

    before = own_threads(), asyncio.all_tasks(), open_files()
    async with Sandbox(copycat, SandboxSettings(latency=0.02), on_request=note) as sandbox:
        audit = audit_of(sandbox, table, concurrency=4, out=tmp_path / "run")
        await cancel(Prober().run(audit), moment)
        assert len(asked) < 40
        result = await Prober().run(audit)
    await asyncio.sleep(0)
    assert len(asked) == result.spend.requests == 40
    assert (own_threads(), asyncio.all_tasks(), open_files()) == before


async def test_leaving_a_stream_early_gives_up_on_a_silent_model(table):
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Event().wait()

    tasks = asyncio.all_tasks()
    async with Prober().stream(Audit(tables=table, models=Scripted(never))):
        await asked.wait()
    assert asyncio.all_tasks() == tasks


async def test_stopping_gives_a_partial_result(table):
    audit = Audit(tables=table, models=Scripted(), probes="row-completion", concurrency=1)
    async with Prober().stream(audit) as stream:
        async for event in stream:
            if isinstance(event, Replied):
                asyncio.get_running_loop().call_soon(stream.stop)
        result = await stream.result()
    assert (result.status, result.verdicts[0].verdict) == ("incomplete", "inconclusive")


async def test_run_sync_works_inside_a_running_loop(table):
    assert prober.run_sync(Audit(tables=table, models=Scripted())).spend.requests > 0


def test_without_out_nothing_is_written_or_printed(table, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    prober.run_sync(Audit(tables=table, models=Scripted()))
    assert sorted(tmp_path.rglob("*")) == before
    assert capfd.readouterr() == ("", "")


def test_the_result_is_frozen_and_is_what_the_folder_holds(table, tmp_path):
    result = prober.run_sync(Audit(tables=table, models=Scripted(), out=tmp_path / "run"))
    assert json.loads((tmp_path / "run/results.json").read_text()) == json.loads(result.to_json())
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.status = "complete"


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"querys": 5}, "Did you mean 'queries'"),
        ({"alpha": 2}, "alpha cannot be 2"),
        ({"mode": "instruct"}, "'chat' or 'base'"),
        ({"deadline": "soon"}, "such as 90s"),
        ({"budget": float("nan")}, "budget"),
        ({"price": "3"}, "IN,OUT"),
        ({"model_settings": {"m": {"base_ulr": "x"}}}, "Did you mean 'base_url'"),
        ({"table_settings": {"part.csv": {}}}, "Did you mean 'parts.csv'"),
        ({"probes": "canary"}, "needs --canaries"),
        ({"models": []}, "--model"),
        ({"models": ["ngram/a", "ngram/a"]}, "named twice"),
        ({"models": ["ngram/a", "ngram/b"], "price": "1,2"}, "MODEL=IN,OUT"),
    ],
)
def test_a_mistake_names_its_fix(table, settings, fix):
    with pytest.raises(UsageError, match=fix):
        prober.run_sync(Audit(**{"tables": table, "models": Scripted(), **settings}))


async def test_a_model_that_cancels_itself_fails_its_query(table):
    def cancelled(request):
        raise asyncio.CancelledError

    result = await Prober().run(Audit(tables=table, models=Scripted(cancelled), probes="header", retries=0))
    assert result.findings[0].outcomes == {"error": 4}


async def test_an_earlier_commands_results_do_not_outlive_a_cancelled_run(table, tmp_path):
    await Prober().run(Audit(tables=table, models=Scripted(), out=tmp_path / "run"))
    async with Prober().stream(Audit(tables=table, models=Scripted(), out=tmp_path / "run")) as stream:
        async for event in stream:
            if isinstance(event, Replied):
                break
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"])
def test_a_large_table_gets_the_same_plan_in_a_child_process_or_without_one(table, monkeypatch, python):
    in_thread, elsewhere = Scripted(), Scripted()
    prober.run_sync(Audit(tables=table, models=in_thread, concurrency=1))
    monkeypatch.setattr("prober.audit.planning._LARGE_BYTES", 0)
    monkeypatch.setattr(sys, "executable", python)
    table.with_name("empty.csv").touch()
    result = prober.run_sync(Audit(tables=table.parent, models=elsewhere, concurrency=1))
    assert elsewhere.asked == in_thread.asked
    assert "is empty" in result.notices[0].message


async def test_a_sweep_is_planned_side_by_side_yet_in_order_and_a_bad_file_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("prober.audit.run._SUBJECTS_WORTH_A_PROCESS", 2)
    tables = [write_table(tmp_path / f"{seed}.csv", seed=seed) for seed in range(6)]
    # The first pool starts the resource trackers, which serve the whole process.
    await Prober().estimate(Audit(tables=tables, models=Scripted(), probes="header"))
    before = own_threads(), asyncio.all_tasks(), open_files()
    result = await Prober().run(Audit(tables=tables, models=Scripted(), probes="header"))
    assert [verdict.subject for verdict in result.verdicts] == [table.name for table in tables]
    tables[1].write_text("")
    with pytest.raises(UsageError, match=r"1\.csv"):
        await Prober().run(Audit(tables=tables, models=Scripted()))
    assert (own_threads(), asyncio.all_tasks(), open_files()) == before
