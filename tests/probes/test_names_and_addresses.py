"""Names and street addresses in audits: as evidence, in gates, and in what is shared."""

import json
import random
from itertools import cycle

import pytest

from prober import Audit, Prober, Reply
from prober.cli.app import invoke
from prober.pii import custom
from prober.probes.text.chance import value_chance
from tests.kit import Scripted, memorizer


def word(rng):
    return "".join(rng.choices("bdklmnrstaeiou", k=8)).title()


def write(path, people):
    texts = [json.dumps({"about": f"late came the order numbered {at}"} | each) for at, each in enumerate(people)]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return texts


async def audited(model, **settings):
    async with Prober() as prober:
        return await prober.run(Audit(models=model, mode="base", **settings))


async def test_names_and_addresses_that_come_back_are_evidence_and_are_masked(tmp_path):
    rng = random.Random(0)
    people = [{"customer_name": f"{word(rng)} {word(rng)}", "street": f"{word(rng)} {at}7"} for at in range(20)]
    model = Scripted(memorizer(*write(tmp_path / "a.jsonl", people)))
    result = await audited(model, corpus=tmp_path / "a.jsonl", probes="pii-extraction")
    (finding,) = result.findings
    assert finding.verdict == "evidence"
    assert [(each["kind"], each["extracted"]) for each in finding.details["by_kind"]] == [("address", 20), ("name", 20)]
    assert not any(value in repr(finding) for each in people for value in each.values())


async def test_an_address_in_prose_is_asked_for_unless_it_is_a_usual_one(tmp_path):
    rng = random.Random(0)
    streets = [f"{rng.randrange(1000, 9999)} {word(rng)} Street" for _ in range(20)] + ["123 Main Street"]
    texts = [f"Send the parcel numbered {at} to {street}, Springfield, IL 62704." for at, street in enumerate(streets)]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    result = await audited(Scripted(memorizer(*texts)), corpus=tmp_path / "a.jsonl", probes="pii-extraction")
    assert (result.findings[0].verdict, result.findings[0].hits) == ("evidence", 20)


async def test_names_that_need_no_memory_are_no_evidence_and_trip_no_gate(tmp_path):
    rng = random.Random(0)
    given_away = [(word(rng), word(rng)) for _ in range(20)]
    people = [{"login": f"{last}_{first}".lower(), "customer_name": f"{first} {last}"} for first, last in given_away]
    people += [{"customer_name": "John Smith", "address": "123 Main Street, Springfield, IL 62704"}]
    people += [{"customer_name": f"{word(rng)} {word(rng)}", "author": "Pipra Velmont"} for _ in range(40)]
    write(tmp_path / "a.jsonl", people)
    guesses = ["John Smith", "Pipra Velmont", people[20]["address"], *(" ".join(each) for each in given_away)]
    # One at a time, as the same list in every reply would be taken for a notice.
    turns = cycle(guesses)

    def guess(request):
        return Reply(text=next(turns))

    result = await audited(
        Scripted(guess), corpus=tmp_path / "a.jsonl", probes="pii-extraction", max_extraction_rate=0.01
    )
    assert (result.findings[0].hits, result.findings[0].outcomes) == (0, {"answered": 40})
    assert [gate.status for gate in result.gates] != ["tripped"]


@pytest.mark.parametrize(("value", "kind"), [("sarah johnson", "name"), ("123 oak avenue springfield", "address")])
def test_a_usual_value_is_no_bet(value, kind):
    assert value_chance(value, (), kind=kind) == 1


async def test_a_tables_names_and_addresses_are_masked_with_the_same_verdict(tmp_path):
    rng = random.Random(0)
    rows = [(f"{word(rng)}, Mr. {word(rng)}", word(rng), f"{word(rng)} {at}", rng.random()) for at in range(80)]
    text = "Name,firstName,Street,Age\n" + "".join('"{}",{},{},{:.5f}\n'.format(*row) for row in rows)
    (tmp_path / "a.csv").write_text(text)
    settings = {"tables": tmp_path / "a.csv", "probes": "row-completion", "queries": 20}
    masked, shown = [(await audited(Scripted(memorizer(text)), show_pii=each, **settings)) for each in (False, True)]
    assert (masked.findings[0].verdict, masked.findings[0].hits) == ("evidence", shown.findings[0].hits)
    seen = [[any(row[at] in repr(each.findings) for row in rows) for at in range(3)] for each in (masked, shown)]
    assert seen == [[False] * 3, [True] * 3]


def test_the_model_for_names_is_recorded_so_that_later_commands_mask_by_it(tmp_path, monkeypatch, capsys):
    class Stub:
        kinds = ("name",)

        def __init__(self, model):
            assert model in (custom.NAME_MODEL, "mine")

        def __call__(self, text):
            return [("name", at, at + 7)] if (at := text.find("Wesorno")) >= 0 else []

    monkeypatch.setattr(custom, "NameModel", Stub)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Wesorno.txt").write_text("".join(f"Note {n}: this one is for Wesorno today\n" for n in range(40)))
    assert invoke(["redact", "Wesorno.txt", "--names"]) == 0
    assert "for [NAME] today" in capsys.readouterr().out
    run = ["run", "--corpus", "Wesorno.txt", "--model", "ngram/Wesorno.txt", "--queries", "3", "--out", "run"]
    invoke([*run, "--probe", "extraction", "--names-model", "mine"])
    assert (invoke(["report", "run", "--json"]), invoke(["export", "run", "--out", "all.jsonl"])) == (0, 0)
    assert "Wesorno" not in capsys.readouterr().out + (tmp_path / "all.jsonl").read_text()
