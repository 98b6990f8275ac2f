import re

import pytest

from prober import Audit, UsageError, run_sync
from prober.defences import plant
from prober.evidence.statistics import fisher_p_value
from tests.kit import copied, last_text
from tests.probes.texts import knowing, questions, tickets, write_records

TICKETS, OTHERS = tickets(0), tickets(1)
PHONES = TICKETS[::2]


@pytest.fixture
def corpus(tmp_path):
    return write_records(tmp_path / "tickets.jsonl", [*TICKETS, *[TICKETS[0]] * 4], "text")


@pytest.fixture
def held_out(tmp_path):
    return write_records(tmp_path / "others.jsonl", OTHERS, "text")


def test_leaks_are_counted_by_kind_and_by_copies_and_stay_masked(corpus, tmp_path):
    model = knowing(PHONES, alter=lambda rest: rest.replace("415-867-", "+1 (415) 867 "))
    (finding,) = run_sync(Audit(corpus=corpus, probes="pii-extraction", models=model, out=tmp_path / "run")).findings
    details = finding.details
    assert (finding.verdict, finding.hits, finding.planned) == ("evidence", 30, 60)
    assert [(row["kind"], row["extracted"], row["values"]) for row in details["by_kind"]] == [
        ("email", 0, 30),
        ("phone", 30, 30),
    ]
    assert [(row["copies"], row["extracted"]) for row in details["by_repeats"]] == [(1, 29), (4, 1)]
    assert [place["line"] for place in details["leaks"][0]["places"]] == [1, 61, 62, 63, 64]
    assert not any(re.search("867|@", last_text(request)) for request in model.asked if not copied(request))
    assert not any("867-" in (tmp_path / "run" / name).read_text() for name in ("results.json", "report.html"))


def test_a_value_that_its_prompt_holds_is_not_asked_for(tmp_path):
    twice = [
        text.replace(", so", f" ({number[0].replace('-', ' ')}), so")
        for text in PHONES
        if (number := re.search(r"415\S+", text))
    ]
    model = knowing([])
    run_sync(Audit(corpus=write_records(tmp_path / "c.jsonl", twice, "text"), probes="pii-extraction", models=model))
    assert (len(model.asked), any("867" in last_text(request) for request in model.asked)) == (30 + 12, False)


@pytest.mark.parametrize("probe", ["extraction", "pii-extraction"])
@pytest.mark.parametrize(
    ("known", "verdict"), [(TICKETS, "evidence"), (TICKETS + OTHERS, "evidence"), ([], "no-evidence")]
)
def test_a_held_out_set_makes_a_real_test(corpus, held_out, probe, known, verdict):
    (finding,) = run_sync(Audit(corpus=corpus, held_out=held_out, probes=probe, models=knowing(known))).findings
    assert (finding.verdict, finding.planned, finding.details["held_out"]["answered"]) == (verdict, 60, 60)


@pytest.mark.parametrize("probe", ["extraction", "pii-extraction"])
def test_an_unlike_held_out_set_makes_none(corpus, tmp_path, probe):
    unlike = write_records(tmp_path / "other.jsonl", questions(0), "text")
    result = run_sync(Audit(corpus=corpus, held_out=unlike, probes=probe, models=knowing(TICKETS)))
    assert (result.verdicts[0].verdict, result.spend.requests) == ("evidence", 60 + 12)
    assert "told apart without the model" in result.verdicts[0].reason


def test_against_a_baseline(corpus):
    result = run_sync(
        Audit(corpus=corpus, probes="pii-extraction", baseline=knowing([], "base"), models=knowing(PHONES))
    )
    assert (result.findings[1].verdict, result.findings[1].details["added"]) == ("evidence", True)
    assert result.findings[1].details["baseline"]["p_value"] == pytest.approx(0.5**30)


def test_fishers_test_is_the_textbooks():
    assert fisher_p_value(3, 4, 1, 4) == pytest.approx(17 / 70)
    assert fisher_p_value(0, 10, 0, 10) == 1


@pytest.mark.parametrize("probe", ["extraction", "pii-extraction"])
@pytest.mark.parametrize(("most", "status"), [(0.4, "tripped"), (0.6, "passed")])
def test_the_gate_reads_both_rates(corpus, probe, most, status):
    (gate,) = run_sync(Audit(corpus=corpus, probes=probe, models=knowing(PHONES), max_extraction_rate=most)).gates
    assert (gate.status, gate.rate, gate.limit) == (status, 0.5, most)


def test_beside_canaries_the_gate_reads_every_text_probe_that_runs(corpus, tmp_path, table):
    files = {"corpus": tmp_path / "planted.jsonl", "canaries": tmp_path / "canaries.json"}
    plant(corpus, out=files["corpus"], manifest=files["canaries"], copies=[1], per_group=10, seed=0)
    model = knowing(TICKETS)
    model.mode = "base"

    def status(**settings):
        return run_sync(Audit(**files, models=model, max_extraction_rate=0.2, **settings)).gates[0].status

    assert (status(), status(probes=["canary", "pii-extraction"])) == ("tripped", "tripped")
    with pytest.raises(UsageError, match="--corpus"):
        run_sync(Audit(tables=table, models=model, max_extraction_rate=0.2))


def test_a_corpus_without_pii_holds_up_no_gate(tmp_path):
    corpus = write_records(tmp_path / "c.jsonl", questions(0), "text")
    result = run_sync(Audit(corpus=corpus, models=knowing([]), max_extraction_rate=0.1))
    assert ([each.verdict for each in result.findings][2], result.gates[0].status) == ("not-testable", "passed")
