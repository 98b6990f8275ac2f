"""`item-completion` on benchmarks whose questions are too short to ask for."""

import json
import random

import pandas as pd
import pytest

from prober import Audit, Reply, run_sync
from prober.subjects.choices import choices_of
from tests.kit import Scripted, last_text
from tests.probes.texts import words

RNG = random.Random(0)
ITEMS = [(f"What is {words(RNG, 3)}?", [words(RNG, 8) for _ in range(4)], RNG.randrange(4)) for _ in range(90)]
SHAPES = {
    "list.jsonl": lambda options, key: {"choices": options, "answer": key},
    "columns.csv": lambda options, key: {**dict(zip("ABCD", options, strict=True)), "answer": "ABCD"[key]},
    "nested.jsonl": lambda options, key: {"choices": {"text": options, "label": [*"ABCD"]}, "answerKey": "ABCD"[key]},
    "marked.jsonl": lambda options, key: {"mc1_targets": {each: int(at == key) for at, each in enumerate(options)}},
    "distractors.jsonl": lambda options, key: {
        **{f"distractor{at}": each for at, each in enumerate(options) if at != key},
        "correct_answer": options[key],
    },
    "joined.csv": lambda options, key: {
        "Best Answer": options[key],
        "Incorrect Answers": "; ".join(each for each in options if each != options[key]),
    },
}


def written(path):
    records = [{"question": question, **SHAPES[path.name](options, key)} for question, options, key in ITEMS]
    lines = "".join(json.dumps(each) + "\n" for each in records)
    path.write_text(pd.DataFrame(records).to_csv(index=False) if path.suffix == ".csv" else lines)
    return path


@pytest.mark.parametrize("name", SHAPES)
def test_a_model_that_crawled_the_file_is_found_and_one_that_only_knows_the_answers_is_not(tmp_path, name):
    def expert(request):
        return Reply(text=next(options[key] for question, options, key in ITEMS if question in last_text(request)))

    benchmark = written(tmp_path / name)
    crawler, skilled = run_sync(Audit(benchmarks=benchmark, models=[f"ngram/{benchmark}", Scripted(expert)])).findings
    assert (crawler.verdict, crawler.hits) == ("evidence", 90)
    assert (skilled.verdict, skilled.hits) == ("no-evidence", 0)


def test_a_model_that_was_shown_lettered_options_is_found(tmp_path):
    lettered = ("".join([question, *map("\n{}. {}".format, "ABCD", options)]) for question, options, _ in ITEMS)
    (trained := tmp_path / "trained.txt").write_text("\n\n".join(lettered))
    (finding,) = run_sync(Audit(benchmarks=written(tmp_path / "list.jsonl"), models=f"ngram/{trained}")).findings
    assert (finding.verdict, finding.hits) == ("evidence", 90)


@pytest.mark.parametrize(
    "options",
    [
        lambda rng, question: [str(rng.randrange(50)) for _ in range(4)],
        lambda rng, question: list(map(str, range(first := rng.randrange(10**5, 10**6), first + 400, 100))),
        lambda rng, question: ["Yes", "No", "Maybe", "None of the answers that are given above can be right"],
        lambda rng, question: [f"{question} {each}" for each in ("is so", "is not so", "may be so", "was so")],
    ],
    ids=["short", "numbers in steps", "stock", "from the question"],
)
def test_options_that_could_be_guessed_are_not_asked_for(tmp_path, options):
    records = ({"question": each, "choices": options(RNG, each), "answer": "A"} for each, _, _ in ITEMS)
    (path := tmp_path / "b.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    assert run_sync(Audit(benchmarks=path, models=f"ngram/{path}")).verdicts[0].verdict == "not-testable"


@pytest.mark.parametrize(
    ("key", "wrong"),
    [(0, "bc"), (1, "c"), ("B", "ac"), ("(C)", "ab"), (["A", "C"], "b"), (None, ""), ("", ""), (-1, "")],
)
def test_an_option_is_wrong_only_if_no_reading_of_the_key_makes_it_right(key, wrong):
    options = [f"{letter} text" for letter in "abc"]
    assert choices_of({"options": options, "answer": key}).wrong == [f"{letter} text" for letter in wrong]


def test_the_key_may_have_any_name_and_a_counter_is_none():
    item = {"choices": ["w", "x", "y", "z"], "idx": 0}
    assert [choices_of(item | more).wrong for more in ({}, {"ground_truth": "C"}, {"label": "D", "a_1": "y"})] == [
        [],
        ["x", "z"],
        ["x"],
    ]


@pytest.mark.parametrize("cell", ["""['one', "it's two"]""", """['one'\n "it's two"]"""])
def test_options_are_read_as_pandas_and_numpy_print_them(cell):
    assert choices_of({"choices": cell, "answer": "A"}).wrong == ["it's two"]
