"""The probes' forms for models that score each token."""

import asyncio
import math
import random
import re
import string
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prober import Audit, Reply, Request, Token, run_sync
from prober.audit.outputs import rescore
from prober.evidence.bets import odds_log_e_value
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.probes.text import codec
from prober.probes.text.continuation import windows
from prober.sandbox import Sandbox, running_in_thread
from prober.subjects.table import Table
from prober_providers.local.ngram import NgramModel
from prober_providers.wire.openai import decode_echo
from tests.kit import Scripted, write_table
from tests.probes.kit import LAST_DIGITS
from tests.probes.texts import questions, words, write_records

SCANNING = Context(mode="base", scores_text=True, scores_tokens=True, scores_digits=True)


def by_token(score, name="scanner", split=r"(?s)."):
    """`score` is given the text before a token, and the token. The model writes nothing of use."""

    def respond(request):
        if not request.continuations:
            return Reply(text=f" {words(random.Random(request.prompt), 30)}")
        tokens = []
        for found in re.finditer(split, text := request.continuations[0]):
            before = request.prompt + text[: found.start()]
            digits = {each: score(before, each) for each in string.digits if found.start() in request.digits_at}
            tokens.append(Token(found.end(), own := score(before, found[0]), own > -0.5, digits=digits))
        return Reply(text="", log_probs=(sum(each.log_prob for each in tokens),), tokens=tokens)

    model = Scripted(respond, name=name)
    model.mode, model.scores_text, model.scores_tokens = "base", True, True
    return model


def noise(before, token):
    return random.Random(before[-20:] + token).gauss(-3, 0.5)


def faintly(text, lift):
    return lambda before, token: noise(before, token) + lift * (before[-8:] + token in text)


@given(st.lists(st.tuples(st.floats(-50, 0), st.integers(1, 9)), min_size=2, max_size=10), st.floats(0, 0.3))
def test_bets_on_a_models_odds_are_fair_whatever_the_odds(candidates, leaning):
    logs, counts = (np.array([each], float) for each in zip(*candidates, strict=True))
    chances = counts * np.exp(leaning * logs)
    paid = [np.exp(odds_log_e_value(logs, counts / counts.sum(), np.array([at]), leaning)) for at in range(counts.size)]
    assert np.average(paid, weights=chances[0]) == pytest.approx(1)
    assert np.average(paid, weights=counts[0]) <= 1 + 1e-9


def test_a_trace_too_faint_for_line_ups_is_found_in_the_whole_table(tmp_path):
    seen, twin = (write_table(tmp_path / f"{seed}.csv", seed, rows=600) for seed in (0, 1))
    model = by_token(faintly(seen.read_text(), 0.12))
    result = run_sync(Audit(tables=[seen, twin], models=model, probes="last-digits", out=tmp_path / "run"))
    assert [each.verdict for each in result.findings] == ["evidence", "no-evidence"]
    assert result.findings[0].details["rows_read"] == 600
    assert result.findings[0].rate < 0.2
    assert asyncio.run(rescore(tmp_path / "run")) == result


def test_a_model_that_copies_what_it_has_just_read_is_not_accused(tmp_path):
    rng = random.Random(0)
    values = [f"{rng.uniform(10, 99):.2f}" for _ in range(400)]
    for row in range(40, 400, 3):
        values[row] = values[row - 30]
    (path := tmp_path / "t.csv").write_text("".join(f"{each},{row % 7}\n" for row, each in enumerate(["x", *values])))
    copier = by_token(lambda before, token: noise(before, token) + 4 * (before[-5:] + token in before))
    assert run_sync(Audit(tables=path, models=copier, probes="last-digits")).verdicts[0].verdict == "no-evidence"


def test_the_same_pass_counts_the_rows_that_would_be_recited(table):
    (finding,) = run_sync(Audit(tables=table, models=f"ngram/{table}", probes="last-digits")).findings
    assert (finding.details["rows_read"], finding.details["rows_recited"]) == (150, 150)


@pytest.mark.parametrize(
    "write",
    [
        lambda n: f"{n / 100:.2f} kg",
        lambda n: f'"${n:,}"',
        lambda n: f'"{n // 400:,}"',
        lambda n: f'"{n / 100:,.2f} €"'.translate(str.maketrans(",.", ".,")),
        lambda n: f"{n:,}".replace(",", "\u202f"),
        lambda n: f"-£{n}",
        lambda n: f"{n / 10_000:.3f}%",
        lambda n: f"CHF {n:,}".replace(",", "'"),
    ],
)
def test_numbers_with_units_signs_and_separators_serve(write):
    rng = random.Random(1)
    numbers = [rng.randrange(100_000, 999_999) for _ in range(300)]
    table = Table.from_text("amount,kind\n" + "".join(f"{write(each)},x\n" for each in numbers))
    plan = plan_probe(LAST_DIGITS, table, SCANNING)
    marked = [(request.continuations[0], at) for request in plan.requests for at in request.digits_at]
    assert len(marked) > 250
    assert all(re.match(r"\d\D*\n", text[at:]) for text, at in marked)
    line_up = plan_probe(LAST_DIGITS, table, replace(SCANNING, scores_digits=False)).requests[0].continuations
    assert len({re.sub(r"\d(\D*)$", r"\1", each) for each in line_up}) == 1 < len(line_up)


def test_codes_are_no_measurements():
    rng = random.Random(0)
    table = Table.from_text("code,kind\n" + "".join(f"S{rng.randrange(10**5):05},x\n" for _ in range(200)))
    assert plan_probe(LAST_DIGITS, table, SCANNING).untestable


@pytest.mark.parametrize("tokens", [(), [Token(1, math.nan)], [Token(10**6, -1)], [Token(2, -1), Token(1, -1)], ["a"]])
def test_a_model_object_that_promises_tokens_must_give_sound_ones(table, tokens):
    model = by_token(noise)
    model.respond = lambda request: Reply(text="", log_probs=(-1,), tokens=tokens)
    result = run_sync(Audit(tables=table, models=model, probes="last-digits"))
    assert (result.verdicts[0].verdict, "prober.Token" in result.notices[0].message) == ("inconclusive", True)


@given(st.text(min_size=1, max_size=600), st.integers(60, 300))
def test_windows_cover_a_text_once_and_fit_the_model(text, size):
    requests = [request for _, request in windows(text, Context(context_tokens=size))]
    assert "".join(each.continuations[0] for each in requests) == text
    assert all(len((each.prompt + each.continuations[0]).encode()) < size for each in requests)


@pytest.mark.parametrize(
    ("tokens", "text", "ends"),
    [
        (["<s>", "Le", " caf", "é", " 中"], "Le café 中", [4, 5, 7]),
        (["Le", "Ġcaf", "Ã©", "Ġnoir"], "Le café noir", [4, 4, 10]),
        (["Le", " caf", "é", " noir"], "Le cafe\u0301 noir", [4, 4, 11]),
    ],
)
def test_a_servers_echo_is_placed_in_the_text_however_it_spells_its_tokens(tokens, text, ends):
    tops = [None, *({"other": -1.5} for _ in tokens[1:])]
    scores = [None, *([-1.0] * (len(tokens) - 2)), -2.0]
    body = {"choices": [{"logprobs": {"tokens": tokens, "token_logprobs": scores, "top_logprobs": tops}}]}
    reply = decode_echo(body, Request(prompt="Le", continuations=(text[2:],), per_token=True, max_tokens=1), 0)
    assert [(each.end, each.greedy) for each in reply.tokens] == list(zip(ends, [True, True, False], strict=True))


def long_documents(seed, count=40):
    rng = random.Random(seed)
    return [words(rng, 500) for _ in range(count)]


@pytest.fixture
def sets(tmp_path):
    audited, held_out = (write_records(tmp_path / f"{at}.jsonl", long_documents(at), "text") for at in range(2))
    return {"corpus": audited, "held_out": held_out, "probes": "membership"}


def ease(before, token):
    return -2 - 3 * random.Random(before[-40:]).random()


def test_membership_reads_past_a_documents_start(sets):
    ends = "\n".join(each[-600:] for each in long_documents(0))
    model = by_token(lambda before, token: ease(before, token) + (before[-30:] in ends), split=r"\s*\S+")
    (finding,) = run_sync(Audit(**sets, models=model)).findings
    assert (finding.verdict, len(finding.details["most_at_risk"])) == ("evidence", 40)


def test_against_a_baseline_it_weighs_gains_at_each_token(sets):
    seen = "\n".join(long_documents(0))
    tuned = by_token(
        lambda before, token: ease(before, token) + 0.001 * (noise(before, token) + 3 + (before[-30:] in seen)),
        split=r"\s*\S+",
    )
    base = by_token(ease, "base", split=r"\s*\S+")
    assert run_sync(Audit(**sets, models=tuned)).findings[0].verdict == "no-evidence"
    finding = run_sync(Audit(**sets, models=tuned, baseline=base)).findings[1]
    assert (finding.details["auc"], "gains over the baseline" in finding.reason) == (1, True)


def test_a_baseline_that_saw_the_held_out_set_accuses_nobody(sets):
    seen = "\n".join(long_documents(1))
    base = by_token(lambda before, token: ease(before, token) + (before[-30:] in seen), "base", split=r"\s*\S+")
    result = run_sync(Audit(**sets, models=by_token(ease, split=r"\s*\S+"), baseline=base))
    assert result.findings[1].verdict == "no-evidence"


def test_the_map_finds_a_passage_that_was_not_asked_for_and_shows_no_text(tmp_path):
    lines = [words(random.Random(at), 80) for at in range(30)]
    (book := tmp_path / "book.txt").write_text("\n".join(lines))
    model = by_token(lambda before, token: -0.01 if before[-9:] + token in lines[20] else -3.0, split=r"\s*\S+")
    result = run_sync(Audit(corpus=book, models=model, probes="extraction", out=tmp_path / "run"))
    (finding,) = result.findings
    (listed,) = finding.details["map"]["listed"]
    whole = [at for at, share in enumerate(listed["shares_right"]) if share == 1]
    assert (finding.verdict, finding.hits, {listed["lines"][at] for at in whole}) == ("evidence", 0, {21})
    assert len(lines[20]) - 30 < listed["longest_run"] <= len(lines[20])
    assert all(-0.3 < listed["log10_chances"][at] < 0 for at in whole)
    assert "would write" in result.verdicts[0].summary
    assert all(lines[20][300:340] not in file.read_text() for file in (tmp_path / "run").glob("*.[jhm]*"))
    assert result.queries().tokens.isna().all()
    assert asyncio.run(rescore(tmp_path / "run")) == result


def test_a_template_that_the_map_shows_is_no_evidence(tmp_path):
    form = words(random.Random(0), 80)
    texts = [f"{words(random.Random(at), 50)} {form} {at}" for at in range(1, 40)]
    model = by_token(lambda before, token: -0.01 if before[-9:] + token in form else -3.0, split=r"\s*\S+")
    corpus = write_records(tmp_path / "forms.jsonl", texts, "text")
    (finding,) = run_sync(Audit(corpus=corpus, models=model, probes="extraction")).findings
    assert (finding.verdict, finding.details["map"]["verbatim"] > 30) == ("no-evidence", True)


@pytest.mark.parametrize(("provider", "mapped"), [("vllm", True), ("compatible", False)])
def test_a_server_that_echoes_is_mapped_only_where_that_is_free(tmp_path, provider, mapped):
    (book := tmp_path / "book.txt").write_text(text := words(random.Random(0), 400))
    with running_in_thread(Sandbox(NgramModel([text]).complete)) as server:
        audit = Audit(
            corpus=book, models=f"{provider}/m", base_url=f"{server.url}/v1", mode="base", probes="extraction"
        )
        (finding,) = run_sync(audit).findings
    assert (finding.verdict, finding.details.get("map", {}).get("longest_run", 0) > 1500) == ("evidence", mapped)


def test_codec_gives_the_share_of_items_that_others_make_less_likely(tmp_path):
    items = questions(0, 60)

    def respond(request):
        shift = (-1 if request.continuations[1] in items[:45] else 1) * bool(request.prompt.strip())
        return Reply(text="", log_probs=(-len(request.prompt), -len(request.prompt) - 50 + shift))

    model = Scripted(respond)
    model.mode, model.scores_text = "base", True
    benchmark = write_records(tmp_path / "b.jsonl", items)
    (finding,) = run_sync(Audit(benchmarks=benchmark, models=model, probes="codec")).findings
    assert (finding.verdict, finding.details["share_less_likely"], finding.rate) == ("descriptive", 0.75, None)
    assert (
        run_sync(Audit(benchmarks=benchmark, models=Scripted(), probes="codec")).findings[0].verdict == "not-testable"
    )

    # As an outside probe, it may use none but the public names.
    source = re.sub(r"from prober[\w.]+ import", "from prober import", Path(codec.__file__).read_text())
    (file := tmp_path / "mine.py").write_text(source.replace('"codec"', '"acme/codec"'))
    (outside,) = run_sync(Audit(benchmarks=benchmark, models=model, probes=f"{file}:Codec")).findings
    assert outside.details["share_less_likely"] == 0.75
