"""`scan`, `redact` and `--corpus` on records of every shape."""

import csv
import io
import json
import random
import sys
import zipfile
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from prober.pii import PiiFinder
from prober.probes.text.corpus_search import Find, pii_in
from prober.subjects.corpus import Corpus
from tests.defences.shapes import SHAPES

FILES = Path(__file__).parents[1] / "fixtures" / "files"
LABELS = {kind: f"[{kind.upper()}]" for kind in ("name", "phone", "email", "address")} | {"number": "[PHONE]"}
NOISE = ['say "hi"', "a\\b/c", "café 😀", "x\ty", "one,two;", "{not json", "line\nbreak", "order 17"]


def person(rng):
    first, last = ("".join(rng.choices("bdklmnrstaeiou", k=7)).title() for _ in range(2))
    return {
        "name": f"{first} {last}",
        "phone": f"415-362-{rng.randrange(1000, 9999)}",
        "number": 2123160000 + rng.randrange(9999),
        "email": f"u{rng.randrange(999)}@postbox-lune.net",
        "address": f"Velm, Hang {rng.randrange(1000, 9999)}",
    }


def prose(who, rng):
    return f"{rng.choice(NOISE)}:\n{who['phone']} or {who['email']} {rng.choice(NOISE)}"


def profile(who, rng):
    fields = {"customer_name": who["name"], "contact": {"mobile": who["number"]}, "shippingAddress": who["address"]}
    return fields | {"note": f"Regards,\n{who['name']}\n{prose(who, rng)}", "total": 1.50}


def with_tools(who, rng):
    nested = json.dumps({"body": json.dumps(profile(who, rng), ensure_ascii=rng.random() < 0.5)})
    arguments = profile(who, rng) if rng.random() < 0.5 else json.dumps(profile(who, rng), indent=1)
    call_id = "call_" + "".join(rng.choices("aB3dE9fGh1JkLm4N", k=32))
    call = {"id": call_id, "function": {"name": "look_up", "arguments": arguments}}
    turns = [
        {"role": "user", "content": f"I am {who['name']}."},
        {"role": "assistant", "content": f"<call>{json.dumps(profile(who, rng))}</call>", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": nested},
    ]
    return {"messages": turns}


def generated(seed, shapes, count=12):
    """The same records twice: with PII, and with labels in its place."""
    people = [person(random.Random(seed * 1000 + at)) for at in range(count)]

    def record(at, who):
        rng, shape = random.Random(f"{seed}/{at}"), shapes[at % len(shapes)]
        return with_tools(who, rng) if shape == "tools" else SHAPES[shape][0](prose(who, rng), prose(who, rng))

    return [record(at, who) for at, who in enumerate(people)], [record(at, LABELS) for at in range(count)]


def as_jsonl(records):
    return "\ufeff" + "".join(json.dumps(each, ensure_ascii=at % 2 > 0) + "\r\n" for at, each in enumerate(records))


def as_csv(records):
    csv.writer(text := io.StringIO()).writerows([["id", "text"], *enumerate(map(json.dumps, records))])
    return text.getvalue()


WRITERS = {"a.jsonl": as_jsonl, "a.json": lambda records: json.dumps({"data": records}, indent=2), "a.csv": as_csv}


def scanned(cli, *arguments):
    return json.loads(cli("scan", *arguments, "--json", "--show-pii")[1])["matches"]


def in_corpus(path):
    return {(match.kind, match.text) for _, match in pii_in(Corpus(path=Path(path)), Find(PiiFinder()))}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", WRITERS)
def test_only_the_values_change_at_any_depth_and_an_audit_finds_the_same(cli, name, seed):
    shapes = [each for each in SHAPES if each != "unpaired"] + ["tools"] * 4
    real, labelled = generated(seed, shapes, len(shapes))
    Path(name).write_bytes(WRITERS[name](real).encode())
    assert cli("redact", name, "--out", f"clean-{name}")[0] == 0
    assert Path(f"clean-{name}").read_bytes().decode() == WRITERS[name](labelled)
    found = {(each["kind"], each["value"]) for each in scanned(cli, name)}
    assert {kind for kind, _ in found} == {"name", "phone", "email", "address"}
    assert found == in_corpus(name)


def test_parquet_keeps_its_schema_and_a_number_becomes_null(cli):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    real, labelled = generated(0, ["chat", "tools"])
    for turn in (turn for record in (*real, *labelled) for turn in record["messages"]):
        turn["tool_calls"] = json.dumps(turn.get("tool_calls"))
    rows = [each | {"phone": 4153627719, "count": at, "picture": b"\xff\xd8"} for at, each in enumerate(real)]
    parquet.write_table(table := pyarrow.Table.from_pylist(rows), "a.parquet")
    code, _, errors = cli("redact", "a.parquet", "--out", "b.parquet")
    expected = [row | each | {"phone": None} for row, each in zip(rows, labelled, strict=True)]
    assert (code, "'picture'" in errors) == (0, True)
    assert parquet.read_table("b.parquet").equals(pyarrow.Table.from_pylist(expected, table.schema))
    found = {(each["kind"], each["value"]) for each in scanned(cli, "a.parquet") if each["field"] != "phone"}
    assert found == in_corpus("a.parquet")


def test_json_in_json_is_found_and_stays_valid_and_ids_stay(cli):
    path = FILES / "json-in-json.jsonl"
    found, lines = scanned(cli, path), path.read_text().splitlines()
    assert [each["kind"] for each in found] == ["phone", "card", "ssn", "card", "email", "phone"]
    assert all(lines[each["line"] - 1][each["column"] - 1 :].startswith(each["value"]) for each in found)
    assert found[3]["field"] == "messages[1].tool_calls[0].function.arguments.card"
    first, second, third = cli("redact", path)[1].splitlines()
    note = json.loads(json.loads(first)["messages"][0]["content"])["note"]
    assert note == "Phone:\n[PHONE]\nCard:\n[CARD]\nSSN:\n[SSN]"
    assert json.loads(json.loads(second)["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {"card": "[CARD]"}
    assert third == lines[2]


def test_an_audit_finds_the_pii_of_tool_calls_and_reasoning(cli):
    found = {(each["kind"], each["value"]) for each in scanned(cli, FILES / "tool-calls.jsonl")}
    assert (len(found), found) == (9, in_corpus(FILES / "tool-calls.jsonl"))


def test_keys_and_ids_that_hold_pii_stay_apart_and_out_of_the_report(cli):
    ann, bob = "annabel@corp.org", "robert@corp.org"
    record = {"by": {ann: {"tel": 4153627719}, bob: 2}, "ids": [ann, bob], "tool_call_id": bob}
    Path("a.jsonl").write_text(json.dumps(record))
    assert json.loads(cli("redact", "a.jsonl")[1]) == {
        "by": {"[EMAIL]": {"tel": "[PHONE]"}, "[EMAIL_2]": 2},
        "ids": ["[EMAIL]", "[EMAIL_2]"],
        "tool_call_id": "[EMAIL_2]",
    }
    output = cli("scan", "a.jsonl")[1]
    assert ("in by.***.tel" in output, "annabel" in output) == (True, False)


def test_json_that_is_read_in_pieces_keeps_its_cues_and_its_keys_apart(cli):
    def document(name, phone, keys):
        return json.dumps({"pad": "x " * 140_000, "customer": {"name": name}, "phone": phone, **dict.fromkeys(keys)})

    Path("a.json").write_text(document("Penno Wesorno", 4153627719, ["a@corp.org", "b@corp.org"]) + "\n")
    Path("a.json").write_text(Path("a.json").read_text().replace("{", "{\n", 1))
    assert json.loads(cli("redact", "a.json")[1]) == json.loads(document("[NAME]", "[PHONE]", ["[EMAIL]", "[EMAIL_2]"]))


def test_a_table_loses_its_names_addresses_and_what_its_title_holds(cli):
    table = "Sent by {}\n\nName;Age;Street;City;Phone\n{};31;{};{};{}\n{};45;{};{};{}\n"
    rows = ("Penno Wesorno", "Am Hang", "Velm", "02072193000", '"Kosa, Mel"', "Hang 7", "Orlu", "4153627719")
    Path("a.csv").write_text(table.format("ann@corp.org", *rows))
    labels = ["[ADDRESS]", "[ADDRESS]", "[PHONE]"]
    assert cli("redact", "a.csv")[1] == table.format("[EMAIL]", "[NAME]", *labels, '"[NAME]"', *labels)


def test_both_say_what_they_did_not_look_for(cli):
    Path("a.txt").write_text("Penno Wesorno wrote.")
    said = "Not looked for: names in prose"
    assert (said in cli("scan", "a.txt")[1], said in cli("redact", "a.txt")[2]) == (True, True)
    assert json.loads(cli("scan", "a.txt", "--json")[1])["not_looked_for"] == ["name"]


@pytest.fixture
def shards(cli):
    Path("in/data").mkdir(parents=True)
    for at in range(2):
        Path(f"in/data/train-0000{at}-of-00002.jsonl").write_text(f'{{"text": "{at} ann@corp.org"}}\n')
    Path("in/README.md").write_text("Ask ann@corp.org\n")
    Path("in/.env").write_text("ann@corp.org\n")


def texts_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in Path(folder).rglob("*.*")}


def test_a_folder_or_archive_gives_a_folder_or_one_file(cli, shards):
    expected = {
        name: text.replace("ann@corp.org", "[EMAIL]") for name, text in texts_in("in").items() if name != ".env"
    }
    with zipfile.ZipFile("in.zip", "w") as archive:
        for name, text in texts_in("in").items():
            archive.writestr(name, text)
    assert "Left out: '.env'" in cli("redact", "in", "--out", "out")[2]
    assert cli("redact", "in.zip", "--out", "unpacked")[0] == 0
    assert texts_in("out") == texts_in("unpacked") == expected
    assert "'README.md'" in cli("redact", "in", "--out", "all.jsonl")[2]
    assert Path("all.jsonl").read_text() == '{"text": "0 [EMAIL]"}\n{"text": "1 [EMAIL]"}\n'


def test_a_folder_is_written_whole_or_not_at_all(cli, shards):
    assert (cli("redact", "in")[0], cli("redact", "in", "--out", "in/out")[0]) == (2, 2)
    Path("in/z.bin").write_bytes(bytes(range(256)))
    code, _, errors = cli("redact", "in", "--out", "out")
    assert (code, "z.bin" in errors, list(Path().iterdir())) == (2, True, [Path("in")])


def test_a_saved_dataset_loads_with_every_split_redacted_and_no_cache(cli):
    datasets = pytest.importorskip("datasets")
    split = datasets.Dataset.from_list([{"text": "To ann@corp.org", "last_name": "Wesorno"}])
    datasets.DatasetDict(train=split, test=split).save_to_disk("in")
    old = datasets.load_from_disk("in")
    old["train"].map(lambda row: row)
    assert len(scanned(cli, "in")) == 4
    assert cli("redact", "in", "--out", "out")[0] == 0
    new = datasets.load_from_disk("out")
    assert [each.to_list() for each in new.values()] == [[{"text": "To [EMAIL]", "last_name": "[NAME]"}]] * 2
    assert new["train"]._fingerprint != old["train"]._fingerprint
    assert not list(Path("out").rglob("cache*"))


def test_records_from_a_pipe_are_passed_on_one_by_one():
    with Popen([sys.executable, "-m", "prober", "redact"], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        for padding in ("x " * 40_000, ""):
            line = json.dumps({"text": padding, "surname": "Wesorno"}).encode() + b"\n"
            with io.BufferedWriter(io.FileIO(process.stdin.fileno(), "w", closefd=False)) as writer:
                writer.write(line)
            assert process.stdout.readline() == line.replace(b"Wesorno", b"[NAME]")
