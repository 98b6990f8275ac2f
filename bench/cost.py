"""What a verdict costs with stopping and caching, against 100 queries for each probe with no cache.

python bench/cost.py [--tables 100] [--seed 23] [--least-cached 1024]

The bill is the sandbox's, by Anthropic's rules and GPT-2's tokenizer.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import anyio
from calibration_tables import sample_tables, save_table
from clearance import Examination, blind_reply, drawn_cells
from clearance_disguises import Disguise
from clearance_memorizer import Memorizer
from tokenizers import Tokenizer

from prober import Audit, Prober, Reply, Usage
from prober.evidence.stopping import queries_for_bound
from prober.sandbox import Sandbox, SandboxSettings
from prober_providers.exchange import turn_texts

MODEL, PRICE, BOUND = "anthropic/claude-sonnet-4-5", (3, 15), 0.05
UNFORESEEN = Reply(text="0")
"""For a prompt that is not on the answer sheet."""
MOST_COST = {0.0: 0.35, 0.2: 0.25, 1.0: 0.10}
"""By the share of rows that the model recalls."""


def answer_sheets(tables):
    """For each share of rows recalled, the reply to each prompt's last turn. What it does not recall, it guesses."""
    sheets, plain = {recall: {} for recall in MOST_COST}, Disguise("none")
    for table in tables:
        rng, examination = Random(table.name), Examination(table, "chat")
        recalled = plain.replies(Memorizer(table, plain.copy, rng), examination.queries, rng)
        draws = [rng.random() for _ in table.rows]
        for query, truth in zip(examination.queries, recalled, strict=True):
            guess = blind_reply(query, drawn_cells, None, rng)
            row = (query.matches[0] + (query.kind != "cell")) % len(draws)
            for recall, sheet in sheets.items():
                # One who knows a fifth of the rows cannot recite the top of the file.
                knows = recall == 1 or (query.kind != "header" and draws[row] < recall)
                sheet[query.prompt] = truth if knows else guess
    return sheets


async def sweep(folder, sheet, count_tokens, least_cached, **plan):
    """The result, the sandbox's bill and the estimate."""

    def respond(request):
        texts = turn_texts(request)
        reply = sheet.get(texts[-1], UNFORESEEN)
        written = min(count_tokens(reply.text), request.max_tokens)
        return replace(reply, usage=Usage(input_tokens=sum(map(count_tokens, texts)), output_tokens=written))

    settings = SandboxSettings(price_in=PRICE[0], price_out=PRICE[1], least_cached_tokens=least_cached, latency=0.02)
    async with (
        Sandbox(respond, settings, count_tokens=count_tokens) as sandbox,
        Prober(environ={"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": sandbox.url}) as prober,
    ):
        audit = Audit(tables=folder, models=[MODEL], **plan)
        estimate, result = await prober.estimate(audit), await prober.run(audit)
        assert not any({"error", "not-run"} & set(finding.outcomes) for finding in result.findings), result.notices
        return result, float(sandbox.stats.usd), estimate


def in_words(result, bill):
    verdicts, count = Counter(verdict.verdict for verdict in result.verdicts), len(result.verdicts)
    holding = sum(bool(verdict.holds_across_sweep) for verdict in result.verdicts)
    return (
        f"${bill / count:.4f} and {result.spend.requests / count:.0f} queries a table (Prober's count is "
        f"{result.spend.usd / bill:.3f} of the bill); {dict(verdicts)}, {holding} holding across the sweep"
    )


def loose_bounds(result):
    """The bounds above the aim, of the clean tables that are long enough to reach it."""
    long = {finding.subject for finding in result.findings if finding.planned >= queries_for_bound(BOUND)}
    clean = [verdict for verdict in result.verdicts if verdict.verdict == "no-evidence" and verdict.subject in long]
    loose = {each.subject: round(each.recall_upper_bound, 3) for each in clean if each.recall_upper_bound > BOUND}
    return f"{len(loose)} of {len(clean)} bounds are above {BOUND:.0%}: {loose}"


async def compare(folder, sheets, least_cached):
    tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
    count_tokens = cache(lambda text: len(tokenizer.encode(text)))
    met = True
    for recall, sheet in sheets.items():
        fixed, full_bill, _ = await sweep(folder, sheet, count_tokens, 10**9, queries=100)
        stopped, bill, estimate = await sweep(folder, sheet, count_tokens, least_cached)
        print(f"Recalls {recall:.0%}: {bill / full_bill:.3f} of the cost; the aim is {MOST_COST[recall]}")
        print(f"  fixed:   {in_words(fixed, full_bill)}\n  stopped: {in_words(stopped, bill)}")
        print(f"  with no cache it would be {(bill + stopped.savings.caching_usd) / full_bill:.3f}")
        if foreseen := {0: estimate.expected_usd, 1: estimate.memorized_usd}.get(recall):
            print(f"  the estimate is {foreseen / bill:.2f} of the bill")
        if not recall:
            print(f"  {loose_bounds(stopped)}")
        met &= bill / full_bill <= MOST_COST[recall]
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--seed", type=int, default=23)
    parser.add_argument("--least-cached", type=int, default=1024, help="the shortest prefix that is cached, in tokens")
    arguments = parser.parse_args()
    tables = list(sample_tables(arguments.tables, arguments.seed))
    with tempfile.TemporaryDirectory() as folder:
        for table in tables:
            save_table(table, Path(folder))
        met = anyio.run(compare, folder, answer_sheets(tables), arguments.least_cached)
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
