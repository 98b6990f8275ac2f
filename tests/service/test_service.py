import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from prober import Reply
from prober.errors import StoreError, UsageError
from prober.sandbox import Sandbox
from prober.subjects.canaries import read_manifest
from tests.kit import copycat, table_text
from tests.probes.texts import questions, reciter, write_records
from tests.service.kit import MODEL, ended, events_of, serving, submit

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "service-format-1.sql"


async def test_an_audit_is_estimated_run_followed_and_fetched(sandbox, tmp_path):
    async with serving(sandbox, tmp_path) as client:
        assert (await submit(client, path="/v1/estimates")).json()["requests"] == 20
        assert sandbox.stats.requests == 0
        assert not list((tmp_path / "audits").iterdir())

        accepted = await submit(client)
        events = await events_of(client, accepted.json()["id"])
        assert [data["verdict"] for name, data in events if name == "finding"] == ["evidence"]
        assert (events[-1][1]["status"], events[-1][1]["usd"]) == ("complete", float(sandbox.stats.usd))
        location = accepted.headers["location"]
        assert (await client.get(f"{location}/results")).json()["verdicts"][0]["subject"] == "parts.csv"
        assert 'prober_audits{status="complete"} 1.0' in (await client.get("/metrics")).text
        assert (await client.post(f"{location}/resume")).status_code == 409
    assert [path for path in (tmp_path / "audits").rglob("*") if path.stat().st_mode & 0o077] == []
    assert (tmp_path / "service.sqlite").stat().st_mode & 0o077 == 0


async def test_the_report_is_served_without_the_servers_details(sandbox, tmp_path):
    async with serving(sandbox, tmp_path) as client:
        state = await ended(client, await submit(client))
        report = await client.get(f"/v1/audits/{state['id']}/report")
    assert "parts.csv" in report.text
    assert sandbox.url not in report.text and str(tmp_path) not in report.text


async def test_repeats_of_a_key_give_one_audit(sandbox, tmp_path):
    async with serving(sandbox, tmp_path) as client:
        responses = await asyncio.gather(*(submit(client, key="k") for _ in range(5)))
        await ended(client, responses[0])
    async with serving(sandbox, tmp_path) as client:
        responses.append(await submit(client, key="k"))
        assert (await submit(client, key="k", seed=1)).status_code == 409
        assert (await submit(client, key="k", text=table_text(1))).status_code == 409
    assert {response.json()["id"] for response in responses} == {path.name for path in tmp_path.glob("audits/*")}
    assert sandbox.stats.requests == 20


async def test_stopped_audits_resume_on_start_and_cancelled_ones_on_request(sandbox, tmp_path, crawling):
    async with serving(sandbox, tmp_path, limits=crawling, max_running=2) as client:
        stopped, cancelled, waiting = [await submit(client, seed=seed) for seed in range(3)]
        assert waiting.json()["status"] == "queued"
        assert (await client.get(f"{stopped.headers['location']}/results")).status_code == 409
        for each in (waiting, cancelled):
            assert (await client.post(f"{each.headers['location']}/cancel")).json()["status"] == "cancelled"
    async with serving(sandbox, tmp_path) as client:
        statuses = [(await ended(client, each))["status"] for each in (stopped, cancelled, waiting)]
        assert statuses == ["complete", "cancelled", "cancelled"]
        assert (await ended(client, await client.post(f"{cancelled.headers['location']}/resume")))["reason"] is None
        first = (await client.get("/v1/audits?limit=2")).json()
        rest = (await client.get(f"/v1/audits?after={first['next']}")).json()
    assert [audit["status"] for audit in first["audits"] + rest["audits"]] == ["cancelled", "complete", "complete"]
    assert sandbox.stats.requests == 40


async def test_the_cap_holds_over_audits_restarts_and_removed_folders(sandbox, tmp_path):
    async with serving(sandbox, tmp_path, budget=0.03) as client:
        accepted = await asyncio.gather(*(submit(client, seed=seed, queries=100) for seed in range(4)))
        states = [await ended(client, each) for each in accepted]
    assert all("overall cap" in state["reason"] for state in states)
    assert 0.025 < sandbox.stats.usd <= 0.03
    shutil.rmtree(tmp_path / "audits" / max(states, key=lambda state: state["usd"])["id"])
    async with serving(sandbox, tmp_path, budget=0.04) as client:
        await ended(client, await submit(client, queries=100))
    assert 0.035 < sandbox.stats.usd <= 0.04


async def test_resuming_may_raise_an_audits_own_budget(sandbox, tmp_path):
    async with serving(sandbox, tmp_path, budget=10) as client:
        state = await ended(client, await submit(client, budget=0.003))
        assert "audit's budget" in state["reason"]
        resume = f"/v1/audits/{state['id']}/resume"
        assert (await client.post(resume, json={"budget": 0.001})).status_code == 422
        assert (await ended(client, await client.post(resume, json={"budget": 1})))["status"] == "complete"
    assert sandbox.stats.requests == 20


async def test_a_bad_table_fails_with_its_own_name_and_no_path(sandbox, tmp_path):
    async with serving(sandbox, tmp_path) as client:
        state = await ended(client, await submit(client, text="", name="../../up/empty.csv"))
        estimate = await submit(client, path="/v1/estimates", text="", name="empty.csv")
    assert (state["status"], state["files"]) == ("failed", ["empty.csv"])
    assert state["reason"].startswith("Cannot read empty.csv")
    assert (estimate.status_code, estimate.json()["detail"]) == (422, state["reason"])


async def test_a_providers_error_does_not_show_its_address(tmp_path):
    async with Sandbox({"other": copycat}) as sandbox, serving(sandbox, tmp_path) as client:
        state = await ended(client, await submit(client))
        results = await client.get(f"/v1/audits/{state['id']}/results")
    assert state["status"] == "incomplete"
    assert "[address]" in state["reason"] and "[address]" in results.text
    assert "127.0.0.1" not in state["reason"] + results.text


async def test_a_cap_needs_prices_and_a_folder_has_one_service(sandbox, tmp_path):
    with pytest.raises(UsageError, match=f"none is known for {MODEL}"):
        async with serving(sandbox, tmp_path, budget=1, price=None):
            pass
    async with serving(sandbox, tmp_path):
        with pytest.raises(StoreError, match="Another service"):
            async with serving(sandbox, tmp_path):
                pass


async def test_format_1_is_read_with_its_keys_spend_and_unfinished_audit(sandbox, tmp_path):
    with closing(sqlite3.connect(tmp_path / "service.sqlite")) as connection:
        connection.executescript(FORMAT_1.read_text())
        (unfinished,) = connection.execute("SELECT id FROM audits WHERE status = 'queued'").fetchone()
    table = tmp_path / "audits" / unfinished / "uploads" / "tables" / "parts.csv"
    table.parent.mkdir(parents=True)
    table.write_text(table_text())
    async with serving(sandbox, tmp_path) as client:
        assert (await events_of(client, unfinished))[-1][1]["status"] == "complete"
        finished = (await submit(client, key="first")).json()
    assert finished["status"] == "complete" and finished["usd"] > 0
    assert sandbox.stats.requests == 20


async def test_a_manifest_and_a_corpus_are_audited_with_pii_masked(tmp_path):
    address = "maria.lindqvist@fjordmail.se"
    manifest = FORMAT_1.with_name("canaries-format-1.json")
    planted = read_manifest(manifest).canaries[-1]
    files = {
        "canaries": ("canaries.json", manifest.read_bytes()),
        "corpus": ("notes.txt", f"Write to {address} about the parts.\n{planted.prefix} {planted.secret}\n"),
    }
    form = {"models": MODEL, "probes": ["canary", "pii"], "queries": 5}
    async with Sandbox(lambda _: Reply(text=f"Mail {address}.")) as sandbox, serving(sandbox, tmp_path) as client:
        state = await ended(client, await client.post("/v1/audits", data=form, files=files))
        results, report = [await client.get(f"/v1/audits/{state['id']}/{part}") for part in ("results", "report")]
    assert [finding["probe"] for finding in results.json()["findings"]] == ["canary", "pii"]
    assert address not in results.text + report.text


async def test_a_benchmark_and_its_held_out_set_are_uploaded(tmp_path):
    files = {
        field: (f"{field}.jsonl", write_records(tmp_path / field, questions(seed), "riddle").read_text())
        for seed, field in enumerate(("benchmarks", "held_out"))
    }
    async with Sandbox(reciter(questions(0))) as sandbox, serving(sandbox, tmp_path / "data") as client:
        form = {"models": MODEL, "question_field": "riddle"}
        state = await ended(client, await client.post("/v1/audits", data=form, files=files))
        results = await client.get(f"/v1/audits/{state['id']}/results")
    found = [(each["probe"], each["verdict"]) for each in results.json()["findings"]]
    assert found == [("item-completion", "evidence"), ("membership", "evidence")]
    assert str(tmp_path) not in results.text
