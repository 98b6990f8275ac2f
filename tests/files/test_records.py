import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prober.files.formats import DataFile
from prober.files.records import Record
from prober.files.writing import record_writer
from tests.kit import read_records

CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"card": 4539}'}}
CHAT = {
    "id": 7,
    "system": "Be brief.",
    "messages": [
        {"role": "user", "content": [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Pay it."}]},
        {"role": "assistant", "content": None, "reasoning_content": "It is due.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "name": "pay", "content": {"paid": True}},
        {"role": "assistant", "content": "A draft.", "weight": 0},
        {"role": "assistant", "content": "Paid."},
    ],
}
TEXTS = [
    ("Be brief.", "system", False),
    ("Pay it.", "user", False),
    ("It is due.", "assistant", True),
    ("pay", "assistant", True),
    ('{"card": 4539}', "assistant", True),
    ('{"paid": true}', "tool", False),
    ("A draft.", "assistant", False),
    ("Paid.", "assistant", True),
]


def record_of(fields, **dumping):
    return Record(raw=json.dumps(fields, **dumping), form="json", fields=fields)


def told(record):
    return [(text.value, text.role, text.trained) for text in record.texts]


@pytest.mark.parametrize("keep", [list, json.dumps, lambda turns: [json.dumps(turn) for turn in turns]])
def test_a_chat_knows_its_texts_their_roles_and_which_are_trained(keep):
    assert told(record_of(CHAT | {"messages": keep(CHAT["messages"])})) == TEXTS


def test_only_the_better_answer_of_a_pair_is_trained():
    pair = {"chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: No"}
    record = record_of(pair)
    assert record.text == "\n".join(pair.values())
    assert [text.value for text in record.texts if text.trained] == ["\nAssistant: Yes"]


def test_turns_of_arrows_json_type_are_read_and_written_back(tmp_path):
    stored = pa.array([[json.dumps(turn) for turn in CHAT["messages"]]]).cast(pa.list_(pa.json_()))
    pq.write_table(table := pa.table({"system": ["Be brief."], "messages": stored}), path := tmp_path / "in.parquet")
    (record,) = read_records(path)
    assert told(record) == TEXTS
    with record_writer(tmp_path / "out.parquet", path, [path], mode=0o600) as write:
        write(record)
        write(Record(raw="", fields=record.fields))
    written = pq.read_table(tmp_path / "out.parquet")
    assert (written.schema, written.to_pylist()) == (pq.read_schema(path), table.to_pylist() * 2)


def nested(inner):
    return st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"\\é', max_size=3), inner, max_size=3)


WORDS = st.builds("x{}#{}".format, *[st.text('a"\\\né😀,', max_size=4)] * 2)
JSON = st.recursive(WORDS | st.integers(), lambda inner: nested(inner) | nested(inner).map(json.dumps), max_leaves=8)


@settings(derandomize=True)
@given(JSON, st.booleans())
def test_an_edit_at_any_depth_changes_no_other_byte(value, ascii_only):
    record = record_of({"meta": value}, ensure_ascii=ascii_only)
    edits = [each.edit(at, at + 1, "[X]") for each in record.values() if (at := each.text.find("#")) >= 0]
    assert record.edited(edits).raw == record.raw.replace("#", "[X]")


def test_a_number_becomes_a_string_at_its_own_depth():
    record = record_of(CHAT)
    (number,) = (each for each in record.values() if each.text == "4539")
    assert number.path == ("messages", 1, "tool_calls", 0, "function", "arguments", "card")
    turn = json.loads(record.edited([number.edit(1, 3, "[CARD]")]).raw)["messages"][1]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"card": "[CARD]"}


LONG = json.dumps({"about": "x", "rows": [{"text": f"row {number}"} for number in range(30_000)]}, indent=1)


@pytest.mark.parametrize(
    ("name", "text", "records"),
    [
        ("a.jsonl", '\ufeff{"a": 1}\r\n\r\nnot JSON\n{"b": 2}', 3),
        ("a.csv", 'Title\r\n\r\nname,note\r\nAnn,"two\r\nlines"\r\n,\r\nBo,"say ""hi"""', 2),
        ("a.json", '\ufeff [\r\n {"a": 1} ,\r\n {"b": [2]}\r\n]\r\n', 1),
        ("a.json", LONG, 30_003),
        ("a.json", '{"a": 1, // a comment\n"b": 2}', 4),
    ],
    ids=["lines", "table", "array", "long", "damaged"],
)
def test_the_parts_of_a_file_are_all_of_it(tmp_path, name, text, records):
    (tmp_path / name).write_bytes(text.encode())
    parts = list(DataFile(tmp_path / name).parts())
    assert "".join(part if isinstance(part, str) else part.raw for part in parts) == text
    assert sum(isinstance(part, Record) for part in parts) == records
