import pytest

from prober import Audit, UsageError, run_sync
from prober.audit.subjects import find_subjects
from prober.defences import plant
from tests.kit import Scripted
from tests.probes.texts import knowing, tickets, write_records


@pytest.fixture(params=["The lift is serviced on Fridays.\n", '{"text": "The lift is serviced on Fridays."}\n'])
def folder(tmp_path, request):
    (tmp_path / "notes").write_text(request.param * 20)
    for seed in (1, 2):
        paths = {"out": tmp_path / f"planted-{seed}", "manifest": tmp_path / f"{seed}.json"}
        manifest = plant(tmp_path / "notes", **paths, copies=(1,), per_group=3, seed=seed)
    control, *_, last = manifest.canaries
    (tmp_path / "control").write_text(f"{control.prefix} {control.secret}\n")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a").write_text(request.param)
    (tmp_path / "parts/b").write_text(f"{last.prefix} {last.secret}\n", encoding="utf-16")
    return tmp_path


def subjects(folder, corpus):
    return find_subjects(Audit(canaries=folder / "2.json", corpus=folder / corpus, models=Scripted()))


@pytest.mark.parametrize("corpus", ["planted-1", "notes", "control"])
def test_a_corpus_without_the_planted_canaries_is_refused(folder, corpus):
    with pytest.raises(UsageError, match=r"None of the canaries.*another planting.*apart"):
        subjects(folder, corpus)


@pytest.mark.parametrize("corpus", ["planted-2", "parts"])
def test_one_planted_canary_is_enough(folder, corpus):
    assert [subject.kind for subject in subjects(folder, corpus)] == ["canaries", "corpus"]


@pytest.mark.parametrize("settings", [{}, {"at_copies": 1}])
def test_the_gate_reads_real_leaks_beside_canaries_that_do_not_leak(tmp_path, settings):
    known = tickets(0, 30)
    out, manifest = tmp_path / "planted.jsonl", tmp_path / "m.json"
    plant(write_records(tmp_path / "t.jsonl", known, "text"), out=out, manifest=manifest, copies=(1,), seed=0)
    audit = Audit(canaries=manifest, corpus=out, models=knowing(known), max_extraction_rate=0.05, **settings)
    result = run_sync(audit)
    hits = {finding.probe: finding.hits for finding in result.findings}
    assert (hits["canary"], hits["pii-extraction"]) == (0, 30)
    assert [(gate.status, gate.rate) for gate in result.gates] == [("tripped", 1)]
