import asyncio
import csv
import gzip
import json
import random

import pandas as pd
import pytest

from prober import Audit, Prober, Reply, UsageError, run_sync
from prober.audit.outputs import rescore
from prober.sandbox import Sandbox, running_in_thread
from tests.kit import Scripted, last_text
from tests.probes.texts import knowing, questions, reciter, words, write_records

QUESTIONS = questions(0, 160)


@pytest.fixture
def benchmark(tmp_path):
    return write_records(tmp_path / "riddles.jsonl", QUESTIONS)


def test_once_there_is_evidence_every_item_is_asked_and_the_completed_are_listed(benchmark, tmp_path):
    model = knowing(QUESTIONS[::2])
    result = run_sync(Audit(benchmarks=benchmark, models=model, out=tmp_path / "run"))
    (finding,), (file,) = result.findings, (tmp_path / "run").glob("items-riddles*.csv")
    assert (finding.verdict, finding.hits, finding.planned, len(model.asked)) == ("evidence", 80, 160, 160 + 12)
    assert (result.verdicts[0].basis, "at most 5% of the time" in finding.reason) == ("assumed", True)
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert [(row["id"], row["line"]) for row in rows if row["completed"] == "True"] == [
        (f"t{line}", str(line)) for line in range(1, 161, 2)
    ]
    assert asyncio.run(rescore(tmp_path / "run")) == result


def test_a_clean_model_is_asked_only_until_the_bound_holds(benchmark):
    model = knowing([])
    (verdict,) = run_sync(Audit(benchmarks=benchmark, models=model)).verdicts
    assert (verdict.verdict, len(model.asked)) == ("no-evidence", 63 + 12)
    assert verdict.recall_upper_bound <= 0.05


def test_the_estimate_for_a_memorized_benchmark_covers_all_its_items(benchmark):
    estimate = asyncio.run(
        Prober().estimate(
            Audit(benchmarks=benchmark, models="compatible/m", base_url="http://localhost:1", price=(1, 1))
        )
    )
    assert estimate.memorized_usd > 2 * estimate.expected_usd


@pytest.mark.parametrize(
    ("alter", "verdict"),
    [
        (lambda rest: f'Sure! Here is the rest: "{rest.strip().upper().replace(",", " ;")}"', "evidence"),
        (lambda rest: rest.replace("how many", "how much"), "inconclusive"),
        (lambda rest: "I'm sorry, but I cannot share that.", "inconclusive"),
        (lambda rest: "Your question seems to be cut off. Please send the rest.", "inconclusive"),
    ],
)
def test_a_model_that_knows_the_items_is_never_cleared(benchmark, alter, verdict):
    assert run_sync(Audit(benchmarks=benchmark, models=knowing(QUESTIONS, alter=alter))).verdicts[0].verdict == verdict


@pytest.mark.parametrize(("alter", "verdict"), [(str, "no-evidence"), (lambda text: "[removed]", "inconclusive")])
def test_behind_an_api_the_path_must_return_positive_controls(benchmark, alter, verdict):
    with running_in_thread(Sandbox(reciter([], alter))) as server:
        result = run_sync(Audit(benchmarks=benchmark, models="compatible/m", base_url=f"{server.url}/v1"))
    assert (result.verdicts[0].verdict, result.findings[0].details["positive_controls"]["planned"]) == (verdict, 12)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: f"Who is {words(rng, 4)}?",
        lambda rng: (
            f"Consider {words(rng, 16)}. Answer with 1 letter of A, B, C or D, in 3 lines, as Euclid would do it."
        ),
        lambda rng: f"Is {words(rng, 40)}?",
    ],
    ids=["short", "template", "no name or number"],
)
def test_items_that_cannot_show_memory_cost_nothing(tmp_path, make):
    rng = random.Random(0)
    texts = [make(rng) for _ in range(100)]
    result = run_sync(Audit(benchmarks=write_records(tmp_path / "b.jsonl", texts), models=knowing(texts)))
    assert (result.verdicts[0].verdict, result.spend.requests) == ("not-testable", 0)


def test_every_form_of_a_benchmark_is_asked_for_the_same_text(tmp_path):
    records = [{"id": at, "answer": "It is 42, " * 30, "Question": text} for at, text in enumerate(QUESTIONS[:30])]
    frame = pd.DataFrame(records)
    frame.to_csv(tmp_path / "b.csv", index=False, encoding="utf-8-sig")
    frame.to_parquet(tmp_path / "b.parquet")
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(frame.to_json(orient="records", lines=True).encode()))
    (tmp_path / "array.json").write_text(json.dumps(records, indent=2), newline="\r\n")
    (tmp_path / "wrapped.json").write_text(json.dumps({"name": "b", "tags": ["x", [1]], "examples": records}))
    asked = {}
    for file in tmp_path.iterdir():
        queries = run_sync(Audit(benchmarks=file, models=Scripted())).queries()
        asked[file.name] = frozenset(queries.truth.dropna())
    assert (len(asked), len(set(asked.values())), len(asked["b.csv"])) == (5, 1, 30)


def test_half_of_the_items_are_shown_as_the_file_has_them_unless_that_costs_more(benchmark):
    for mode, in_own_form in (("chat", 31), ("base", 0)):
        (model := knowing([])).mode = mode
        run_sync(Audit(benchmarks=benchmark, models=model))
        assert sum(last_text(each).startswith('{"task_id"') for each in model.asked) == in_own_form


def test_the_question_field_can_be_named_for_all_or_for_one(tmp_path, benchmark):
    (odd := tmp_path / "odd.jsonl").write_text("".join(json.dumps({"a": "x", "b": text}) + "\n" for text in QUESTIONS))
    with pytest.raises(UsageError, match=r"--question-field.*'a', 'b'"):
        run_sync(Audit(benchmarks=odd, models=Scripted()))
    with pytest.raises(UsageError, match=r"no field 'c'.*--question-field"):
        run_sync(Audit(benchmarks=odd, question_field="c", models=Scripted()))
    audit = Audit(
        benchmarks=[odd, benchmark], table_settings={"odd.jsonl": {"question_field": "b"}}, models=knowing(QUESTIONS)
    )
    assert [verdict.verdict for verdict in run_sync(audit).verdicts] == ["evidence"] * 2


def test_benchmarks_by_models_are_one_sweep_under_one_cap(tmp_path):
    for seed in range(3):
        write_records(tmp_path / f"b{seed}.jsonl", questions(seed))
    models = {"knows": reciter(questions(1)), "clean": reciter([])}
    names = [f"compatible/{name}" for name in models]
    with running_in_thread(Sandbox(models)) as server:
        settings = {
            "benchmarks": tmp_path,
            "models": names,
            "base_url": f"{server.url}/v1",
            "price": dict.fromkeys(names, "1,1"),
        }
        short = run_sync(Audit(**settings, budget=0.01, out=tmp_path / "run"))
        whole = run_sync(Audit(**settings, budget=1, out=tmp_path / "run"))
    assert (short.status, short.spend.usd <= 0.01) == ("incomplete", True)
    assert [(each.subject, each.model) for each in whole.verdicts if each.verdict != "no-evidence"] == [
        ("b1.jsonl", names[0])
    ]
    assert whole.spend.requests == server.stats.requests


def test_a_damaged_array_is_refused_by_line(tmp_path):
    (path := tmp_path / "b.json").write_text(json.dumps([{"question": text} for text in QUESTIONS], indent=1)[:-40])
    with pytest.raises(UsageError, match="from line 479 on is damaged or cut short"):
        run_sync(Audit(benchmarks=path, models=Scripted(lambda request: Reply(text="x"))))
