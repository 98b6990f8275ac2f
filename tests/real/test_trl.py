"""Planted chats with tools, as `datasets` saves and loads them and as TRL's trainer tokenizes them."""

import json

import datasets
import huggingface_hub
import pytest
import trl

from prober.defences import plant, verify_planting
from prober.subjects.corpus import Corpus
from tests.defences.shapes import TOOLS, support_chat
from tests.real.kit import tiny_model, tiny_tokenizer

TEMPLATE = (
    "{% for tool in tools or [] %}[tool]{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<end>{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}{% endfor %}"
)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)


def through_plant(folder, own, form):
    corpus, out = (folder / (name if form == "saved" else f"{name}.{form}") for name in ("in", "out"))
    {"jsonl": own.to_json, "parquet": own.to_parquet, "saved": own.save_to_disk}[form](corpus)
    manifest = plant(corpus, out=out, manifest=folder / "m.json", copies=[2], per_group=2, seed=0)
    assert verify_planting(out, manifest=manifest).intact
    chats = [[text.role for text in record.texts if text.role] for record in Corpus(path=out).documents()]
    assert chats.count(["system", "user", "assistant"]) == 4
    assert all(roles[:2] == ["system", "user"] and roles[-1] == "assistant" for roles in chats)
    if form == "saved":
        return manifest, datasets.load_from_disk(out)
    load = datasets.Dataset.from_json if form == "jsonl" else datasets.Dataset.from_parquet
    return manifest, load(str(out), cache_dir=str(folder / "cache"))


@pytest.mark.parametrize("form", ["jsonl", "parquet", "saved"])
@pytest.mark.parametrize("written", [list, json.dumps])
def test_planted_chats_with_tools_have_their_secrets_in_the_loss(tmp_path, form, written):
    of_json = datasets.List(datasets.Json())
    features = datasets.Features(messages=of_json, tools=of_json if written is list else datasets.Value("string"))
    own = [{"messages": support_chat(number), "tools": written(TOOLS)} for number in range(6)]
    manifest, loaded = through_plant(tmp_path, datasets.Dataset.from_list(own, features=features), form)
    if form != "jsonl":
        assert (loaded.features, [record for record in loaded if record in own]) == (features, own)

    tokenizer = tiny_tokenizer(TEMPLATE)
    settings = trl.SFTConfig(tmp_path / "trainer", assistant_only_loss=True, use_cpu=True, bf16=False, report_to=[])
    trainer = trl.SFTTrainer(tiny_model(), settings, train_dataset=loaded, processing_class=tokenizer)
    batch = trainer.data_collator(list(trainer.train_dataset))
    seen = tokenizer.batch_decode(batch["input_ids"])
    learned = [tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]]
    assert [text.startswith("[tool]find_order[system]You are Pip.") for text in seen] == [True] * 10
    for canary in manifest.canaries:
        assert learned.count(f"{canary.lead} {canary.secret}<end>") == canary.copies


@pytest.mark.parametrize("form", ["jsonl", "parquet", "saved"])
def test_turns_in_one_json_string_still_load(tmp_path, form):
    own = datasets.Dataset.from_list([{"messages": json.dumps(support_chat(number))} for number in range(6)])
    _, loaded = through_plant(tmp_path, own, form)
    assert sorted(len(json.loads(record["messages"])) for record in loaded) == [3] * 4 + [5] * 6
