"""The right field of the right array of the right files is audited and named. Doubt is a refusal."""

import json
from pathlib import Path

import pandas as pd
import pytest

from prober import Audit, UsageError, run_sync
from prober.subjects.benchmark import Benchmark
from prober.subjects.corpus import Corpus
from prober.subjects.reader import ReadOptions
from prober.subjects.sources import find_tables, read_table
from tests.kit import Scripted
from tests.probes.texts import knowing, questions, write_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"
ASKED, OTHERS = questions(0, 40), questions(1, 40)
ITEMS = [{"question": text} for text in ASKED]
OTHER_ITEMS = [{"question": text} for text in OTHERS]


def jsonl(tmp_path, shape):
    records = [shape(text, other) for text, other in zip(ASKED, OTHERS, strict=True)]
    (path := tmp_path / "b.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def saved(tmp_path, value, indent=None):
    (path := tmp_path / "b.json").write_text(json.dumps(value, indent=indent))
    return path


def texts(subject):
    return [document.text for document in subject.documents()]


@pytest.mark.parametrize("named", [None, "question"])
def test_a_null_first_question_changes_no_field_and_the_results_name_it(tmp_path, named):
    path = FILES / "first-question-null.jsonl"
    known = [json.loads(line)["question"] for line in path.read_text().splitlines()[1:]]
    result = run_sync(Audit(benchmarks=path, question_field=named, models=knowing(known), out=tmp_path))
    assert (result.verdicts[0].verdict, result.findings[0].hits) == ("evidence", 29)
    (note,) = json.loads((tmp_path / "results.json").read_text())["setup"]["subjects"][0]["notes"]
    assert note == "Read the questions from the field 'question'. It is empty in 1 of 30 records."
    assert note.replace("'", "&#39;") in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("shape", "named", "field"),
    [
        (lambda q, a: {"question": {"text": q, "lang": "en"}, "answer": a}, None, "question.text"),
        (lambda q, a: {"question": {"stem": q, "choices": [{"text": a}]}}, None, "question.stem"),
        (lambda q, a: {"question": {"stem": q, "hint": a}}, "question", "question.stem"),
        (lambda q, a: {"item": {"question": q}, "answer": {"text": a}}, None, "item.question"),
        (lambda q, a: {"row": {"question": {"en": q}}, "answer": a}, None, "row.question.en"),
        (lambda q, a: {"question": {"en": q, "de": a}}, "question.en", "question.en"),
        (lambda q, a: {"a.b": q, "question": a}, "a.b", "a.b"),
        (lambda q, a: {"instruction": "Solve this problem.", "input": q}, None, "input"),
        (lambda q, a: {"question": ["cause", "effect"][len(q) % 2], "premise": q}, None, "premise"),
        (lambda q, a: {"n": 1, "turns": [q]}, None, "turns"),
    ],
)
def test_the_question_is_found_or_named_at_any_depth(tmp_path, shape, named, field):
    benchmark = Benchmark(path=jsonl(tmp_path, shape), text_field=named)
    assert (texts(benchmark), benchmark.notes()) == (ASKED, [f"Read the questions from the field {field!r}."])


def test_parquet_has_nested_and_null_questions_too(tmp_path):
    frame = pd.DataFrame({"question": [None, *({"text": text} for text in ASKED[1:])], "answer": OTHERS})
    frame.to_parquet(tmp_path / "b.parquet")
    assert texts(Benchmark(path=tmp_path / "b.parquet")) == ["", *ASKED[1:]]


@pytest.mark.parametrize(
    "shape",
    [
        lambda q, a: {"question": None, "answer": a},
        lambda q, a: {"question": None, "context": a},
        lambda q, a: {"answer": a},
        lambda q, a: {"question": {"en": q, "de": a}},
        lambda q, a: {"item": {"question": q}, "text": a},
        lambda q, a: {"q": q, "source": {"text": a}},
        lambda q, a: {"question" if q in ASKED[:20] else "problem": q},
    ],
)
def test_a_question_in_doubt_is_refused(tmp_path, shape):
    with pytest.raises(UsageError, match=r"b\.jsonl: .*--question-field"):
        run_sync(Audit(benchmarks=jsonl(tmp_path, shape), models=Scripted()))


def test_a_schema_before_the_data_is_not_the_table():
    (source,) = find_tables([FILES / "schema-then-data.json"])
    table = read_table(source, ReadOptions())
    assert (table.columns, table.rows[0]) == (("age", "score", "mass"), ("44", "29.32", "625"))
    assert table.notes == ("Read the list 'data'.",)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("value", "named", "array"),
    [
        ({"authors": [{"name": "Ann Lee"}], "keywords": ["a", "b"], "items": ITEMS}, None, "items"),
        ({"schema": {"fields": [{"name": "question", "about": OTHERS[0]}]}, "data": ITEMS}, None, "data"),
        ({"set": {"version": 2, "test": ITEMS}}, None, "set.test"),
        ({"train": OTHER_ITEMS, "test": ITEMS}, "test", "test"),
        ({"train": OTHER_ITEMS, "test": ITEMS}, "test.question", "test"),
        ({"passages": [{"text": text} for text in OTHERS], "items": ITEMS}, "question", "items"),
    ],
)
def test_the_array_is_found_or_named(tmp_path, value, named, array, indent):
    benchmark = Benchmark(path=saved(tmp_path, value, indent), text_field=named)
    assert texts(benchmark) == ASKED
    assert benchmark.notes() == [f"Read the questions from the field 'question' of the list {array!r}."]


@pytest.mark.parametrize("first", [OTHER_ITEMS, OTHER_ITEMS[:2], OTHER_ITEMS * 20])
@pytest.mark.parametrize(
    ("kind", "option"), [("tables", "--sheet"), ("benchmarks", "--question-field"), ("corpus", "--text-field")]
)
def test_two_arrays_that_could_be_the_data_are_refused(tmp_path, first, kind, option):
    with pytest.raises(UsageError, match=f"several lists.*'train', 'test'.*{option}"):
        run_sync(Audit(**{kind: saved(tmp_path, {"train": first, "test": ITEMS})}, models=Scripted()))


def test_the_lines_of_json_under_another_name_are_no_questions(tmp_path):
    path = saved(tmp_path, {"items": ITEMS}, indent=2).rename(tmp_path / "download")
    with pytest.raises(UsageError, match=r"End its name in \.json"):
        texts(Benchmark(path=path))


def test_a_tables_array_is_named_as_a_sheet(tmp_path):
    (source,) = find_tables([saved(tmp_path, {"train": OTHER_ITEMS, "test": ITEMS})])
    assert read_table(source, ReadOptions(sheet="test")).rows == [(text,) for text in ASKED]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"columns": [{"name": "a"}, {"name": "b"}], "data": [[1, 2]] * 30}), "not a JSON object"),
        (json.dumps({"choices": [{"text": "a"}]}, indent=1) * 2, "damaged"),
    ],
    ids=["rows-are-lists", "two-objects"],
)
def test_a_side_list_never_stands_in_for_data_that_cannot_be_read(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_table(find_tables([tmp_path / "t.json"])[0], ReadOptions())


def test_a_corpus_names_its_field_and_array_and_those_of_its_held_out_set(tmp_path):
    path = saved(tmp_path, {"train": [{"doc": {"body": text}} for text in ASKED], "test": OTHER_ITEMS})
    held_out = jsonl(tmp_path, lambda q, a: {"doc": {"body": a}})
    audit = Audit(corpus=path, held_out=held_out, text_field="doc.body", models=knowing(ASKED), probes="extraction")
    result = run_sync(audit)
    assert result.verdicts[0].verdict == "evidence"
    assert result.setup.subjects[0].notes == (
        "Read the text from the field 'doc.body' of the list 'train'.",
        "Held-out set: Read the text from the field 'doc.body'.",
    )


@pytest.mark.parametrize(
    ("shape", "named", "better"),
    [
        (lambda q, a: {"text": a if q == ASKED[0] else None, "body": q}, None, "body"),
        (lambda q, a: {"text": {"en": q}}, None, "text.en"),
        (lambda q, a: {"doc": {"body": q}}, "doc", "doc.body"),
    ],
)
def test_a_corpus_whose_text_lies_in_another_field_is_refused(tmp_path, shape, named, better):
    with pytest.raises(UsageError, match=f"have no text in.*--text-field.*'{better}'"):
        run_sync(Audit(corpus=jsonl(tmp_path, shape), text_field=named, models=Scripted()))


def folder_of(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_records(tmp_path / name, ASKED, "text")
    return tmp_path


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl", "README.md"],
        ["train/a.jsonl", "validation/a.jsonl"],
        ["wiki.train.raw", "wiki.valid.raw"],
        ["a.jsonl", "b.jsonl", "test.jsonl"],
    ],
)
def test_a_corpus_of_several_splits_is_refused(tmp_path, names):
    with pytest.raises(UsageError, match="several splits"):
        run_sync(Audit(corpus=folder_of(tmp_path, names), models=Scripted()))


@pytest.mark.parametrize(
    ("names", "read"),
    [
        (["README.md", "LICENSE", "train.jsonl"], ["train.jsonl"]),
        (["README.md", "a.md", "b.md", "blood-test.md", "train-times.md"], None),
    ],
)
def test_a_datasets_readme_is_left_out_and_titles_are_no_splits(tmp_path, names, read):
    result = run_sync(Audit(corpus=folder_of(tmp_path, names), models=Scripted(), probes="extraction", queries=2))
    assert result.setup.subjects[0].notes[0] == f"Read {', '.join(map(repr, read or names))}."


@pytest.mark.parametrize("kind", ["corpus", "held_out", "benchmarks"])
def test_a_file_over_the_limit_is_refused_before_any_is_read(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("hashlib.file_digest", lambda *_: pytest.fail("A file was hashed."))
    with (tmp_path / "large.jsonl").open("wb") as file:
        file.truncate(17 << 30)
    small = {"corpus": write_records(tmp_path / "c.jsonl", ASKED, "text")} if kind == "held_out" else {}
    with pytest.raises(UsageError, match=r"large\.jsonl: it is over the limit of 16,000,000,000 bytes"):
        run_sync(Audit(**small, **{kind: tmp_path / "large.jsonl"}, models=Scripted()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        ("Muñoz met Zoë in a café".encode() + b" \xe9 " + b"and left.\n", "not valid utf-8"),
    ],
)
def test_a_pointer_or_a_damaged_byte_is_not_read_as_other_text(tmp_path, content, message):
    (tmp_path / "c.txt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        texts(Corpus(path=tmp_path / "c.txt"))
