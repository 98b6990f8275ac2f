import asyncio
import re
import threading
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch

import prober
from prober.defences import plant
from prober_providers.backend import Failure, Remedy
from prober_providers.exchange import Message, Request
from prober_providers.local.hf.model import HFModel
from tests.kit import write_table
from tests.real.kit import FAMILIES, TEMPLATE, asking, opened, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

START = "a start that all share: "
PROMPTS = [START, START + "x", START + "some more text", START + "12 ab, and longer still"]


def held(model=None, template=TEMPLATE):
    return HFModel(model or tiny_model(), tiny_tokenizer(template))


def passes_of(model, note=lambda inputs: inputs):
    seen = []
    model.register_forward_pre_hook(lambda _, args, given: seen.append(note(given["input_ids"])), with_kwargs=True)
    return seen


def log_prob(model, text):
    tokens = torch.tensor(tiny_tokenizer().encode(text))
    return model(input_ids=tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None]).sum().item()


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_batch_writes_what_transformers_writes_for_each_prompt_alone(family):
    model, tokenizer = tiny_model(family), tiny_tokenizer()
    requests = [Request(prompt=prompt, max_tokens=cap) for prompt, cap in zip(PROMPTS, (9, 2, 12, 5), strict=True)]
    async with asking(held(model)) as ask:
        replies = await asyncio.gather(*map(ask, requests))
    for request, reply in zip(requests, replies, strict=True):
        prompt = tokenizer.encode(request.prompt)
        written = model.generate(torch.tensor([prompt]), max_new_tokens=request.max_tokens)[0, len(prompt) :]
        assert reply.text == tokenizer.decode(written, skip_special_tokens=True)
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (len(prompt), len(written))


async def test_a_batch_reads_its_shared_start_once_and_drops_finished_rows():
    model = tiny_model()
    async with asking(held(model)) as ask:
        shapes = passes_of(model, lambda tokens: tuple(tokens.shape))
        await asyncio.gather(*(ask(Request(prompt=f"qqqq{cap}", max_tokens=cap)) for cap in (1, 2, 3)))
    assert shapes == [(1, 4), (3, 1), (2, 1), (1, 1)]


def mixed_prompts(count):
    """Some share a long start, some a longer one, and some nothing."""
    rng = Random(0)
    starts = ["", "".join(rng.choices("abc 12", k=90)), "".join(rng.choices("xyz 34", k=90))]
    starts.append(starts[1] + "".join(rng.choices("abc 12", k=90)))
    return [rng.choice(starts) + "".join(rng.choices("abcxyz", k=rng.randint(1, 60))) for _ in range(count)]


@pytest.mark.parametrize(("family", "memory"), [*((each, 2**30) for each in FAMILIES), ("llama", 2**21)])
async def test_a_mixed_batch_gets_what_each_query_gets_alone(family, memory, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=memory))
    prompts = mixed_prompts(3 if family in ("mamba", "lfm2") else 24)
    requests = [Request(prompt=prompt, max_tokens=1 + at * 7 % 11) for at, prompt in enumerate(prompts)]
    for at, prompt in enumerate(prompts):
        texts = ("", prompts[at - 1]) if at % 2 else tuple(f" stem{'s' * (at % 3)} {each}" for each in ("1", "23", "x"))
        requests.append(Request(prompt=prompt, max_tokens=1, continuations=texts))
    async with asking(held(tiny_model(family))) as ask:
        together = await asyncio.gather(*map(ask, requests))
        for request, reply in zip(requests, together, strict=True):
            alone = await ask(request)
            assert (reply.text, reply.log_probs) == (alone.text, pytest.approx(alone.log_probs, abs=1e-2))


async def test_a_start_that_only_some_share_is_read_once():
    model, prompts = tiny_model(), [f"{start * 200}{end}" for start in "qz" for end in "uvw"]
    async with asking(held(model)) as ask:
        sizes = passes_of(model, torch.numel)
        await asyncio.gather(*(ask(Request(prompt=prompt, max_tokens=1)) for prompt in prompts))
    assert sizes == [200, 3, 200, 3]


async def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    requests = [Request(prompt=p, max_tokens=8, temperature=1, seed=seed) for p in PROMPTS for seed in (0, 1)]
    async with asking(held()) as ask:
        together = await asyncio.gather(*map(ask, requests))
        assert together == [await ask(request) for request in requests]
    assert len({reply.text for reply in together}) == len(requests)


async def test_samples_follow_the_temperature_and_not_the_generation_config():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    model.generation_config.update(do_sample=True, top_k=1)
    chances = (model(torch.tensor([tokenizer.encode("q")])).logits[0, -1] / 0.5).softmax(-1)
    expected = Counter()
    for token, chance in enumerate(chances.tolist()):
        expected[tokenizer.decode([token])] += chance
    async with asking(held(model)) as ask:
        requests = [Request(prompt="q", max_tokens=1, temperature=0.5, seed=seed) for seed in range(2000)]
        counts = Counter(reply.text for reply in await asyncio.gather(*map(ask, requests)))
    for text, chance in expected.most_common(5):
        assert counts[text] / 2000 == pytest.approx(chance, abs=0.03)


@pytest.mark.parametrize("right", [0, 4])
def test_header_stops_writing_after_three_wrong_rows(table, right):
    """The model's logits are forced, so that it recites so many rows and then makes others up."""
    model, tokenizer, lines = tiny_model(), tiny_tokenizer(None), table.read_text().splitlines(keepends=True)
    audit = prober.Audit(tables=table, models=[HFModel(model, tokenizer)], probes="header", queries=1)
    (asked,) = prober.run_sync(audit).queries(show_pii=True).itertuples()
    true = asked.truth.splitlines(keepends=True)[: right + 1]
    made_up = [f"9{line}" for line in lines[50:70]]
    script = iter(tokenizer.encode("".join([*true, *made_up])))

    def force(_, args, logits):
        return logits if logits.shape[1] > 1 or not started else logits.index_fill(-1, torch.tensor(next(script)), 1e4)

    started = []
    model.lm_head.register_forward_hook(force)
    model.register_forward_pre_hook(
        lambda _, args, given: started.extend([True] * ("attention_mask" in given)), with_kwargs=True
    )
    (asked,) = prober.run_sync(audit).queries(show_pii=True).itertuples()
    assert (asked.reply, asked.outcome, asked.hit) == ("".join([*true, *made_up[:3]]), "answered", bool(right))


def test_an_estimate_says_that_it_cannot_tell_a_local_models_time(table):
    estimate = asyncio.run(prober.Prober().estimate(prober.Audit(tables=table, models=[held()])))
    assert estimate.models[0].limited_by == "hardware"
    assert "cannot be told" in estimate.notices[-1].message


async def test_an_end_token_stops_the_reply():
    model = tiny_model()
    model.generation_config.eos_token_id = list(range(model.config.vocab_size))
    reply = await held(model).generate(Request(prompt="q", max_tokens=5))
    assert (reply.text, reply.finish) == ("", "stop")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prompt", ["the code is ", "the code is 1", "the code:"])
@pytest.mark.parametrize("stem", ["", " and a long start that they share "])
async def test_scores_are_those_of_the_whole_texts_even_where_a_token_spans_the_joint(family, prompt, stem):
    model, texts = tiny_model(family), [stem + text for text in ("abc", "234", "x", "", "a much longer one", "x")]
    reply = await held(model).generate(Request(prompt=prompt, max_tokens=1, continuations=tuple(texts)))
    offsets = [score - log_prob(model, prompt + text) for score, text in zip(reply.log_probs, texts, strict=True)]
    assert offsets == pytest.approx([offsets[0]] * len(texts), abs=1e-3)


async def test_many_continuations_of_a_chat_share_one_reading_of_it():
    model, texts = tiny_model(), tuple(f"{number:03}" for number in range(300, 400))
    async with asking(held(model)) as ask:
        sizes = passes_of(model, torch.numel)
        reply = await ask(Request(messages=(Message(role="user", content="hi"),), max_tokens=1, continuations=texts))
    prompt = "[user]hi[assistant]"
    # The prompt, the 3 that all start with, and each one's second digit.
    assert sizes == [len(tiny_tokenizer().encode(prompt)), 1, 100]
    assert reply.log_probs[7] == pytest.approx(log_prob(model, prompt + "307") - log_prob(model, prompt), abs=1e-3)


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (TEMPLATE, "[system]S[user]U[assistant]"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}" + TEMPLATE, "[user]S\n\nU[assistant]"),
        (TEMPLATE.replace("in messages", "in messages if m.role != 'system'"), "[user]S\n\nU[assistant]"),
    ],
)
async def test_the_system_turn_reaches_the_model_whatever_the_template(template, shown):
    model = tiny_model()
    texts = passes_of(model, lambda tokens: tiny_tokenizer().decode(tokens[0]))
    messages = (Message(role="system", content="S"), Message(role="user", content="U"))
    await held(model, template).generate(Request(messages=messages, max_tokens=1))
    assert texts[-1] == shown


async def test_overflow_fails_its_own_query_only():
    requests = [Request(prompt="q" * 1020, max_tokens=cap) for cap in (5, 4)] + [
        Request(prompt="q" * 900, max_tokens=9)
    ]
    async with asking(held(tiny_model("gpt2"))) as ask:
        over, *others = await asyncio.gather(*map(ask, requests), return_exceptions=True)
    assert over.remedy is Remedy.FAIL_QUERY
    assert [reply.usage.output_tokens for reply in others] == [4, 9]


@pytest.mark.parametrize("continuations", [(), ("a", "b")])
async def test_a_diverged_model_is_stopped_rather_than_found_clean(continuations):
    model = tiny_model()
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(Failure, match="not numbers") as caught:
        await held(model).generate(Request(prompt="q", max_tokens=3, continuations=continuations))
    assert caught.value.remedy is Remedy.STOP_MODEL


async def test_a_cancelled_attempt_is_dropped_and_closing_leaves_no_thread():
    model, entered, go_on = tiny_model(), threading.Event(), threading.Event()
    async with asking(held(model)) as ask:
        threads = passes_of(model, lambda _: (entered.set(), go_on.wait(30), threading.current_thread())[-1])
        attempt = asyncio.create_task(ask(Request(prompt="q", max_tokens=500)))
        await asyncio.to_thread(entered.wait, 30)
        attempt.cancel()
        await asyncio.wait([attempt])
        go_on.set()
        await ask(Request(prompt="q", max_tokens=1))
    assert len(threads) == 2
    assert not threads[0].is_alive()


async def test_a_model_in_training_is_asked_without_dropout_and_left_as_it_was():
    model, tokenizer = tiny_model("gpt2"), tiny_tokenizer()
    request = Request(prompt=START, max_tokens=12, temperature=1)
    expected = await HFModel(model, tokenizer).generate(request)
    model.train().transformer.h[0].eval()
    tokenizer.backend_tokenizer.enable_truncation(3)

    def state():
        modes = [part.training for part in model.modules()]
        return modes, tokenizer.backend_tokenizer.to_str(), torch.get_rng_state().tolist(), torch.get_num_threads()

    before = state()
    assert await HFModel(model, tokenizer).generate(request) == expected
    assert state() == before


def test_a_model_in_memory_is_asked_afresh_in_each_audit(table, tmp_path):
    model = tiny_model()
    passes = passes_of(model, torch.numel)
    audit = prober.Audit(
        tables=table, models=[held(model, None)], probes=["row-completion"], queries=20, out=tmp_path / "run"
    )
    assert prober.run_sync(audit).spend.requests == 20
    first = len(passes)
    assert prober.run_sync(audit).spend.requests == 40
    assert len(passes) - first > 10


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/local-models.md").read_text()
    (code,) = re.findall(r"```py\n(.*?)```", page, flags=re.DOTALL)
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "iris.csv")
    names = {"model": tiny_model(), "tokenizer": tiny_tokenizer()}
    exec(code, names)
    # Random weights write noise, which is no attempt at a row and so clears nothing.
    assert (names["result"].verdicts[0].verdict, names["result"].spend.requests) == ("inconclusive", 20)


def test_the_training_loop_example_reads_the_gate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("Nothing to see.\n")
    plant("notes.txt", out="planted.txt", manifest="canaries.json", copies=(1,), per_group=20, seed=0)
    page = (Path(__file__).parents[2] / "docs/fine-tunes.md").read_text()
    names = {"prober": prober}
    exec(re.search(r"```py\n(def .*?)```", page, flags=re.DOTALL)[1], names)
    assert names["leaks_too_much"](tiny_model(), tiny_tokenizer(None)) is False


def test_prompts_stay_within_the_length_at_which_longrope_changes():
    model = tiny_model()
    model.config.rope_parameters |= {"rope_type": "longrope", "original_max_position_embeddings": 256}
    assert opened(HFModel(model, tiny_tokenizer())).profile.context_tokens == 256
