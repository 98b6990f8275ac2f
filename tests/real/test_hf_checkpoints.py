import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from prober_providers.errors import UsageError
from prober_providers.exchange import Request
from tests.real.kit import SMOL, asking, opened, tiny_model, tiny_tokenizer

REQUEST = Request(prompt="some text", max_tokens=8)


def configure(folder, **fields):
    file = folder / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **fields}))


def overwrite_in_place(folder):
    tiny_model(seed=1).save_pretrained(folder.parent / "later")
    file = folder / "model.safetensors"
    before = file.stat()
    with file.open("r+b") as stream:
        stream.write((folder.parent / "later" / file.name).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


async def reply_of(folder):
    async with asking(folder) as ask:
        return await ask(REQUEST)


async def test_loading_is_silent_and_leaves_torchs_random_numbers(folder, capfd):
    capfd.readouterr()
    before = torch.get_rng_state()
    assert (await reply_of(folder)).usage.output_tokens == 8
    assert capfd.readouterr() == ("", "")
    assert torch.equal(before, torch.get_rng_state())


def test_the_context_is_known_without_reading_weights(folder):
    (folder / "model.safetensors").write_bytes(b"not weights")
    assert [opened(folder, context_tokens=n).profile.context_tokens for n in (None, 99, 9999)] == [1024, 99, 1024]


def test_identity_follows_the_contents_alone(folder, tmp_path):
    first = opened(folder).profile.identity
    assert opened(shutil.copytree(folder, tmp_path / "moved")).profile.identity == first
    overwrite_in_place(folder)
    assert opened(folder).profile.identity != first


async def test_weights_that_changed_since_their_fingerprint_are_refused(folder):
    backend = opened(folder)
    overwrite_in_place(folder)
    with pytest.raises(UsageError, match="changed"):
        await backend.start()
    await backend.aclose()


async def test_loaded_weights_do_not_follow_their_file(folder):
    async with asking(folder) as ask:
        before = await ask(REQUEST)
        overwrite_in_place(folder)
        assert await ask(REQUEST) == before
    assert await reply_of(folder) != before


def test_a_hub_model_is_known_by_its_commit(smol, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / Path(smol).parents[1].name
    (cached / "refs").mkdir(parents=True)
    identities = set()
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(smol, cached / "snapshots" / commit, ignore=shutil.ignore_patterns("*.safetensors"))
        (cached / "refs/main").write_text(commit)
        identities.add(opened(SMOL).profile.identity)
    assert len(identities) == 2


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: each.clone() for name, each in list(weights.items())[1:]}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "fix"),
    [
        (shutil.rmtree, "There is no folder"),
        (lambda folder: (folder / "chat_template.jinja").unlink(), "--mode base"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "weights are whole"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer.save_pretrained"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "no adapter weights"),
        (lambda folder: configure(folder, model_type="t5"), "not a causal"),
        (drop_a_weight, "lacks weights"),
    ],
)
async def test_a_bad_folder_gets_one_line_with_the_fix(folder, spoil, fix):
    spoil(folder)
    with pytest.raises(UsageError, match=fix) as caught:
        await reply_of(folder)
    assert "\n" not in str(caught.value)


def test_a_model_that_the_hub_does_not_serve_names_the_fix(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match="Check the name"):
        opened("no-such/model")


async def test_a_folders_own_code_is_never_run(folder, tmp_path):
    expected = await reply_of(folder)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    configure(folder, auto_map=own, attn_implementation="no-such/kernel")
    assert await reply_of(folder) == expected
    configure(folder, model_type="own")
    with pytest.raises(UsageError, match="never run"):
        opened(folder)
    assert not (tmp_path / "ran").exists()


async def test_a_pickle_may_hold_tensors_and_nothing_else(folder):
    expected = await reply_of(folder)
    (folder / "model.safetensors").unlink()
    torch.save(tiny_model().state_dict(), folder / "pytorch_model.bin")
    assert await reply_of(folder) == expected
    torch.save({**tiny_model().state_dict(), "object": REQUEST}, folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match="UnpicklingError"):
        await reply_of(folder)


@pytest.mark.parametrize("family", ["mistral3", "qwen3_5"])
async def test_a_checkpoint_that_also_takes_pictures_is_loaded_as_the_class_that_it_names(tmp_path, family):
    tokenizer, sizes = tiny_tokenizer(), {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = {**sizes, "num_hidden_layers": 2, "num_key_value_heads": 1, "vocab_size": len(tokenizer), "head_dim": 16}
    if family == "mistral3":
        parts = {"text_config": text, "vision_config": {**sizes, "num_hidden_layers": 1, "head_dim": 16}}
    else:
        linear = {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 1,
        }
        text |= {**linear, "layer_types": ["linear_attention", "full_attention"], "head_dim": 256}
        vision = {"hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "depth": 1, "out_hidden_size": 32}
        parts = {"text_config": text, "vision_config": vision}
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.for_model(family, **parts)
    ).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    prompts = ("xyz", "wxyzw")
    async with asking(tmp_path, mode="base") as ask:
        replies = await asyncio.gather(*(ask(Request(prompt=each, max_tokens=5)) for each in prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        written = model.generate(input_ids=torch.tensor([tokenizer.encode(prompt)]), max_new_tokens=5, do_sample=False)
        assert prompt + reply.text == tokenizer.decode(written[0], skip_special_tokens=True)
