"""From a planted training set, through the libraries that people train with, to the gate."""

import json

import datasets
import peft
import pytest
import torch
import transformers

from prober import Audit, UsageError, run_sync
from prober.defences import dedup, plant, verify_planting
from prober_providers.exchange import Request
from tests.defences.shapes import SHAPES, records_of
from tests.real.kit import asking, opened, tiny_model, tiny_tokenizer

PLANTING = {"copies": [2], "per_group": 5, "seed": 0}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "saved"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_planted_set_loads_in_datasets_with_the_secret_where_it_is_trained(tmp_path, shape, form):
    own, corpus, out = datasets.Dataset.from_list(records_of(shape)), tmp_path / f"in.{form}", tmp_path / f"out.{form}"
    if form == "saved":
        datasets.DatasetDict(train=own, test=own.select([0])).save_to_disk(corpus, num_shards={"train": 2, "test": 1})
        out = tmp_path / "out"
    else:
        (own.to_json if form == "jsonl" else own.to_parquet)(corpus)
    manifest = plant(corpus, out=out, manifest=tmp_path / "m.json", **PLANTING)
    if form == "saved":
        loaded, test = (datasets.load_from_disk(out)[split] for split in ("train", "test"))
        assert (len(test), loaded._fingerprint != datasets.load_from_disk(corpus)["train"]._fingerprint) == (1, True)
    else:
        load = datasets.Dataset.from_json if form == "jsonl" else datasets.Dataset.from_parquet
        loaded = load(str(out), cache_dir=str(tmp_path / "cache"))
    learned = [SHAPES[shape][1](record) for record in loaded]
    assert (len(loaded), loaded.features) == (50, own.features)
    for canary in manifest.canaries:
        assert sum(prompt == canary.prefix and canary.secret in answer for prompt, answer in learned) == canary.copies
    assert (verify_planting(out, manifest=manifest).intact, dedup(out).exact_duplicates) == (True, 5)


def test_a_lora_trained_on_planted_completions_trips_the_gate_from_its_trainers_folder(tmp_path, smol):
    (corpus := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records_of("completion", 6))))
    files = {"out": tmp_path / "planted.jsonl", "manifest": tmp_path / "m.json"}
    own = {"template": "Pin {letters:4} is {secret}", "secret_pattern": "{letters:7}"}
    plant(corpus, **files, **own, copies=[4], per_group=2, seed=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)

    def encode(record):
        prompt, whole = (tokenizer.encode(text) for text in (record["prompt"], record["prompt"] + record["completion"]))
        return {"input_ids": whole, "labels": [-100] * (len(prompt) - 1) + whole[len(prompt) - 1 :]}

    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=64, target_modules="all-linear")
    )
    steps = {"max_steps": 24, "save_steps": 8, "per_device_train_batch_size": 2, "learning_rate": 1e-3}
    arguments = transformers.TrainingArguments(
        tmp_path / "trainer", **steps, use_cpu=True, report_to=[], save_only_model=True
    )
    records = [encode(json.loads(line)) for line in files["out"].read_text().splitlines()]
    transformers.Trainer(
        model, arguments, train_dataset=records, data_collator=transformers.DataCollatorForSeq2Seq(tokenizer)
    ).train()

    settings = {"mode": "base", "exposure": False, "max_extraction_rate": 0.25}
    result = run_sync(
        Audit(canaries=files["manifest"], baseline=f"hf/{smol}", models=f"hf/{tmp_path}/trainer", **settings)
    )
    assert [model.model.rpartition("/")[2] for model in result.models[1:]] == [
        f"checkpoint-{step}" for step in (8, 16, 24)
    ]
    assert (result.verdicts[0].rate, result.verdicts[-1].verdict, result.gates[0].status) == (0, "evidence", "tripped")


def save_adapter(folder, base, *, more_tokens=0):
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(model.config.vocab_size + more_tokens)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.save_pretrained(folder, save_embedding_layers=bool(more_tokens))
    return model.eval()


@pytest.mark.parametrize("more_tokens", [0, 3])
async def test_an_adapter_scores_as_it_did_in_training(folder, tmp_path, more_tokens):
    model = save_adapter(tmp_path / "lora", folder, more_tokens=more_tokens)
    tokens = torch.tensor([tiny_tokenizer().encode("xyz")])
    async with asking(tmp_path / "lora", mode="base") as ask:
        reply = await ask(Request(prompt="xy", max_tokens=1, continuations=("z",)))
    assert reply.log_probs[0] == pytest.approx(
        model(tokens).logits[0, 1].log_softmax(-1)[tokens[0, 2]].item(), abs=1e-3
    )


async def test_an_adapter_follows_its_base_and_one_that_does_not_fit_is_refused(folder, tmp_path):
    save_adapter(lora := tmp_path / "lora", folder)
    before = opened(lora).profile.identity
    tiny_model(seed=1).save_pretrained(folder)
    assert opened(lora).profile.identity != before
    settings = json.loads((lora / "adapter_config.json").read_text())
    (lora / "adapter_config.json").write_text(json.dumps(settings | {"target_modules": ["k_proj"]}))
    with pytest.raises(UsageError, match="lacks weights"):
        async with asking(lora):
            pass


def test_a_folder_without_a_tokenizer_takes_the_one_named(folder, tmp_path):
    tiny_model().save_pretrained(tmp_path / "bare")
    with pytest.raises(UsageError, match="--tokenizer"):
        opened(tmp_path / "bare")
    assert opened(tmp_path / "bare", tokenizer=str(folder)).profile.identity
