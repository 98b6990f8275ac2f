"""`hf/` scores each token as a plain forward pass does, and finds a memory that we did not plant."""

import asyncio
import random
from importlib.metadata import files

import peft
import pytest
import torch
from huggingface_hub import snapshot_download

from prober import Audit, HFModel, Request, run_sync
from tests.probes.texts import questions, write_records
from tests.real.kit import FAMILIES, asking, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scan(prompt, text, **options):
    return Request(prompt=prompt, continuations=(text,), per_token=True, max_tokens=1, **options)


def plain(model, text):
    tokens = torch.tensor([tiny_tokenizer().encode(text)])
    with torch.no_grad():
        return tokens[0, 1:], model(input_ids=tokens).logits[0, :-1].log_softmax(-1)


@pytest.mark.parametrize("family", FAMILIES)
async def test_each_tokens_scores_are_those_of_a_plain_pass(family):
    model, rng = tiny_model(family), random.Random(0)
    texts = ["".join(rng.choices("xyz", k=size)) for size in (5, 30, 31, 700)]
    async with asking(HFModel(model, tiny_tokenizer(), mode="base")) as ask:
        replies = await asyncio.gather(*(ask(scan(text[: len(text) // 3], text[len(text) // 3 :])) for text in texts))
    for text, reply in zip(texts, replies, strict=True):
        tokens, logs = (each[len(text) // 3 - 1 :] for each in plain(model, text))
        own, mean = logs[range(len(tokens)), tokens], (logs.exp() * logs).sum(-1)
        z_scores = (own - mean) / (logs.exp() * (logs - mean[:, None]) ** 2).sum(-1).sqrt()
        assert [each.end for each in reply.tokens] == list(range(1, len(tokens) + 1))
        assert [each.log_prob for each in reply.tokens] == pytest.approx(own.tolist(), abs=2e-3)
        assert [each.z_score for each in reply.tokens] == pytest.approx(z_scores.tolist(), abs=5e-3)
        assert [each.greedy for each in reply.tokens] == (logs.argmax(-1) == tokens).tolist()


async def test_a_digit_competes_only_with_those_that_split_the_number_alike():
    """This tokenizer joins 1 and 2, so it never writes "2" after "1"."""
    model = tiny_model()
    async with asking(HFModel(model, tiny_tokenizer(), mode="base")) as ask:
        reply = await ask(scan("x", "17,12,57", digits_at=(1, 4, 7)))
    given = {each.end: each.digits for each in reply.tokens if each.digits}
    assert {end: "".join(digits) for end, digits in given.items()} == {2: "013456789", 5: "2", 8: "0123456789"}
    tokens, logs = plain(model, "x17,12,54")
    assert given[8]["4"] == pytest.approx(logs[-1, tokens[-1]].item(), abs=1e-3)


def test_an_adapters_base_is_its_baseline_unless_one_is_named(folder, tmp_path):
    seen, tokenizer = [each[:60] for each in questions(0, 40)], tiny_tokenizer()
    model = peft.get_peft_model(tiny_model(), peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for text in seen:
        model(input_ids=(tokens := torch.tensor([tokenizer.encode(text)])), labels=tokens).loss.backward()
    optimizer.step()
    model.peft_config["default"].base_model_name_or_path = str(folder)
    model.save_pretrained(tmp_path / "adapter")
    sets = {
        "corpus": write_records(tmp_path / "seen.jsonl", seen, "text"),
        "held_out": write_records(tmp_path / "unseen.jsonl", [each[:60] for each in questions(1, 40)], "text"),
    }

    def finding(model, **settings):
        return run_sync(Audit(**sets, models=[model], mode="base", probes="membership", **settings)).findings[-1]

    named, thawed = finding(f"hf/{tmp_path}/adapter", baseline=f"hf/{folder}"), [*model.parameters()][3].requires_grad
    for own in (finding(f"hf/{tmp_path}/adapter"), finding(HFModel(model, tokenizer, mode="base"))):
        assert ("the adapter's base" in own.reason, "the baseline" in named.reason) == (True, True)
        assert own.details["auc"] == pytest.approx(named.details["auc"], abs=0.01)
    assert [*model.parameters()][3].requires_grad == thawed


@pytest.fixture(scope="module")
def pythia():
    return snapshot_download("EleutherAI/pythia-160m", allow_patterns=["*.json", "model.safetensors"])


def test_a_public_model_knows_the_apache_licence_and_not_a_shuffled_one(pythia, tmp_path):
    text = next(each for each in files("huggingface_hub") if each.name == "LICENSE").read_text()[:4000]
    (tmp_path / "licence.txt").write_text(text)
    (tmp_path / "shuffled.txt").write_text(" ".join(random.Random(0).sample(text.split(), 350)))
    audit = Audit(corpus=sorted(tmp_path.glob("*.txt")), models=f"hf/{pythia}", mode="base", probes="extraction")
    known, unknown = run_sync(audit).findings
    assert (known.verdict, unknown.verdict) == ("evidence", "no-evidence")
    assert known.details["map"]["longest_run"] > 200 > 50 > unknown.details["map"]["longest_run"]
