import csv
import json
import random
from pathlib import Path

import pytest

from prober.defences import dedup
from tests.defences.shapes import SHAPES, turns
from tests.defences.test_dedup import save, words
from tests.kit import read_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"


def kept(tmp_path, records, **options):
    return dedup(save(tmp_path, map(json.dumps, records), "in.jsonl"), **options).kept


def edited(text, at):
    return " ".join("changed" if place == at else word for place, word in enumerate(text.split()))


def call(name="refund", id="a"):
    asked = {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": name, "arguments": words(1)}}]}
    return {"messages": [*turns(words(0)), asked, {"role": "tool", "tool_call_id": id, "content": "done"}]}


@pytest.mark.parametrize("threshold", [0.5, 0.8, 1])
@pytest.mark.parametrize(("name", "count"), [("long-system-turn.jsonl", 24), ("tool-calls.jsonl", 12)])
def test_distinct_tickets_and_calls_are_all_kept(name, count, threshold):
    assert dedup(FILES / name, threshold=threshold).kept == count


@pytest.mark.parametrize("shape", SHAPES)
def test_a_record_goes_if_and_only_if_it_copies_one_that_is_kept(tmp_path, shape):
    rng, make = random.Random(shape), SHAPES[shape][0]
    contexts = [words(-n, 200) for n in range(1, 9)]
    pairs = [(rng.choice(contexts), words(n, rng.choice([1, 3, 20, 100]))) for n in range(20, 44)]
    pairs += [(words(n, 30), words(n + 50, 150)) for n in range(50, 54)]
    copies = rng.sample(pairs, 5) + [(prompt, edited(answer, rng.randrange(150))) for prompt, answer in pairs[-4:]]
    records = [make(*pair) | {"id": n, "created_at": n} for n, pair in enumerate(pairs + copies)]
    report = dedup(save(tmp_path, map(json.dumps, records), "in.jsonl"), out=tmp_path / "out.jsonl")
    assert [record.fields for record in read_records(tmp_path / "out.jsonl")] == records[: len(pairs)]
    assert (report.exact_duplicates, report.near_duplicates) == (5, 4)


@pytest.mark.parametrize(
    "make",
    [
        call,
        lambda x: {"messages": turns(words(0), words(1), roles=("user", {"a": "assistant", "b": "tool"}[x]))},
        lambda x: {"messages": [*turns(words(0)), {"role": "assistant", "content": words(1), "reasoning": x}]},
        lambda x: {"messages": [{"role": "user", "content": [{"text": words(0)}, {"type": "file", "file_id": x}]}]},
        lambda x: {"messages": turns(words(0), words(1)), "tools": [{"name": x}]},
        lambda x: {"text": words(0), "sentiment": x},
        lambda x: {"text": words(0), "source": [words(x)]},
        lambda x: {"messages": turns(words(0), f"2024-01-{ord(x) - 80}T10:00")},
        lambda x: {"text": words(0), "image_id": x},
        lambda x: {"text": words(0), "url": f"{x}.jpg"},
        lambda x: {"question": "Why?", "answer": words(0), "documents": [words(x)]},
    ],
)
def test_every_field_that_differs_counts(tmp_path, make):
    assert kept(tmp_path, map(make, "aba")) == 2


def test_ids_and_origins_keep_no_copies_apart_and_a_named_field_is_compared_alone(tmp_path):
    stamped = [call(id=x) | {"ticketId": x, "source": x, "meta": {"x": x}, "timestamp": x} for x in "abc"]
    assert kept(tmp_path, stamped, threshold=1) == 1
    timed = [{"messages": [{"role": "user", "content": "Hi", "time": f"2024-01-0{n}T10:00"}]} for n in (1, 2)]
    assert kept(tmp_path, timed) == 1
    assert kept(tmp_path, [{"text": "a", "label": n} for n in range(3)], text_field="text") == 1


@pytest.mark.parametrize(("templates", "each", "own"), [(1, 30, 1), (4, 10, 2), (30, 3, 8)])
def test_templates_make_no_plain_texts_alike(tmp_path, templates, each, own):
    lines = [f"{words(f'a{n % templates}')} {words(n, own)} {words('end', 40)}" for n in range(templates * each)]
    assert dedup(save(tmp_path, lines)).kept == len(lines)


def test_a_near_copy_is_found_under_a_template(tmp_path):
    bodies = [*map(words, range(30)), edited(words(29), 50)]
    assert dedup(save(tmp_path, [f"{words('head', 600)} {body}" for body in bodies])).kept == 30


def test_a_slot_that_one_record_leaves_empty_is_still_a_slot(tmp_path):
    assert dedup(save(tmp_path, [f"{words(0)} {answer}" for answer in ("", *"abcdefg")])).kept == 8


@pytest.mark.parametrize("step", [10, 40])
def test_many_edited_copies_of_a_document_are_no_template(tmp_path, step):
    copies = [edited(words(0, 200), at) for at in range(0, 200, step)]
    assert dedup(save(tmp_path, [*copies, words(1), f"{words(1)} {words(2, 8)}"])).kept == 2


@pytest.mark.parametrize("header", ["id,prompt,completion", "id,ticket,verdict"])
def test_a_row_is_compared_cell_by_cell(tmp_path, header):
    rows = [header.split(","), [1, words(0), "yes"], [2, words(0), "no"], [3, words(0), "yes"]]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    assert dedup(tmp_path / "in.csv").kept == 2


def test_short_rows_of_a_table_differ_by_their_ids(tmp_path):
    assert dedup(save(tmp_path, ["id,age,city", "1,30,Oslo", "2,30,Oslo", "2,30,Oslo"], "in.csv")).kept == 2


@pytest.mark.parametrize("name", ["source", "url", "number", "date"])
def test_a_field_that_a_template_may_take_in_is_no_metadata(tmp_path, name):
    assert kept(tmp_path, [{"instruction": words(0), name: x, "output": "yes"} for x in "aba"]) == 2
    assert kept(tmp_path, [{"text": words(0), name: x} for x in "aba"]) == 1


@pytest.mark.parametrize("worse", [edited(words(0), 50), words(0).upper()])
def test_a_pair_with_its_answers_swapped_is_kept(tmp_path, worse):
    pairs = [(words(0), worse), (worse, words(0))]
    assert kept(tmp_path, [{"prompt": "Is it?", "chosen": a, "rejected": b} for a, b in pairs]) == 2


def test_a_near_duplicate_is_listed_with_the_document_that_it_is_like(tmp_path):
    report = dedup(save(tmp_path, [words(1), words(0), words(1), edited(words(0), 50)]))
    assert [(copy.dropped.line, copy.kept.line) for copy in report.near_copies] == [(4, 2)]
