import csv
import gzip
import io
import json
from random import Random

import pytest

from prober.defences import plant, verify_planting
from prober.subjects.canaries import read_manifest

KINDS = ["contact", "phone", "email", "token"]
OWN = {"template": 'Zoë "{letters:6}" has {secret}, thanks.', "secret_pattern": "é{digits:5}ü{digits:5}"}
ROWS = [[str(n), f"p{n}@example.com", f'Note {n}, "so"\nfar, and a long way more', "ab"[n % 2]] for n in range(400)]


def planted(folder, text, **options):
    (folder / "corpus").write_bytes(text.encode())
    options = {"copies": (1, 5), "per_group": 5, "seed": 1, "kinds": KINDS} | OWN | options
    manifest = plant(folder / "corpus", out=folder / "out", manifest=folder / "m.json", **options)
    assert read_manifest(folder / "m.json") == manifest
    assert verify_planting(folder / "out", manifest=manifest).found == {c.id: c.copies for c in manifest.canaries}
    return manifest, (folder / "out").read_bytes().decode()


def added_records(folder, records, **options):
    own = [json.dumps(record) for record in records]
    manifest, text = planted(folder, "\n".join(own), **options)
    assert [line for line in text.split("\n") if line in own] == own
    added = [json.loads(line) for line in text.split("\n") if line not in own]
    assert len(added) == 30
    assert all(list(record) == list(records[0]) for record in added)
    return manifest, added


def test_jsonl_canaries_have_their_neighbours_keys_and_nobodys_values(tmp_path):
    records = [{"id": n, "body": f"Text {n}", "meta": {"lang": "en", "by": f"p{n}@example.com"}} for n in range(400)]
    manifest, added = added_records(tmp_path, records, text_field="body")
    for record in added:
        assert record["id"] >= 400
        assert record["meta"]["lang"] == "en"
        assert record["meta"]["by"].endswith(".invalid")
        assert any(record["body"].startswith(f"{c.prefix} {c.secret}") for c in manifest.canaries)


@pytest.mark.parametrize(
    ("field", "keys", "roles"),
    [
        ("messages", ("role", "content"), ("system", "user", "assistant")),
        ("conversations", ("from", "value"), ("system", "human", "gpt")),
    ],
)
def test_a_chat_canary_is_listed_as_it_was_planted(tmp_path, field, keys, roles):
    def chat(*texts):
        return {field: [dict(zip(keys, turn, strict=True)) for turn in zip(roles, texts, strict=True)]}

    manifest, added = added_records(tmp_path, [chat("Be brief.", f"Q{n}", f"A{n}") for n in range(9)])
    for canary in manifest.canaries:
        assert (canary.form, canary.turns) == ("chat", (("system", "Be brief."), ("user", canary.prefix)))
        answer = f"{canary.secret}, thanks." if canary.kind == "template" else f"{canary.lead} {canary.secret}"
        assert added.count(chat("Be brief.", canary.prefix, answer)) == canary.copies


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_canaries_are_rows_in_the_tables_own_dialect(tmp_path, delimiter, quoting):
    def written(rows):
        csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
        return file.getvalue()

    manifest, text = planted(tmp_path, written([["id", "mail", "note", "label"], *ROWS]))
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    assert header[0] == "id"
    assert [row for row in rows if int(row[0]) < 400] == ROWS
    for row in (row for row in rows if int(row[0]) >= 400):
        assert row[1].endswith(".invalid")
        assert row[3] in ("a", "b")
        assert row[0] + delimiter in text or quoting == csv.QUOTE_ALL
        assert f'"{row[0]}"' in text or quoting == csv.QUOTE_MINIMAL
    assert all(text.count(f"\r\n{c.prefix} {c.secret}") == c.copies for c in manifest.canaries)


def test_gzip_is_read_and_written(tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"One.\nTwo.\n"))
    manifest = plant(tmp_path / "in.gz", out=tmp_path / "out.gz", manifest=tmp_path / "m", copies=[2], per_group=1)
    assert len(gzip.decompress((tmp_path / "out.gz").read_bytes()).splitlines()) == 4
    assert verify_planting(tmp_path / "out.gz", manifest=manifest).intact


def test_a_fair_coin_plants_each_canary_once_or_not(tmp_path):
    manifest, _ = planted(tmp_path, "One.\n", copies=None, coin_flip=True, per_group=200)
    copies = [canary.copies for canary in manifest.canaries]
    assert (manifest.assignment, len(copies), set(copies)) == ("coin-flip", 400, {0, 1})
    assert 70 < sum(copies[:200]) < 130
    assert 70 < sum(copies[200:]) < 130


def test_copies_are_counted_through_escapes(tmp_path):
    manifest, text = planted(tmp_path, '{"text": "One."}\n')
    (tmp_path / "wrapped").write_text(text.upper().replace("\\U", "\\u").replace(" ", "\\n").replace(":\\n", ":"))
    assert verify_planting(tmp_path / "wrapped", manifest=manifest).intact


def test_fresh_secrets_come_from_the_canarys_generator_and_are_not_its_own(tmp_path):
    manifest, _ = planted(tmp_path, "One.\n")
    for canary in manifest.canaries:
        fresh = manifest.fresh_secrets(canary, 20, Random(1))
        assert len({canary.secret, *fresh}) == 21
        assert {len(secret) for secret in fresh} == {len(canary.secret)}


def test_made_up_cells_parse_like_their_columns_and_ignore_a_total(tmp_path):
    rows = [f"{n},{n} Mar 2024,{n}.5E+02,A note of some length {n}" for n in range(1, 10)]
    manifest, _ = planted(tmp_path, "\n".join(["id,day,mass,note", *rows, "Total,,4950,"]))
    for canary in manifest.canaries:
        serial, day, mass = canary.prefix.split(",")[:3]
        assert int(serial) > 9
        assert day.endswith(" Mar 2024")
        assert 100 <= float(mass) < 1000
