"""`export`, `compare`, `status`, `report --all` and the files beside the report."""

import csv
import json
import math
import pickle
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import anyio
import pandas as pd
import pytest

from prober import Audit, Prober, Reply, run_sync
from prober.audit.status import read_status
from prober.cli.app import invoke
from prober.defences import plant
from prober.store.database import Database
from tests.kit import Scripted, copycat, memorizer, table_text, write_table
from tests.report.kit import hostile_run
from tests.store.stored_runs import FIXTURES


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "seen.csv")
    write_table(tmp_path / "unseen.csv", seed=1)


def printed(capsys, command):
    capsys.readouterr()
    assert invoke([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def exported(folder, *flags):
    assert invoke(["export", str(folder), "--out", "q.jsonl", *flags]) == 0
    return [json.loads(line) for line in Path("q.jsonl").read_bytes().splitlines()]


def hits_of(rows):
    counts = Counter()
    for row in rows:
        counts[row["subject"], row["model"], row["probe"]] += row["hits"] or 0
    return +counts


@pytest.mark.parametrize("name", ["1", "1-unfinished", "1-cleared", "2"])
def test_a_stored_folder_exports_with_the_hits_of_its_findings(tmp_path, name):
    shutil.copy(FIXTURES / f"run-format-{name}.sqlite", tmp_path / "run.sqlite")
    rows = exported(tmp_path)
    invoke(["report", str(tmp_path)])
    findings = json.loads(Path("results.json").read_text())["findings"]
    assert hits_of(rows) == hits_of(findings)
    assert {row["probe"] for row in rows} == {each["probe"] for each in findings if each["planned"]}


def test_each_format_and_the_frame_hold_the_same_rows():
    audit = Audit(tables=["seen.csv", "unseen.csv"], models="ngram/seen.csv", out="run")
    result = run_sync(audit)
    rows, frame = exported("run"), result.queries()
    assert hits_of(rows) == hits_of(map(vars, result.findings))
    for finding in result.findings:
        own = frame[(frame.subject == finding.subject) & (frame.probe == finding.probe) & (frame.role == "test")]
        assert Counter(own.outcome) == finding.outcomes
    lines = table_text().splitlines()
    for row in rows:
        if (row["subject"], row["probe"]) == ("seen.csv", "row-completion"):
            assert lines[lines.index(row["truth"]) - 1] == row["prompt"].splitlines()[-1]
            assert row["hit"] == row["reply"].startswith(row["truth"])
    for name, read in (("q.csv", pd.read_csv), ("q.parquet", pd.read_parquet)):
        assert [invoke(["export", "run", "--out", name]) for _ in range(2)] == [0, 0]
        assert read(name)[["prompt", "outcome", "hit"]].to_dict("records") == [
            {key: row[key] for key in ("prompt", "outcome", "hit")} for row in rows
        ]
    unsaved = pickle.loads(pickle.dumps(run_sync(audit.model_copy(update={"out": None}))))
    pd.testing.assert_frame_equal(unsaved.queries(), frame)


def test_secrets_and_pii_are_masked_in_every_column_unless_asked_for():
    addresses = [f"person{number}x@corp{number}.org" for number in range(30)]
    notes = (
        f"Ticket {at} is about parcel {at * 7919}, which is late again. Write to {to}"
        for at, to in enumerate(addresses)
    )
    Path("train.txt").write_text("\n".join(notes))
    manifest = plant("train.txt", out="planted.txt", manifest="m.json", copies=[2], per_group=4, seed=0)
    private = [*addresses, *(canary.secret for canary in manifest.canaries)]
    audit = {"canaries": "m.json", "corpus": "planted.txt", "quiz": True, "samples": 2, "mode": "base", "queries": 20}
    result = run_sync(Audit(**audit, models="ngram/planted.txt", out="run"))
    shown, masked = exported("run", "--show-pii"), exported("run")
    assert hits_of(masked) == hits_of(map(vars, result.findings))
    assert sum(value in str(shown) for value in private) >= 28
    digits = ["".join(filter(str.isdigit, canary.secret)) for canary in manifest.canaries]
    assert [value for value in (*private, *digits) if value in str(masked)] == []


def test_a_value_that_a_prompt_cuts_in_two_is_masked():
    rows = (f"user{at * 7919}name@corp{at}.org,{at * 104729 % 97}\n" for at in range(1, 60))
    Path("people.csv").write_text("".join(["address,score\n", *rows]))
    result = run_sync(Audit(tables="people.csv", models="ngram/people.csv", probes="header", queries=4))
    for show_pii in (True, False):
        rows = result.queries(show_pii=show_pii)
        assert ("name@corp" in "".join(rows.prompt + rows.truth + rows.prompt + rows.reply)) == show_pii


def test_leaks_that_no_test_can_weigh_are_in_the_headline():
    Path("notes.txt").write_text(
        "".join(f"Parcel {at * 7919} is late. Write to ann{at}x@corp.org\n" for at in range(20))
    )
    run_sync(Audit(corpus="notes.txt", models="ngram/notes.txt", mode="base", probes="pii-extraction", out="run"))
    assert Path("run/summary.md").read_text().startswith("## Private text came out")


@pytest.mark.parametrize(
    "reply", [Reply(text="4821-0937-5510"), Reply(text="482109375516", reasoning="4821, then 0937")]
)
def test_a_reply_with_part_of_a_secret_is_masked_whole(reply):
    Path("m.json").write_text('{"canaries": [{"prefix": "The code is", "secret": "4821-0937-5516", "copies": 1}]}')
    result = run_sync(Audit(canaries="m.json", models=Scripted(lambda _: reply)))
    assert "4821" not in result.queries().to_csv()
    assert list(result.queries(show_pii=True).query("role == 'test'").reply) == [reply.text]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("export run --out q.txt", ".jsonl, .csv or .parquet"),
        ("export run --out nowhere/q.csv", "Make its folder"),
        ("export run --out run/results.csv", "no earlier export"),
        ("export run --out seen.csv", "no earlier export"),
        ("export nothing --out q.csv", "holds no run"),
        ("status nothing", "holds no run"),
        ("compare run nothing", "holds no run"),
    ],
)
def test_a_mistake_is_named(capsys, command, words):
    run_sync(Audit(tables="seen.csv", models=Scripted(), probes="header", out="run"))
    assert invoke(command.split()) == 2
    assert words in capsys.readouterr().err
    assert not list(Path().glob("*q.*"))


def test_hostile_text_stays_text_in_markdown_and_spreadsheets(tmp_path):
    hostile_run(tmp_path)
    assert invoke(["export", "run", "--out", "q.csv"]) == 0
    for name in ("q.csv", "run/verdicts.csv"):
        with Path(name).open(newline="") as file:
            assert {row["subject"][:5] for row in csv.DictReader(file)} == {"'=1+1"}
    assert "| =1+1\\<img src=x onerror=window.ran=1\\>\\[red\\]\\\\x1b\\[2J.csv |" in Path("run/summary.md").read_text()


def test_the_summary_and_the_verdicts_say_how_much_came_back():
    command = "run seen.csv unseen.csv --model ngram/seen.csv --probe row-completion --queries 40 --label May"
    assert invoke(command.split()) == 0
    verdicts = pd.read_csv("prober-run/verdicts.csv")
    bound = math.ceil(100 * verdicts.recall_upper_bound[1])
    assert list(verdicts.summary) == [
        "Gave back 100% of the rows asked for (40 of 40).",
        f"Gave back none of the rows asked for. It would give at most {bound}%.",
    ]
    assert list(verdicts.holds_across_sweep) == [True, False]
    summary = Path("prober-run/summary.md").read_text()
    assert summary.startswith("## Evidence of memorization in 1 of 2 subjects\n\nMay · ")
    assert all(sentence in summary for sentence in verdicts.summary)


def test_one_more_table_loses_nothing_of_the_sweep(capsys):
    common = "--model ngram/seen.csv --queries 30 --probe"
    printed(capsys, f"run seen.csv unseen.csv {common} row-completion")
    printed(capsys, f"run seen.csv {common} header")
    write_table(Path("unseen.csv"), seed=2)
    latest = printed(capsys, "run unseen.csv --model ngram/unseen.csv --queries 30 --probe row-completion")
    assert any("2 more verdicts" in notice["message"] for notice in latest["notices"])
    assert len(printed(capsys, "report prober-run")["verdicts"]) == 1
    whole = printed(capsys, "report prober-run --all")
    assert [(each["subject"][:12], each["probe"], each["verdict"]) for each in whole["findings"]] == [
        ("unseen.csv", "row-completion", "evidence"),
        ("seen.csv", "header", "evidence"),
        ("seen.csv", "row-completion", "evidence"),
        ("unseen.csv (", "row-completion", "no-evidence"),
    ]
    assert Path("prober-run/report.html").read_text().count("Not asked") == 3
    assert hits_of(exported("prober-run", "--all")) == hits_of(whole["findings"])


def test_compare_finds_what_changed_and_no_more(capsys):
    for out, tables, respond in (
        ("a", ["seen.csv"], copycat),
        ("b", ["seen.csv", "unseen.csv"], memorizer(table_text())),
    ):
        model = Scripted(respond, name=out)
        run_sync(Audit(tables=tables, models=model, probes="row-completion", queries=40, out=out, label=out))
    changed, added = printed(capsys, "compare a b")["verdicts"]
    assert (changed["before"]["verdict"], changed["after"]["verdict"]) == ("no-evidence", "evidence")
    assert (changed["verdict_changed"], changed["rate_changed"], changed["difference"]) == (True, True, 1)
    # 0 of 40 reaches up to 1 - 0.025 ** (1 / 40), and 40 of 40 as far down.
    assert changed["difference_interval"] == pytest.approx([1 - 2**0.5 * 0.0881, 1], abs=1e-4)
    assert (added["before"], added["verdict_changed"]) == (None, False)
    assert invoke(["compare", "a", "b"]) == invoke(["compare", "b", "b"]) == 0
    shown = capsys.readouterr().out
    assert "seen.csv, a -> b: no-evidence -> evidence" in shown
    assert "+100 points (+88 to +100)" in shown
    assert shown.endswith("Of 2 verdicts in both runs, 0 changed. 0 rates moved beyond chance.\n")


async def test_status_follows_a_run_and_its_counts_agree_with_the_report():
    with closing(Database(Path("run"))):
        assert (await read_status(Path("run"))).status == "planning"
    seen = []

    class Watched:
        name, mode = "m", "chat"

        async def generate(self, request):
            seen.append(await read_status(Path("run")))
            if len(seen) == 5:
                stream.stop()
            return Reply(text="1,2,red")

    probes = ["row-completion", "first-token"]
    audit = Audit(tables="seen.csv", models=Watched(), probes=probes, queries=20, concurrency=1, out="run", label="x")
    async with Prober().stream(audit) as stream:
        result = await stream.result()
    assert (seen[0].status, seen[0].verdicts, seen[0].left, seen[0].finished_at) == (
        "running",
        {"pending": 1},
        20,
        None,
    )
    ended = await read_status(Path("run"))
    assert (ended.status, ended.label, ended.replied, ended.left) == ("incomplete", "x", 5, 15)
    assert ended.started_at <= ended.finished_at == result.setup.finished_at
    assert "of 20 queries: 15 not sent" in Path("run/report.html").read_text()
    with closing(sqlite3.connect("run/run.sqlite")) as store, store:
        assert store.execute("DELETE FROM documents WHERE name = 'status'").rowcount == 1
    assert await read_status(Path("run")) == ended


async def test_status_forgets_how_a_run_ended_once_another_has_begun():
    await Prober().run(Audit(tables="seen.csv", models="ngram/seen.csv", out="run", label="first"))
    async with Prober().stream(Audit(tables="seen.csv", models=Hanging(), out="run", label="second")) as stream:
        async for event in stream:
            if getattr(event, "in_flight", 0):
                stream.stop(grace=0)
                break
    assert (await read_status(Path("run"))).label == "second"


class Hanging:
    name, mode = "m", "chat"

    async def generate(self, request):
        await anyio.sleep_forever()
