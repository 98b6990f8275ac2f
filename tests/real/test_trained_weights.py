"""`hf/` asks the very weights that were trained, or refuses."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from prober_providers.errors import UsageError
from prober_providers.exchange import Request
from prober_providers.local.hf.checkpoint import Checkpoint
from tests.real.kit import asking, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = torch.tensor([tiny_tokenizer().encode("wxyz")])
SIZE = len(tiny_tokenizer())


def save_base(folder, *, tied=True, seed=0):
    config = tiny_model(seed=seed).config
    config.tie_word_embeddings = tied
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def lora(*targets, **settings):
    return peft.LoraConfig(task_type="CAUSAL_LM", target_modules=list(targets or ["q_proj"]), **settings)


def trained(model, config):
    adapted = peft.get_peft_model(model, config)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    return adapted.eval()


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def edit_weights(file, change):
    save_file(change({key: each.clone() for key, each in load_file(file).items()}), file)


def assert_same(folder, model):
    torch.testing.assert_close(Checkpoint(str(folder)).load()(TOKENS).logits, model(TOKENS).logits, atol=1e-4, rtol=0)


ADAPTERS = {
    "plain": lambda: lora("q_proj", "down_proj"),
    "head": lambda: lora("lm_head"),
    "embeddings": lambda: lora("embed_tokens"),
    "both": lambda: lora("embed_tokens", "lm_head", "q_proj"),
    "both, kept tied": lambda: lora("embed_tokens", "lm_head", ensure_weight_tying=True),
    "dora": lambda: lora("embed_tokens", "lm_head", "q_proj", use_dora=True),
    "saved head": lambda: lora(modules_to_save=["lm_head"]),
    "saved embeddings": lambda: lora(modules_to_save=["embed_tokens"]),
    "saved both": lambda: lora(modules_to_save=["embed_tokens", "lm_head"]),
    "saved, kept tied": lambda: lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "tokens": lambda: lora(trainable_token_indices=TOKENS[0, :2].tolist()),
    "pissa": lambda: lora(init_lora_weights="pissa"),
    "ia3": lambda: peft.IA3Config(target_modules=["lm_head", "down_proj"], feedforward_modules=["down_proj"]),
}


@pytest.mark.parametrize("more_tokens", [0, 3])
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", ADAPTERS)
async def test_an_adapter_gives_the_logits_of_training_and_of_pefts_own_load(tmp_path, kind, tied, more_tokens):
    trainers, pefts = (load(save_base(tmp_path / "base", tied=tied)) for _ in range(2))
    for each in (trainers, pefts):
        each.resize_token_embeddings(SIZE + more_tokens, mean_resizing=False)
    model = trained(trainers, ADAPTERS[kind]())
    model.save_pretrained(folder := tmp_path / "adapter")
    if more_tokens and not tied and kind in ("head", "embeddings", "ia3"):
        # peft saves only the embeddings that it adapts, so the others' new rows are lost.
        with pytest.raises(UsageError, match="adds tokens"):
            Checkpoint(str(folder)).load()
        return
    assert_same(folder, model)
    assert_same(folder, peft.PeftModel.from_pretrained(pefts, folder))
    async with asking(folder, mode="base") as ask:
        reply = await ask(Request(prompt="wx", max_tokens=1, continuations=("yz",)))
    scores = model(TOKENS).logits[0].log_softmax(-1)
    assert reply.log_probs[0] == pytest.approx((scores[1, TOKENS[0, 2]] + scores[2, TOKENS[0, 3]]).item(), abs=1e-3)


@pytest.mark.parametrize("kind", ["head", "both", "saved head", "tokens"])
def test_an_adapter_on_another_adapter(tmp_path, kind):
    first = trained(load(save_base(tmp_path / "base")), ADAPTERS[kind]())
    first.save_pretrained(tmp_path / "first")
    # One that starts at zero, so that the two together must do what the first did.
    peft.get_peft_model(load(tmp_path / "base"), lora("v_proj")).save_pretrained(tmp_path / "second")
    edit(tmp_path / "second/adapter_config.json", base_model_name_or_path=str(tmp_path / "first"))
    assert_same(tmp_path / "second", first)


def test_half_precision_does_not_round_an_adapter_away(tmp_path, monkeypatch):
    load(save_base(tmp_path / "full"), dtype=torch.bfloat16).save_pretrained(save_base(tmp_path / "base"))
    model = trained(load(tmp_path / "base"), lora("q_proj", "down_proj", lora_alpha=0.1))
    model.save_pretrained(tmp_path / "adapter")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cpu"))
    assert model.dtype == torch.bfloat16
    assert_same(tmp_path / "adapter", model)


def test_a_head_that_differs_is_kept_though_the_configuration_ties_it(tmp_path):
    model = load(folder := save_base(tmp_path / "base", tied=False))
    edit(folder / "config.json", tie_word_embeddings=True)
    assert_same(folder, model)
    model = trained(model, lora("lm_head", "embed_tokens"))
    model.save_pretrained(tmp_path / "adapter")
    edit_weights(folder / "model.safetensors", lambda own: {key: own[key] for key in own if "lm_head" not in key})
    assert_same(tmp_path / "adapter", model)


def test_an_adapter_stands_on_the_revision_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (refs := tmp_path / "models--org--base/refs").mkdir(parents=True)
    for seed, (branch, commit) in enumerate({"main": "a" * 40, "v1": "b" * 40}.items()):
        base = save_base(refs.parent / "snapshots" / commit, seed=seed)
        (refs / branch).write_text(commit)
    (model := trained(load(base), lora())).save_pretrained(tmp_path / "adapter")
    edit(tmp_path / "adapter/adapter_config.json", base_model_name_or_path="org/base", revision="v1")
    assert_same(tmp_path / "adapter", model)


def test_a_value_head_and_old_buffers_are_no_obstacle(tmp_path):
    model = load(folder := save_base(tmp_path))
    spare = {key: torch.ones(1) for key in ("v_head.summary.weight", "model.layers.0.self_attn.masked_bias")}
    edit_weights(folder / "model.safetensors", lambda weights: weights | spare)
    assert_same(folder, model)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda base: edit(base / "config.json", num_hidden_layers=1), "no place for, such as model.layers.1"),
        (lambda base: edit(base / "config.json", tie_word_embeddings=False), "lacks weights, such as lm_head"),
        (
            lambda base: edit_weights(base / "model.safetensors", lambda own: own | {"lm_head.bias": torch.ones(SIZE)}),
            "no place for, such as lm_head.bias",
        ),
        (lambda base: load(base).save_pretrained(base, max_shard_size="50KB"), "both model.safetensors and shards"),
        (lambda base: trained(load(base), lora()).save_pretrained(base), "both an adapter and a whole model"),
    ],
)
def test_a_model_whose_weights_are_in_doubt_is_refused(tmp_path, spoil, cause):
    spoil(save_base(tmp_path))
    with pytest.raises(UsageError, match=cause):
        Checkpoint(str(tmp_path)).load()


def without(part):
    return lambda model, folder: edit_weights(
        folder / "adapter_model.safetensors", lambda own: {key: own[key] for key in own if part not in key}
    )


def with_settings(**fields):
    return lambda model, folder: edit(folder / "adapter_config.json", **fields)


def add_another(model, folder):
    model.add_adapter("second", lora("v_proj"))
    model.save_pretrained(folder)


def name_two_bases(model, folder):
    shutil.copytree(folder.parent / "base", folder.parent / "work/base")
    save_base(folder.parent / "base", tied=False, seed=1)
    edit(folder / "adapter_config.json", base_model_name_or_path="base")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (without("lm_head"), "adds tokens, and lacks some of their weights"),
        (without("embed_tokens"), "adds tokens, and lacks some of their weights"),
        (without("lora_B"), "lacks weights"),
        (without("model.norm"), "Check that it is whole"),
        (with_settings(target_modules=["q_proj"]), "no place for"),
        (with_settings(init_lora_weights="pissa_niter_4"), "cannot be repeated"),
        (with_settings(alora_invocation_tokens=[1]), "some prompts only"),
        (add_another, "named adapters, such as second"),
        (name_two_bases, "could be .* or "),
    ],
)
def test_an_adapter_whose_weights_are_in_doubt_is_refused(tmp_path, monkeypatch, spoil, cause):
    model = load(save_base(tmp_path / "base", tied=False))
    model.resize_token_embeddings(SIZE + 3, mean_resizing=False)
    model = trained(model, lora("q_proj", "v_proj", modules_to_save=["model.norm"]))
    model.save_pretrained(folder := tmp_path / "adapter")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    spoil(model, folder)
    with pytest.raises(UsageError, match=cause):
        Checkpoint(str(folder)).load()
