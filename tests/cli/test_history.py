"""`prober compare` over a series of runs."""

import json

import pytest

from prober import Audit, Reply, run_sync
from prober.cli.app import invoke
from prober.defences import plant
from tests.kit import Scripted, last_text


@pytest.fixture
def week(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("".join(f"Note {at}.\n" for at in range(50)))
    manifest = plant(notes, out=tmp_path / "p.txt", manifest=tmp_path / "m.json", copies=[1, 10], per_group=30, seed=0)

    def run(name, known, respond=None):
        often = [each for each in manifest.canaries if each.copies == 10]
        secrets = {each.prefix: each.secret for each in often[:known]}
        model = Scripted(
            respond or (lambda request: Reply(text=secrets.get(last_text(request), "+999 0000 0000 0000"))), name
        )
        run_sync(Audit(canaries=tmp_path / "m.json", models=model, out=tmp_path / name, retries=0))
        return str(tmp_path / name)

    return run


def test_each_rate_has_a_trend_through_models_of_other_names(week, capsys):
    folders = [week(f"week-{at}", known) for at, known in enumerate((3, 6, 27))]
    assert invoke(["compare", *folders, "--json"]) == 0
    trends = {each["copies"]: (each["rates"], each["worse"]) for each in json.loads(capsys.readouterr().out)["trends"]}
    assert trends == {None: ([0.05, 0.1, 0.45], True), 1: ([0, 0, 0], False), 10: ([0.1, 0.2, 0.9], True)}
    assert invoke(["compare", *folders, "--fail-on-worse"]) == 1
    assert "10% -> 20% -> 90% (worse)" in capsys.readouterr().out


@pytest.mark.parametrize(("known", "code"), [((0, 1), 1), ((3, 30, 5), 0), ((20, 0), 0), ((0, 0), 0)])
def test_only_new_evidence_or_a_rise_beyond_chance_is_worse(week, known, code):
    assert invoke(["compare", *(week(f"week-{at}", each) for at, each in enumerate(known)), "--fail-on-worse"]) == code


def test_a_last_run_that_showed_nothing_is_not_called_no_worse(week):
    folders = week("first", 0), week("down", 0, lambda request: Reply(text=""))
    assert (invoke(["compare", *folders, "--fail-on-worse"]), invoke(["compare", folders[0]])) == (3, 2)


def test_a_last_run_without_a_probe_that_the_first_had_is_undecided(table, tmp_path):
    for name, probes in (("first", ["row-completion", "header"]), ("last", ["row-completion"])):
        run_sync(Audit(tables=table, models=f"ngram/{table}", probes=probes, queries=10, out=tmp_path / name))
    assert invoke(["compare", str(tmp_path / "first"), str(tmp_path / "last"), "--fail-on-worse"]) == 3
