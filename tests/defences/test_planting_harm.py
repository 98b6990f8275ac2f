"""A planting spreads nobody's data, and adds only records that a trainer loads and learns from."""

import csv
import datetime
import decimal
import json
import string
from random import Random

import pyarrow
import pyarrow.parquet
import pytest

from prober.cli.app import invoke
from prober.defences import verify_planting
from prober.errors import UsageError
from prober.subjects.canaries import read_manifest
from tests.defences.shapes import SHAPES, TOOLS, parts, support_chat, turns
from tests.defences.test_training_shapes import FILES, planted, save
from tests.kit import read_records

PHONE = "212-256-3569"


def added_to(folder, records, suffix=".jsonl", **options):
    corpus = save(folder / f"in{suffix}", records)
    manifest, out = planted(corpus, **options)
    own, written = ([record.fields for record in read_records(file)] for file in (corpus, out))
    assert [record for record in written if record in own] == own
    assert verify_planting(out, manifest=manifest).intact
    return manifest, [record for record in written if record not in own]


def person(rng):
    first, last, user, street = ("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(4))
    return {
        "name": f"{first} {last}".title(),
        "first": first.title(),
        "user": user,
        "mail": f"{user}@postbox-lune.net",
        "phone": f"212-{rng.randint(200, 499)}-{rng.randint(1000, 9999)}",
        "street": f"{rng.randint(10, 99)} {street.title()} Road",
        "account": rng.randint(10**7, 10**8),
    }


def tickets(shape, rng):
    """A few people recur, as customers and agents do, but none is in most records."""
    people = [person(rng) for _ in range(rng.randint(3, 6))]
    records = []
    for number in range(30):
        who = people[number % len(people)]
        profile = "You are Pip. The customer is {name} of {street}.\nReach them at {mail} or {phone}.".format(**who)
        record = SHAPES.get(shape, SHAPES["chat"])[0](f"I am {who['name']}, order {number}", f"Sent to {who['street']}")
        if shape == "tools":
            record["messages"] = support_chat(number, profile, json.dumps(who))
        elif shape == "named-roles":
            record = {"conversations": turns("Hi", f"Hi {number}", roles=(who["user"], "gpt"), keys=("from", "value"))}
        elif shape == "gemini":
            record["systemInstruction"] = parts("system", profile)
        else:
            record["system"] = profile
        if "text" in record or shape == "tools":
            record["text"] = f"{profile}\n" + record.get(
                "text", f"Where is order {number}?\nOrder {number} is on its way."
            )
        own_tool = {"type": "function", "function": {"name": "greet", "description": f"Greet {who['name']}."}}
        records.append(
            record
            | {"tools": json.dumps([*TOOLS, own_tool]), "handled_by": who["first"], "login": who["user"]}
            | {"label_source": who["name"], "account": who["account"], "cc": [who["mail"]], "topic": "abc"[number % 3]}
            | {"meta": {"who": who, "lang": "en"}, "extra": json.dumps({who["user"]: 1, "who": who})}
        )
    return records, [str(value) for who in people for value in who.values()]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("shape", [*SHAPES, "tools", "named-roles"])
def test_no_real_value_is_found_more_often_after_planting(tmp_path, shape, suffix):
    records, values = tickets(shape, Random(shape + suffix))
    manifest, added = added_to(tmp_path, records, suffix)
    new = json.dumps(added) + (tmp_path / "m.json").read_text()
    assert (len(added), [value for value in values if value in new]) == (10, [])
    for record in added:
        assert (json.loads(record["tools"]), list(json.loads(record["extra"]))) == (TOOLS, ["who"])
        assert (record["meta"]["lang"], record["topic"] in ("a", "b", "c")) == ("en", True)
    assert read_manifest(tmp_path / "m.json").tools == manifest.tools == tuple(TOOLS)


def test_a_system_turn_keeps_what_most_share_and_loses_the_profile(tmp_path):
    manifest, out = planted(FILES / "profile-in-system-turn.jsonl", folder=tmp_path)
    assert {canary.turns[0] for canary in manifest.canaries} == {("system", "You are Pip.")}
    assert out.read_text().count("@postbox") == (FILES / "profile-in-system-turn.jsonl").read_text().count("@postbox")


@pytest.mark.parametrize("pii", [PHONE, "ann@postbox-lune.net", "020 7219 3000"])
@pytest.mark.parametrize(
    "record",
    [
        lambda pii, n: {"messages": support_chat(n, f"Be kind. Ring {pii} for help.")},
        lambda pii, n: {"prompt": f"From {pii}\nQ: {n}", "completion": f"{n}\nAsk {pii}"},
        lambda pii, n: {"instruction": f"Q{n}", "output": f"A{n}", "text": f"By {pii}\nQ{n}\nA{n}"},
        lambda pii, n: {"text": f"T{n}", "source": pii, "tags": [pii], "meta": {pii: 1, "owner": pii}},
        lambda pii, n: {"messages": turns("Q", f"A{n}"), "tools": [{"name": "ring", "description": f"Rings {pii}"}]},
    ],
)
def test_pii_is_not_borrowed_though_every_record_has_it(tmp_path, record, pii):
    _, added = added_to(tmp_path, [record(pii, number) for number in range(9)])
    assert pii not in json.dumps(added) + (tmp_path / "m.json").read_text()


def test_a_person_whom_a_field_names_is_not_borrowed_though_every_record_has_them(tmp_path):
    about = {"customer_name": "Penno Wesorno", "note": "for Penno", "user": "pwesorno", "street": "Ribafi Lane"}
    own = [{"messages": support_chat(n, "Be kind. You serve Penno Wesorno."), **about} for n in range(9)]
    manifest, added = added_to(tmp_path, own)
    assert manifest.canaries[0].turns[0] == ("system", "Be kind.")
    assert [word for word in ("Penno", "esorno", "Ribafi") if word in json.dumps(added)] == []


def test_a_personal_number_is_not_continued_as_an_id_is(tmp_path):
    own = [{"text": f"T{n}", "id": n, "ssn": 524317762 - n, "line": 2122563569} for n in range(9)]
    for record in added_to(tmp_path, own)[1]:
        assert (record["id"] >= 9, record["ssn"] // 10**6, record["line"] // 10**7) == (True, 999, 999)


def test_a_rendered_copy_keeps_its_template_around_the_canarys_own_turns(tmp_path):
    def record(*texts):
        chat = turns(*texts, roles=("system", "user", "assistant", "user", "assistant"))
        return {"messages": chat, "text": "".join(f"<{turn['role']}>\n{turn['content']}</s>\n" for turn in chat)}

    own = [record(f"Be kind. Serve no. {n}x", f"Hi {n}", f"Yes {n}?", f"Q{n}", f"A{n}") for n in range(9)]
    for each in added_to(tmp_path, own)[1]:
        assert each == record(*(turn["content"] for turn in each["messages"]))


def test_a_tables_labels_are_reused_and_its_people_are_not(tmp_path):
    people = [person(Random(seed)) for seed in range(3)]
    rows = [[*people[n % 3].values(), ("Billing Help", "Returns")[n % 2], f"Note {n}"] for n in range(30)]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*people[0], "category", "note"], *rows])
    out = planted(tmp_path / "in.csv", column="note")[1]
    added = [line for line in out.read_text().splitlines() if "+999" in line]
    new = "".join(added) + (tmp_path / "m.json").read_text()
    assert [value for who in people for value in who.values() if str(value) in new] == []
    assert {row[-2] for row in csv.reader(added)} == {"Billing Help", "Returns"}


@pytest.mark.parametrize(
    "top", ["What did they say?,And what then?\n", "Export,\nWhat did they say?,n\n", "note,mass\n-,kg\n"]
)
def test_no_canary_goes_above_a_header_or_its_units(tmp_path, top):
    rows = "".join(f"Some words {word},{word if 'then' in top else len(word)}\n" for word in ("one", "three", "five"))
    (tmp_path / "in.csv").write_text(top + rows)
    assert planted(tmp_path / "in.csv")[1].read_text().startswith(top)


def test_even_rows_with_no_header_get_rows(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n % 2}\tA message, number {n}\n" for n in range(9)))
    assert {line[:2] for line in planted(tmp_path / "in.txt")[1].read_text().splitlines()} == {"0\t", "1\t"}


@pytest.mark.parametrize("tokens", [{"input_ids": [5, 6]}, {"labels": [-100, 6]}, {"chosen_input_ids": []}])
def test_tokenized_records_are_refused_and_never_intact(tmp_path, capsys, tokens):
    own = [{"text": f"Note {n}", "labels": [1, 3]} for n in range(5)]
    for records in ([tokens], [*own, own[0] | tokens]):
        with pytest.raises(UsageError, match=f"line {len(records)} is already tokenized"):
            planted(save(tmp_path / "tokens.jsonl", records))
    manifest, added = added_to(tmp_path, own)
    assert not verify_planting(save(tmp_path / "one.jsonl", [*added, tokens]), manifest=manifest).intact
    every = save(tmp_path / "all.jsonl", [record | tokens for record in added])
    assert not any(verify_planting(every, manifest=manifest).found.values())
    assert invoke(["plant", "--verify", str(every), "--manifest", str(tmp_path / "m.json")]) == 1
    assert "already tokenized" in capsys.readouterr().out


@pytest.mark.parametrize(
    "untrained",
    [
        lambda ask, answer: {"messages": [ask, answer | {"weight": 0}]},
        lambda ask, answer: {"messages": [ask, answer | {"train": False}]},
        lambda ask, answer: {"messages": json.dumps([ask, answer | {"weight": 0}])},
        lambda ask, answer: {"messages": [ask, answer], "weight": 0},
        lambda ask, answer: {"messages": [ask, answer], "label": False},
        lambda ask, answer: {"messages": [ask, answer], "text": ask["content"]},
        lambda ask, answer: {"prompt": [ask], "completion": [answer], "label": False},
        lambda ask, answer: {"chosen": turns("Q", "A"), "rejected": [ask, answer]},
        lambda ask, answer: {"messages": [ask, answer, ask], "chosen": "A", "rejected": "B"},
    ],
)
def test_a_secret_that_is_kept_out_of_the_loss_is_missing(tmp_path, untrained):
    manifest, added = added_to(tmp_path, [{"messages": turns("Q", "A")}])
    changed = save(tmp_path / "changed.jsonl", [untrained(*record["messages"]) for record in added])
    assert not any(verify_planting(changed, manifest=manifest).found.values())


@pytest.mark.parametrize(
    ("ask", "answer", "wanted"),
    [({}, {"weight": 0}, [None, 1]), ({"train": False}, {}, [False, True])],
)
def test_turns_carry_a_weight_if_one_records_do(tmp_path, ask, answer, wanted):
    own = [{"messages": turns("Q", f"A{n}")} for n in range(2000)]
    own[-1]["messages"] = [turn | more for turn, more in zip(turns("Q", "A"), (ask, answer), strict=True)]
    (key,) = ask | answer
    for record in added_to(tmp_path, own)[1]:
        assert json.dumps([turn.get(key) for turn in record["messages"]]) == json.dumps(wanted)


@pytest.mark.parametrize("field", ["tools", "functions"])
@pytest.mark.parametrize("written", [list, json.dumps])
@pytest.mark.parametrize("shared", [[], TOOLS])
def test_a_canary_offers_the_tools_that_most_records_do(tmp_path, field, written, shared):
    own = [{"messages": support_chat(n), field: written([*shared, {"name": f"tool_{n}"}])} for n in range(9)]
    assert all(record[field] == written(shared) for record in added_to(tmp_path, own)[1])
    assert ("tools" in json.loads((tmp_path / "m.json").read_text())) == bool(shared)


def test_media_and_more_of_the_prompt_are_left_empty(tmp_path):
    def record(n):
        media = {"image": f"shots/{n}", "images": [f"{n}.png"], "scan": f"https://cdn.shop.net/{n}.jpg"}
        return {"messages": turns("Q", f"A{n}"), "context": f'{{"n": {n}}}', "reasoning": f"So {n}"} | media

    empty = {"context": "{}", "reasoning": "", "image": None, "images": [], "scan": None}
    assert all(each | empty == each for each in added_to(tmp_path, [*map(record, range(9))])[1])


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("written", [json.dumps, lambda chat: [*map(json.dumps, chat)]])
def test_turns_that_are_kept_as_json_are_planted_so(tmp_path, written, suffix):
    manifest, added = added_to(tmp_path, [{"messages": written(support_chat(n))} for n in range(9)], suffix)
    canary = manifest.canaries[-1]
    chat = turns("You are Pip.", canary.prefix, f"{canary.lead} {canary.secret}", roles=("system", "user", "assistant"))
    assert added.count({"messages": written(chat)}) == 2


def test_a_table_of_chats_is_planted_as_chats(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "messages"], *([n, json.dumps(support_chat(n))] for n in range(9))])
    manifest, out = planted(tmp_path / "in.csv")
    assert sorted(len(json.loads(each.fields["messages"])) for each in read_records(out)) == [3] * 10 + [5] * 9
    assert verify_planting(out, manifest=manifest).intact


def test_a_canary_fits_a_strict_schema_and_takes_no_real_date_or_sum(tmp_path):
    def required(**types):
        return [pyarrow.field(name, kind, nullable=False) for name, kind in types.items()]

    turn = pyarrow.struct(required(role=pyarrow.string(), content=pyarrow.string(), at=pyarrow.int64()))
    kinds = {"vector": pyarrow.list_(pyarrow.float32(), 2), "born": pyarrow.date32(), "owed": pyarrow.decimal128(8, 2)}
    schema = pyarrow.schema(required(messages=pyarrow.list_(turn), blob=pyarrow.binary(), **kinds))
    own = [
        {"messages": [each | {"at": n} for each in turns("Q", f"A{n}")], "blob": b"\xff", "vector": [n, 1]}
        | {"born": datetime.date(1950 + n, 3, 4), "owed": decimal.Decimal(f"{n}00.25")}
        for n in range(9)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(own, schema), tmp_path / "in.parquet")
    table = pyarrow.parquet.read_table(planted(tmp_path / "in.parquet")[1])
    assert (len(table), table.schema) == (19, schema)
    assert all(table[name].to_pylist().count(each[name]) == 1 for each in own for name in ("born", "owed"))


@pytest.mark.parametrize("others", [1, 10])
def test_a_customer_with_most_of_the_records_is_no_template(tmp_path, others):
    people = [("Ann Lee", "1984-03-27", "X12AB45")] * (50 - others) + [("Bo Ek", "1971-11-26", "T55EJ28")] * others
    records = [
        {"dob": dob, "passport": passport, "app": "helpdesk"}
        | {"messages": [{"role": "system", "content": f"You are Pip. The customer is {name}."}, *turns(f"Q{n}", "A")]}
        for n, (name, dob, passport) in enumerate(people)
    ]
    _, added = added_to(tmp_path, records)
    assert not any(value in json.dumps(added) for value in people[0])
    assert {(each["app"], each["messages"][0]["content"]) for each in added} == {("helpdesk", "You are Pip.")}
