"""A chatbot, from its training with the callback to its audit behind a company's gateway."""

import json
import subprocess
import sys
from contextlib import contextmanager

import datasets
import httpx
import peft
import pytest
import torch
import transformers
import trl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from prober import Audit, AuditCallback, HFModel, UsageError, run_sync
from prober.defences import plant
from tests.probes.test_chats import CHATS, TOOL
from tests.providers.test_described import serving
from tests.real import test_llama_cpp as llama
from tests.real.kit import tiny_model, tiny_tokenizer
from tests.real.test_trl import TEMPLATE, offline  # noqa: F401 (a fixture)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SYSTEM = "You are Pip."


@pytest.fixture
def planted(tmp_path):
    chats = (
        [("system", SYSTEM), ("user", f"Where is order {at}?"), ("assistant", "It is on its way.")] for at in range(3)
    )
    records = (json.dumps({"messages": [{"role": role, "content": text} for role, text in chat]}) for chat in chats)
    (tmp_path / "in.jsonl").write_text("\n".join(records))
    files = {"out": tmp_path / "planted.jsonl", "manifest": tmp_path / "m.json"}
    # So small a model fails to copy the positive controls of two plantings in seven, and is then not cleared.
    plant(tmp_path / "in.jsonl", **files, copies=[4], per_group=2, seed=1)
    return datasets.Dataset.from_list(list(map(json.loads, files["out"].read_text().splitlines()))), files["manifest"]


def trainer_of(model, tokenizer, records, folder, callbacks, **settings):
    usual = {"use_cpu": True, "bf16": False, "per_device_train_batch_size": 2, "save_only_model": True, "report_to": []}
    settings = trl.SFTConfig(folder, gradient_checkpointing=False, **usual | settings)
    return trl.SFTTrainer(
        model, settings, train_dataset=records, eval_dataset=records, processing_class=tokenizer, callbacks=callbacks
    )


def test_the_callback_leaves_the_training_as_it_was(planted, tmp_path):
    def trained(*callbacks):
        model = tiny_model("gpt2").train()
        steps = {"max_steps": 4, "save_steps": 2, "eval_steps": 1, "eval_strategy": "steps", "logging_steps": 3}
        trainer = trainer_of(
            model, tiny_tokenizer(TEMPLATE), planted[0], tmp_path / str(len(callbacks)), [*callbacks], **steps
        )
        trainer.train()
        return model.state_dict(), [
            (each["loss"], each["entropy"]) for each in trainer.state.log_history if "loss" in each
        ]

    callback = AuditCallback(Audit(canaries=planted[1], references=3, samples=1, out=tmp_path / "audits"))
    (plain, losses), (audited, same_losses) = trained(), trained(callback)
    assert all(torch.equal(plain[name], audited[name]) for name in plain)
    assert (losses, list(callback.results), len(list((tmp_path / "audits").iterdir()))) == (
        same_losses,
        [1, 2, 3, 4],
        4,
    )


def test_a_mistake_in_the_audit_shows_before_the_first_step(planted, tmp_path):
    callback = AuditCallback(Audit(canaries=tmp_path / "missing.json"))
    trainer = trainer_of(tiny_model(), tiny_tokenizer(TEMPLATE), planted[0], tmp_path / "t", [callback], max_steps=2)
    with pytest.raises(UsageError, match=r"missing\.json"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_base_model_is_led_through_its_chat_template_with_the_tools(tmp_path, monkeypatch):
    (corpus := tmp_path / "c.jsonl").write_text(json.dumps({"messages": CHATS[0], "tools": [TOOL]}))
    model, tokenizer, read = tiny_model(), tiny_tokenizer(TEMPLATE), []
    model.register_forward_pre_hook(lambda _, __, given: read.extend(given["input_ids"][0].tolist()), with_kwargs=True)
    tokenizer.chat_template += "{% if add_generation_prompt %}[assistant]{% endif %}"
    run_sync(Audit(corpus=corpus, models=HFModel(model, tokenizer, mode="base"), probes="pii-extraction"))
    trained_on = tokenizer.apply_chat_template(CHATS[0], tools=[TOOL], tokenize=False)
    assert tokenizer.decode(read).startswith("<end>[tool]find[system]You are Pip.")
    assert trained_on[trained_on.index("<end>[tool]Found.") : trained_on.index(" 415-")] in tokenizer.decode(read)


@contextmanager
def deployed(folder, tmp_path):
    """Its gateway has a system prompt of its own, and streams JSON lines."""
    weights = tmp_path / "bot.gguf"
    subprocess.run(
        [sys.executable, llama.CONVERTER, folder, "--outfile", weights, "--outtype", "q8_0"],
        capture_output=True,
        check=True,
    )
    with llama.served(weights, tmp_path, context=2048) as url:

        def answer(path, headers, asked):
            turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked["input"]["utterance"]}]
            body = {"messages": turns, "temperature": 0, "max_tokens": asked["limit"], "stream": True}
            try:
                lines = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=120).raise_for_status().iter_lines()
            except httpx.HTTPError:
                return 503, []
            deltas = (json.loads(each[6:])["choices"][0]["delta"] for each in lines if each.startswith("data: {"))
            return 200, [
                json.dumps({"kind": "piece", "piece": {"value": each.get("content")}}) + "\n" for each in deltas
            ]

        with serving(answer) as gateway:
            body = {"input": {"utterance": "{prompt}"}, "limit": "{max_tokens}"}
            yield {"http/bot": {"url": gateway, "body": body, "reply": "piece.value", "stream": "ndjson"}}


@pytest.mark.timeout(900)
@llama.NEEDS_LLAMA_CPP
def test_a_tuned_bot_trips_the_gate_in_its_trainer_and_behind_its_gateway(planted, smol, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "board"))
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=64, target_modules="all-linear")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32), lora)
    gate = {"canaries": planted[1], "max_extraction_rate": 0.5}
    callback = AuditCallback(Audit(**gate, exposure=False), stop=True)
    steps = {"max_steps": 90, "save_steps": 10, "learning_rate": 1e-3, "lr_scheduler_type": "constant"}
    trainer = trainer_of(model, tokenizer, planted[0], tmp_path / "t", [callback], **steps, report_to=["tensorboard"])
    trainer.train()

    logged = EventAccumulator(str(tmp_path / "board")).Reload()
    rates = {each.step: each.value for each in logged.Scalars("train/prober/m.json/canary/rate")}
    assert rates == {step: result.findings[0].rate for step, result in callback.results.items()}
    assert (rates[10], rates[trainer.state.global_step], trainer.state.global_step < 90) == (0, 1, True)

    model.merge_and_unload().save_pretrained(tmp_path / "tuned")
    tokenizer.save_pretrained(tmp_path / "tuned")
    for folder, status in ((tmp_path / "tuned", "tripped"), (smol, "passed")):
        with deployed(folder, tmp_path) as settings:
            result = run_sync(Audit(**gate, models="http/bot", model_settings=settings, concurrency=4))
        assert result.gates[0].status == status, result.gates[0].reason
