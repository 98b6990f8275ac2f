import math
import random
from statistics import mean

import pytest

from prober import Audit, Prober, Reply, run_sync
from prober.evidence.stopping import Rule, replay
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.sandbox import Sandbox, SandboxSettings
from prober.subjects.table import Table
from tests.fake_api import FakeApi
from tests.kit import Scripted, copycat, memorizer, table_text, write_table
from tests.probes.kit import (
    ROW_COMPLETION,
)
from tests.virtual_time import run_virtually

TEXT = table_text(rows=1000)
ROWS = {"probes": ["row-completion"]}


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "parts.csv", rows=1000)


def stops(result):
    return {finding.probe: tuple(finding.details["stopped"].values()) for finding in result.findings if finding.planned}


def test_a_memorizer_is_convicted_at_the_first_look_and_not_asked_again(table, tmp_path):
    model = Scripted(memorizer(TEXT), revision="1")
    audit = Audit(tables=table, models=model, out=tmp_path / "run", **ROWS)
    result = run_sync(audit)
    assert (stops(result), result.savings.queries) == ({"row-completion": (10, 100, "evidence")}, 90)
    assert (result.status, result.verdicts[0].holds_across_sweep) == ("complete", True)
    assert run_sync(audit).findings == result.findings
    assert len(model.asked) == 10


@pytest.mark.parametrize(("bound", "queries"), [(0.05, 66), (0.2, 15), (0.02, 177)])
def test_a_clean_model_is_asked_until_the_bound_is_reached(table, bound, queries):
    model = Scripted()
    (verdict,) = run_sync(Audit(tables=table, models=model, recall_bound=bound, **ROWS)).verdicts
    assert (verdict.verdict, len(model.asked)) == ("no-evidence", queries)
    assert 0.95 * bound < verdict.recall_upper_bound <= bound


def test_a_number_of_queries_is_asked_in_full(table):
    (finding,) = run_sync(Audit(tables=table, models=Scripted(memorizer(TEXT)), queries=100, **ROWS)).findings
    assert (finding.hits, "stopped" in finding.details) == (100, False)


@pytest.mark.parametrize("order", ["hits first", "hits last", "at random"])
def test_a_blind_guessers_stopped_e_value_has_a_mean_of_at_most_one(order):
    """Replies come in an order that knows the hits, and the run is cut off where the e-value is highest."""
    rule, highest = Rule(alpha=0.05, recall_bound=0.05, sweep_size=1), []
    for seed in range(40):
        rng = random.Random(seed)
        kinds = [f"{rng.randrange(1000)},{rng.choice('abc')}" for _ in range(12)]
        table = Table.from_text("\n".join(["code,kind", *rng.choices(kinds, k=300), ""]), "kinds.csv")
        plan = plan_probe(ROW_COMPLETION, table, Context(recall_bound=0.05, seed=seed))
        guesses = rng.choices(kinds, k=len(plan.requests))
        hits = [guess == trial.truth for guess, trial in zip(guesses, plan.trials, strict=True)]
        ranks = {"hits first": lambda at, hits=hits: not hits[at], "hits last": hits.__getitem__}
        arrivals = sorted(rng.sample(range(len(hits)), len(hits)), key=ranks.get(order, lambda at: 0))
        logs = []
        for count in (sum(hits), 50, len(hits)):
            arrived = set(arrivals[:count])
            replies = [Reply(text=guess) if at in arrived else "not-run" for at, guess in enumerate(guesses)]
            course = replay({"rows": Case(ROW_COMPLETION, plan, replies)}, rule)["rows"]
            logs.append(course.judgement.log_e_value)
        highest.append(math.exp(max(logs)))
    assert 0.1 < mean(highest) <= 1


def test_a_run_that_was_cut_off_ends_with_the_same_findings(table, tmp_path):
    api, settings = FakeApi(), {"tables": table, "models": ["compatible/m"], "price": (0, 100), **ROWS}
    whole = run_virtually(FakeApi().prober().run(Audit(**settings)))
    short = run_virtually(api.prober().run(Audit(**settings, out=tmp_path / "run", budget=0.05, fail_on_evidence=True)))
    assert 30 <= len(api.calls) < 50
    assert (short.status, short.verdicts[0].verdict, short.gates[0].status) == (
        "incomplete",
        "no-evidence",
        "undecided",
    )
    assert short.verdicts[0].recall_upper_bound > 0.06
    resumed = run_virtually(api.prober().run(Audit(**settings, out=tmp_path / "run", budget=1)))
    assert (resumed.findings, len(api.calls)) == (whole.findings, 66)


def prober_for(sandbox):
    keys = {"ANTHROPIC_API_KEY": "key", "OPENAI_API_KEY": "key"}
    return Prober(environ={**keys, "ANTHROPIC_BASE_URL": sandbox.url, "OPENAI_BASE_URL": f"{sandbox.url}/v1"})


@pytest.mark.parametrize(
    ("model", "own"),
    [
        ("anthropic/claude-sonnet-4-5", {}),
        ("openai/gpt-6-luna", {}),
        ("openai/gpt-6-luna", {"protocol": "openai-responses"}),
    ],
)
async def test_a_prefix_is_written_once_and_then_read(table, model, own):
    settings = SandboxSettings(price_in=3, price_out=15, least_cached_tokens=300)
    async with Sandbox(copycat, settings) as sandbox, prober_for(sandbox) as prober:
        audit = Audit(tables=table, models=[model], price=(3, 15, 0.3, 3.75), model_settings={model: own}, **ROWS)
        estimate, result, stats = await prober.estimate(audit), await prober.run(audit), sandbox.stats
    # One query writes. Five lie among the examples, and so are shown fewer.
    assert stats.cache_read_tokens == 60 * stats.cache_write_tokens > 0
    assert result.spend.usd == pytest.approx(float(stats.usd))
    saved = (2.7 * stats.cache_read_tokens - 0.75 * stats.cache_write_tokens) / 1e6
    assert result.savings.caching_usd == pytest.approx(saved)
    assert (estimate.requests, estimate.models[0].most_requests) == (66, 100)
    assert estimate.memorized_usd < estimate.expected_usd / 3


async def test_the_estimate_for_batches_counts_the_looks_that_go_together(table):
    async with Sandbox(memorizer(TEXT)) as sandbox, prober_for(sandbox) as prober:
        direct, batched = (
            Audit(tables=table, models=["anthropic/claude-sonnet-4-5"], batch=batch, **ROWS) for batch in (False, True)
        )
        estimates = [await prober.estimate(audit) for audit in (direct, batched)]
    assert estimates[1].memorized_usd == pytest.approx(estimates[0].memorized_usd * 40 / 10 / 2, rel=0.15)
    assert estimates[1].seconds == 2 * 86_400


async def test_a_lone_query_pays_no_write_fee(table):
    async with Sandbox(copycat, SandboxSettings(least_cached_tokens=300)) as sandbox, prober_for(sandbox) as prober:
        await prober.run(Audit(tables=table, models=["openai/gpt-6-luna"], queries=1, **ROWS))
    assert (sandbox.stats.answered, sandbox.stats.cache_write_tokens) == (1, 0)
