import json
from pathlib import Path

import pytest

from prober.files.records import Record
from prober.pii import PiiFinder
from prober.pii.records import find_in_texts, find_in_values
from tests.kit import read_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"
FINDER = PiiFinder()
RANDOM = "01Ab3dE9fGh1JkLm4NoPq7RsTu5VwXy2"
ADDRESS = {"line1": "Am Hang", "line2": "Apt 4", "city": "Velm", "zip": 94110, "country": "US"}


def record_of(fields):
    return Record(raw=json.dumps(fields), form="json", fields=fields)


def found_in(fields):
    return [(match.kind, match.text) for _, match in find_in_values(record_of(fields).values(), FINDER)]


@pytest.mark.parametrize(
    ("fields", "kind", "texts"),
    [
        ({"phone": 4153627719, "order": 4153627720}, "phone", ["4153627719"]),
        ({"phones": ["4153627719", "020 7219 3000"]}, "phone", ["4153627719", "020 7219 3000"]),
        ({"contact": {"mobile": "4153627719"}, "phone": {"home": 4153627720}}, "phone", ["4153627719", "4153627720"]),
        ({"telecom": [{"system": "phone", "value": "4153627719"}]}, "phone", ["4153627719"]),
        ({"content": json.dumps({"a": json.dumps({"ssn": 524317762})})}, "ssn", ["524317762"]),
        ({"text": '<tool_call>{"arguments": {"lastName": "Wesorno"}}</tool_call>'}, "name", ["Wesorno"]),
        ({"content": '{"surname": "Kos\\u00e9", "orders": [{"to'}, "name", ["Kosé"]),
        ({"content": "Got {'name': 'Penno Wesorno', 'age': 3}"}, "name", ["Penno Wesorno"]),
        ({"customer_name": "Penno Wesorno"}, "name", ["Penno Wesorno"]),
        ({"name": {"first": "Penno", "last": "van Wesorno"}}, "name", ["Penno", "van Wesorno"]),
        ({"customer_name": "<b>Penno\xa0Wesorno</b> ✅"}, "name", ["<b>Penno\xa0Wesorno</b> ✅"]),
        ({"name": "Penno Wesorno"}, "name", ["Penno Wesorno"]),
        ({"Name": "Braund, Mr. Owen Harris", "Age": 22}, "name", ["Braund, Mr. Owen Harris"]),
        ({"users": [{"name": "王小明"}], "text": "你好王小明先生"}, "name", ["王小明", "王小明"]),
        ({"shipping_address": ADDRESS}, "address", ["Am Hang", "Apt 4", "Velm", "94110"]),
        ({"street": "Am Hang", "city": "Velm"}, "address", ["Am Hang", "Velm"]),
        ({"homeAddress": "Velm, Hang 7", "text": "To Velm, Hang 7."}, "address", ["Velm, Hang 7"] * 2),
        ({"id": f"sk-{RANDOM}", "note": RANDOM, "session_id": RANDOM}, "key", [f"sk-{RANDOM}", RANDOM, RANDOM]),
    ],
)
def test_the_name_of_a_field_is_a_cue(fields, kind, texts):
    assert found_in(fields) == [(kind, text) for text in texts]


@pytest.mark.parametrize(
    "fields",
    [
        {"function": {"name": "Get Weather", "arguments": '{"city": "San Francisco"}'}},
        {"type": "tool_use", "id": f"toolu_{RANDOM}", "name": "WebSearch", "input": {}},
        {"role": "tool", "tool_call_id": f"call_{RANDOM}", "name": "Order Lookup"},
        {"items": [{"name": "Blue Kettle"}], "product_name": "Red Kettle", "file": {"name": "Tax Return"}},
        {"name": "Blue Kettle", "price": 3},
        {"content": "{'name': 'Blue Kettle', 'price': 3}"},
        {"full_name": "octo/cat", "user_name": "pw_17", "customer_name": "string", "first_name": "[NAME]"},
        {"email_address": "on file", "ip_address": "10.0.0.1", "address": "0x52ab", "mac_address": "AA BB 01"},
        {"properties": {"address": {"type": "string", "description": "Line 1, then city"}}, "required": ["name"]},
        {"tools": json.dumps([{"parameters": {"first_name": "Given Part", "street": "Where to"}}])},
        {"signature": RANDOM, "source": {"type": "base64", "data": RANDOM}, "url": f"data:image/png;base64,{RANDOM}"},
        {"call_id": 4153627719, "phone": "2024-01-02", "version": "84.112.33.4"},
    ],
)
def test_what_is_nobodys_stays(fields):
    assert found_in(fields) == []


def test_a_name_goes_from_its_field_into_the_prose_but_ordinary_words_stay():
    text = "Dear Will Long, it took long. Will you wait, Mr Long? Ask will long or Longman."
    record = record_of({"text": text, "meta": {"firstName": "Will", "lastName": "Long"}})
    assert [text[each.start : each.end] for each in find_in_texts(record, FINDER)] == ["Will Long", "Long", "will long"]


def test_json_in_json_is_found_where_it_stands_in_the_text():
    found = [
        (match.kind, record.text[match.start : match.end])
        for record in read_records(FILES / "json-in-json.jsonl")
        for match in find_in_texts(record, FINDER)
    ]
    assert found == [
        *(("phone", "415-362-7719"), ("card", "4539 1488 0343 6467"), ("ssn", "524-31-7762")),
        *(("card", "4539148803436467"), ("email", "olga@postbox-lune.net"), ("phone", "415-362-7719")),
    ]
