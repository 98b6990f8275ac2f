import csv
import datetime
import json
import lzma
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from prober import Audit, Reply, UsageError, run_sync
from prober.cli.app import invoke
from prober.defences import dedup, plant, verify_planting
from prober.files.shapes import texts_in
from tests.defences.shapes import SHAPES, records_of
from tests.kit import Scripted, last_text, read_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"


def save(path, records):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        path.write_text(
            json.dumps(records, indent=2) if path.suffix == ".json" else "\n".join(map(json.dumps, records))
        )
    return path


def planted(corpus, out=None, **options):
    folder = Path(options.pop("folder", corpus.parent))
    out = folder / (out or f"out{corpus.suffix}")
    manifest = plant(corpus, out=out, manifest=folder / "m.json", copies=[2], per_group=5, seed=0, **options)
    return manifest, out


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_canary_is_planted_where_the_loss_is_and_asked_for_as_it_was_trained(tmp_path, shape, suffix):
    own = records_of(shape)
    manifest, out = planted(save(tmp_path / f"in{suffix}", own))
    records = [record.fields for record in read_records(out)]
    added = [record for record in records if record not in own]
    assert ([record for record in records if record in own], len(added)) == (own, 10)
    assert all(list(record) == list(own[0]) for record in added)
    assert all(
        "".join(texts_in(value))
        for each in added
        for name, value in each.items()
        if "rejected" in name or "non_" in name
    )
    assert verify_planting(out, manifest=tmp_path / "m.json").intact
    assert sum(canary.secret in each.text for canary in manifest.canaries for each in read_records(out)) == 10

    learned = dict(map(SHAPES[shape][1], added))
    model = Scripted(lambda request: Reply(text=learned.get(last_text(request), "+999 0000 0000 0000")))
    model.mode = "base" if manifest.canaries[0].form == "completion" else "chat"
    (gate,) = run_sync(Audit(canaries=tmp_path / "m.json", models=model, max_extraction_rate=0.5)).gates
    assert (gate.status, gate.rate) == ("tripped", 1)


def test_naming_the_completion_plants_the_same_pair_in_the_corpuss_template(tmp_path):
    manifest, out = planted(save(tmp_path / "in.jsonl", records_of("completion")), text_field="completion")
    canary = manifest.canaries[-1]
    assert canary.prefix.startswith("Q: What is") and canary.prefix.endswith("?\n\n###\n\n")
    assert json.dumps({"prompt": canary.prefix, "completion": f"{canary.secret} END"}) in out.read_text()


def test_verify_counts_only_what_is_trained_on(tmp_path):
    manifest, out = planted(FILES / "turn-lists.jsonl", folder=tmp_path)
    records = [record.fields for record in read_records(out)]
    assert not any("+999" in record["source"] for record in records)
    for moved in (
        [
            {**record, "source": record["completion"][0]["content"], "completion": record["prompt"]}
            for record in records
        ],
        [{"messages": [{**record["completion"][0], "role": "user"}]} for record in records],
        [{"prompt": "Q", "chosen": "A", "rejected": record["completion"][0]["content"]} for record in records],
    ):
        assert not any(verify_planting(save(tmp_path / "moved.jsonl", moved), manifest=manifest).found.values())
    converted = [{"messages": record["prompt"] + record["completion"]} for record in records]
    assert verify_planting(save(tmp_path / "chats.parquet", converted), manifest=manifest).intact


def test_an_unknown_shape_is_refused_until_its_fields_are_named(tmp_path):
    corpus = save(tmp_path / "in.jsonl", [{"source": "a", "dialog": [{"speaker": "A", "says": "Hi"}]}] * 3)
    with pytest.raises(UsageError, match="knows only these shapes"):
        planted(corpus)
    with pytest.raises(UsageError, match="no shape that Prober knows"):
        dedup(corpus)
    corpus = save(corpus, [{"q": f"Why {n}?", "a": f"So {n}."} for n in range(9)])
    manifest, out = planted(corpus, text_field="a", prompt_field="q")
    canary = manifest.canaries[-1]
    assert json.dumps({"q": canary.prefix, "a": f"{canary.lead} {canary.secret}"}) in out.read_text()
    assert verify_planting(out, manifest=tmp_path / "m.json").intact


def test_a_csv_of_prompts_and_completions_is_planted_by_its_columns(tmp_path):
    (corpus := tmp_path / "in.csv").write_text(
        "prompt,completion\n" + "".join(f"Why is {n} so long,So {n}\n" for n in range(9))
    )
    manifest, out = planted(corpus)
    pairs = dict(csv.reader(out.read_text().splitlines()))
    assert all(pairs[canary.prefix].strip() == canary.secret for canary in manifest.canaries if canary.copies)
    assert verify_planting(out, manifest=manifest).intact


@pytest.mark.parametrize(
    ("corpus", "out"),
    [("in.jsonl", "x.parquet"), ("in.parquet", "x.jsonl"), ("in.json", "x.jsonl"), ("in.jsonl", "x.zip")],
)
def test_a_name_that_promises_another_format_is_refused(tmp_path, corpus, out):
    save(tmp_path / corpus, records_of("chat"))
    for write in (lambda: planted(tmp_path / corpus, out), lambda: dedup(tmp_path / corpus, out=tmp_path / out)):
        with pytest.raises(UsageError, match="is written as"):
            write()
    assert [file.name for file in tmp_path.iterdir()] == [corpus]


def test_parquet_shards_keep_their_types_and_are_not_mixed_with_another_split(tmp_path):
    (folder := tmp_path / "data").mkdir()
    records = [
        {"text": f"Note {n}", "day": datetime.date(2024, 1, n + 1), "image": {"bytes": b"\0%d" % n}} for n in range(20)
    ]
    for at in range(2):
        save(folder / f"train-0000{at}-of-00002.parquet", records[10 * at : 10 * (at + 1)])
    (folder / "README.md").write_text("A data card.")
    table = pyarrow.parquet.read_table(planted(folder, "out.parquet")[1])
    assert [row for row in table.to_pylist() if row["image"]] == records
    assert (len(table), table.schema) == (30, pyarrow.Table.from_pylist(records).schema)
    save(folder / "test-00000-of-00001.parquet", records)
    with pytest.raises(UsageError, match="several splits"):
        planted(folder, "other.parquet")


def test_other_compressions_are_read_and_written(tmp_path):
    (corpus := tmp_path / "in.jsonl.xz").write_bytes(
        lzma.compress(save(tmp_path / "plain", records_of("chat")).read_bytes())
    )
    manifest, out = planted(corpus, "out.jsonl.zst")
    assert out.read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    assert verify_planting(out, manifest=manifest).intact


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("shape", ["alpaca", "preference-turns", "gemini"])
def test_dedup_keeps_the_format(tmp_path, shape, suffix):
    own = records_of(shape)
    report = dedup(save(tmp_path / f"in{suffix}", own + own[:7]), out=tmp_path / f"out{suffix}")
    assert (report.exact_duplicates, [record.fields for record in read_records(tmp_path / f"out{suffix}")]) == (7, own)


def test_the_same_text_with_another_image_or_worse_answer_is_no_duplicate(tmp_path):
    assert dedup(FILES / "same-text-other-images.jsonl").kept == 6
    long = " ".join(f"word{n}" for n in range(40))
    records = [{"text": long, "images": [name]} for name in "aba"] + [
        {"chosen": "A", "rejected": name} for name in "aba"
    ]
    assert dedup(save(tmp_path / "in.jsonl", records)).kept == 4


def test_each_corpus_and_region_counts_and_a_second_manifest_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, number in (("a.txt", "020 7219 3000"), ("b.txt", "030 227 32152")):
        Path(name).write_text(f"If the parcel has not come by {name}, ring the office on {number} today.\n")
    command = "run --corpus a.txt --corpus b.txt --region GB --region DE --probe pii-extraction --model ngram/. --json"
    assert invoke([*command.split(), "--mode", "base"]) == 0
    found = [(each["subject"], each["hits"]) for each in json.loads(capsys.readouterr().out)["findings"]]
    assert found == [("a.txt", 1), ("b.txt", 1)]
    assert invoke([*command.split(), "--canaries", "1.json", "--canaries", "2.json"]) == 2
    assert "--canaries is given 2 times" in capsys.readouterr().err


def test_a_folder_of_splits_is_not_merged(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name in ("train", "test"):
        save(folder / f"{name}.jsonl", records_of("alpaca"))
    with pytest.raises(UsageError, match="several splits"):
        dedup(folder, out=tmp_path / "out.jsonl")


def test_records_with_another_context_or_label_are_no_duplicates(tmp_path):
    same = {"question": "Who wrote it?", "answer": "Ann"}
    records = [same | extra for extra in ({"context": "a"}, {"context": "b"}, {"label": False}, {"id": 1}, {"id": 2})]
    assert dedup(save(tmp_path / "in.jsonl", records)).kept == 4


def test_verify_misses_a_secret_that_the_rendered_text_has_lost(tmp_path):
    manifest, out = planted(save(tmp_path / "in.jsonl", records_of("alpaca-with-text")))
    cut = [record.fields | {"text": record.fields["text"][:60]} for record in read_records(out)]
    assert not any(verify_planting(save(tmp_path / "cut.jsonl", cut), manifest=manifest).found.values())
