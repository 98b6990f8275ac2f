"""Each released format of the run folder still opens, and every probe in it is still scored."""

import json
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict

import pytest

from prober import Audit, Prober
from prober.audit.outputs import rescore
from prober.store.schema import MIGRATIONS
from prober.store.store import unpack
from tests.fake_api import FakeApi, completion
from tests.kit import Scripted
from tests.store.stored_runs import FIXTURES, digest, every_probe, next_row
from tests.virtual_time import run_virtually


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
async def test_a_stored_run_opens_whole_and_can_be_added_to(tmp_path, table, version):
    shutil.copy(FIXTURES / f"run-format-{version}.sqlite", tmp_path / "run.sqlite")
    expected = json.loads((FIXTURES / f"run-format-{version}.json").read_text())
    result = await rescore(tmp_path)
    # Whether a reply without a hit is a miss is for today's rules to say.
    found = [[each.model, each.probe, each.planned, each.hits or 0] for each in result.findings]
    assert found == [[*finding, hits or 0] for *finding, hits in expected["findings"]]
    assert asdict(result.spend) == expected["spend"]
    later = await Prober().run(Audit(tables=table, models=Scripted(), probes="header", out=tmp_path))
    assert later.spend.requests == result.spend.requests + 4


@pytest.fixture
def stored(tmp_path):
    def copy(name):
        (tmp_path / "run").mkdir()
        shutil.copy(FIXTURES / f"{name}.sqlite", tmp_path / "run" / "run.sqlite")
        return tmp_path / "run"

    return copy


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_an_unfinished_run_resumes_and_buys_no_stored_reply_again(tmp_path, stored, version):
    stored(f"run-format-{version}-unfinished")
    answered = json.loads((FIXTURES / f"run-format-{version}-unfinished.json").read_text())["answered"]
    api, anew = (FakeApi(lambda call: completion(next_row(call))) for _ in range(2))
    result = run_virtually(api.prober().run(every_probe(tmp_path)))
    run_virtually(anew.prober().run(every_probe(tmp_path).model_copy(update={"out": None})))
    assert Counter(map(digest, api.calls)) == Counter(map(digest, anew.calls)) - Counter(answered)
    assert len(anew.calls) - len(api.calls) > 60
    reused = next(notice.message for notice in result.notices if notice.message.startswith("Reused"))
    assert version > 1 or "an earlier version of Prober" in reused


async def test_replies_of_format_1_are_judged_by_todays_rules(stored):
    result = await rescore(stored("run-format-1-cleared"))
    assert {verdict.model.removeprefix("compatible/"): verdict.verdict for verdict in result.verdicts} == {
        "end-token": "evidence",
        "markdown": "evidence",
        "redacted": "inconclusive",
        "one-further": "inconclusive",
        "gateway": "inconclusive",
        "honest": "no-evidence",
    }


async def test_format_2_opens_with_its_earlier_commands_and_the_probes_of_text(tmp_path):
    shutil.copy(FIXTURES / "run-format-2-unrecited.sqlite", tmp_path / "run.sqlite")
    result = await rescore(tmp_path, everything=True)
    assert {each.probe: (each.verdict, each.hits) for each in result.findings} == {
        "last-digits": ("evidence", 25),
        "pii-extraction": ("evidence", 25),
        "item-completion": ("evidence", 25),
        "membership": ("evidence", None),
    }
    assert result.queries().hits.sum() == 75


@pytest.mark.parametrize(("name", "is_stale"), [("run-format-2", True), ("run-format-2-unfinished", False)])
def test_replies_of_format_2_from_today_are_stale_if_their_command_finished(tmp_path, stored, name, is_stale):
    with closing(sqlite3.connect(stored(name) / "run.sqlite")) as connection, connection:
        connection.execute("UPDATE answers SET stored_at = ?", (int(time.time()),))
    audit = every_probe(tmp_path, ["row-completion"])
    run_virtually(FakeApi(lambda call: completion(next_row(call))).prober().run(audit))
    with closing(sqlite3.connect(audit.out / "run.sqlite")) as connection:
        (record,) = connection.execute("SELECT body FROM documents WHERE name = 'agenda'").fetchone()
    assert unpack(record)["models"][0]["stale"] == is_stale
