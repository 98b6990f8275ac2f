"""A real scheduler and two worker processes, on loopback."""

import asyncio
import os
import signal
import socket
from dataclasses import replace

import psutil
import pytest
from distributed import Client, Queue

from prober import Prober, UsageError
from prober.audit import plans
from prober.audit.events import Found, Progress, Replied
from prober.audit.outputs import rescore
from prober.cluster.connection import check_version, local_cluster
from prober.cluster.relay import Relay
from prober.sandbox import Sandbox, SandboxSettings
from prober.service.schemas import Choices
from tests.kit import Scripted, audit_of, copycat, memorizer, table_text, write_table

PRICED = SandboxSettings(price_in=1, price_out=5)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def cluster():
    before = set(psutil.Process().children(recursive=True))
    async with local_cluster({"PATH": os.environ["PATH"]}, workers=2) as address:
        yield address
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def tables(tmp_path):
    for seed in range(4):
        write_table(tmp_path / "tables" / f"folder-{seed % 2}" / f"table-{seed // 2}.csv", seed)
    return tmp_path / "tables"


@pytest.fixture
def planned_here(monkeypatch):
    made, encode = [], plans.encode_plans
    monkeypatch.setattr(plans, "encode_plans", lambda *parts: made.append(parts) or encode(*parts))
    return made


async def test_a_cluster_gives_the_result_of_one_process_and_resumes_without_one(
    cluster, tables, tmp_path, planned_here
):
    write_table(tables / "copy.csv", seed=3)
    (tables / "empty.csv").touch()
    (corpus := tmp_path / "notes").mkdir()
    (corpus / "a.txt").write_text("".join(f"Write to Ann at ann{n}@example.org about order {n}.\n" for n in range(30)))
    async with Sandbox(memorizer(table_text(1), (corpus / "a.txt").read_text()), PRICED) as sandbox:
        settings = {"corpus": corpus, "probes": ["row-completion", "pii"], "queries": 20, "price": "1,5", "budget": 9}
        alone = await Prober().run(audit_of(sandbox, tables, **settings))
        sent, out = sandbox.stats.requests, tmp_path / "run"
        planned_here.clear()
        async with Prober().stream(audit_of(sandbox, tables, cluster=cluster, out=out, **settings)) as stream:
            events = [event async for event in stream]
            result = await stream.result()
        assert result == alone == await rescore(out)
        resumed = await Prober().run(audit_of(sandbox, tables, out=out, **settings))
        assert (resumed.verdicts, resumed.findings, resumed.spend) == (alone.verdicts, alone.findings, alone.spend)
        assert sandbox.stats.requests == 2 * sent
    assert not planned_here
    assert any(finding.verdict == "evidence" for finding in result.findings)
    assert sum(isinstance(event, Replied) for event in events) == sent
    assert sum(isinstance(event, Found) for event in events) == len(result.findings)
    assert [event for event in events if isinstance(event, Progress)][-1].done == sent


@pytest.mark.parametrize("from_headers", [False, True])
async def test_workers_together_keep_to_the_rate_limit(cluster, tables, tmp_path, from_headers):
    (limits := tmp_path / "limits.toml").write_text("" if from_headers else "[compatible]\nrequests_per_minute = 2400")
    async with Sandbox(copycat, SandboxSettings(requests_per_minute=2400, window=1, rate_headers=from_headers)) as box:
        result = await Prober().run(audit_of(box, tables, cluster=cluster, limits=limits, queries=20))
    assert (result.status, box.stats.answered, box.stats.throttled) == ("complete", 80, 0)


async def test_a_short_budget_is_held_spread_and_used(cluster, tables):
    async with Sandbox(copycat, PRICED) as sandbox:
        whole = await Prober().run(audit_of(sandbox, tables, price="1,5"))
    cap = whole.spend.usd / 2
    async with (
        Sandbox(copycat, PRICED) as sandbox,
        Prober().stream(audit_of(sandbox, tables, cluster=cluster, price="1,5", budget=cap)) as stream,
    ):
        asked = [event.subject async for event in stream if isinstance(event, Replied)]
        result = await stream.result()
    assert 0.9 * cap < sandbox.stats.usd <= cap
    assert (result.status, result.spend.unconfirmed_usd) == ("incomplete", 0)
    assert result.spend.usd == pytest.approx(float(sandbox.stats.usd))
    assert all(asked.count(source.name) >= 15 for source in result.setup.subjects)


@pytest.mark.parametrize("how", ["stop", "cancel", "deadline"])
async def test_a_run_cut_short_keeps_its_replies_and_returns_its_grants(cluster, tables, tmp_path, how):
    async with Sandbox(copycat, replace(PRICED, latency=0.1)) as sandbox:
        settings = {"price": "1,5", "budget": 9, "concurrency": 2, "deadline": 1.5 if how == "deadline" else None}
        async with Prober().stream(audit_of(sandbox, tables, cluster=cluster, out=tmp_path, **settings)) as stream:
            async for event in stream:
                if isinstance(event, Replied) and how == "stop":
                    stream.stop()
                elif isinstance(event, Replied) and how == "cancel":
                    break
    result = await rescore(tmp_path)
    assert (result.status, result.spend.unconfirmed_usd) == ("incomplete", 0)
    assert result.spend.usd == pytest.approx(float(sandbox.stats.usd))
    assert sandbox.stats.peak_in_flight <= 2


async def test_a_task_that_nobody_waits_for_frees_its_worker(cluster):
    def call_in_vain():
        Relay("unanswered").call("tallies")

    async with Client(cluster, asynchronous=True, set_as_default=False) as client:
        inbox = await Queue("unanswered", client)
        future = client.submit(call_in_vain)
        await inbox.get()
        await future.cancel()
        async with asyncio.timeout(20):
            while any((await client.run(lambda dask_worker: dask_worker.state.executing_count)).values()):
                await asyncio.sleep(0.1)


async def test_what_cannot_run_is_refused_before_anything_is_sent(cluster, tables, tmp_path):
    (bad := tmp_path / "bad.csv").touch()
    async with Sandbox(copycat) as sandbox:
        for named, settings, message in [
            ([tables, bad], {}, str(bad)),
            (tables, {"batch": True}, "Leave out --batch"),
            (tables, {"models": [Scripted()]}, "model object"),
            (tables, {"models": ["openai/m"], "model_settings": {"openai/m": {"api_key_env": "KEY"}}}, "On the worker"),
        ]:
            with pytest.raises(UsageError, match=message):
                await Prober(environ={"KEY": "stays here"}).run(audit_of(sandbox, named, cluster=cluster, **settings))
        with socket.socket() as silent, pytest.raises(UsageError, match="No Dask scheduler answers"):
            silent.bind(("127.0.0.1", 0))
            await Prober().run(audit_of(sandbox, tables, cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}"))
    assert sandbox.stats.requests == 0


def test_a_worker_with_another_version_is_refused():
    with pytest.raises(UsageError, match=r"has Prober 1\. Install Prober 2"):
        check_version("1", "2", "w")


def test_the_service_s_clients_cannot_name_a_cluster():
    with pytest.raises(ValueError, match="cluster"):
        Choices(models=["m"], cluster="local")


async def test_a_local_cluster_listens_on_loopback_only(cluster):
    sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


async def test_a_run_outlives_a_killed_worker_whose_grant_stays_charged(cluster, tables):
    async with Client(cluster, asynchronous=True, set_as_default=False) as client:
        victim = min((await client.run(os.getpid)).values())
    async with Sandbox(copycat, replace(PRICED, latency=0.05)) as sandbox:
        audit = audit_of(sandbox, tables, cluster=cluster, price="1,5", budget=9, concurrency=4)
        run = asyncio.create_task(Prober().run(audit))
        while sandbox.stats.peak_in_flight < 3 and not run.done():
            await asyncio.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        result = await run
    assert result.status == "complete"
    assert 160 <= sandbox.stats.requests <= 162
    assert result.spend.unconfirmed_usd > float(sandbox.stats.usd) / 8
    assert result.spend.usd >= sandbox.stats.usd
