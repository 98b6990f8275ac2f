"""Tables and stand-in models for the table probes' tests."""

import random

from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.subjects.table import Table
from prober_providers.exchange import Reply, turn_texts
from tests.probes.kit import (
    judge,
    stored_plan,
)


def table_of(header, lines):
    return Table.from_text("\n".join([header, *lines]) + "\n")


def random_table(rows=300, seed=0):
    rng, trees = random.Random(seed), ["ash", "elm"]
    lines = [
        f"{rng.randrange(2000):05},.{rng.randrange(10, 99)},{rng.randrange(99)}.00,{rng.choice(trees)}"
        for _ in range(rows)
    ]
    return table_of("code,share,price,tree", lines)


def brief(*, mode="chat", named=False, context_tokens=None, with_row_completion=False, **options):
    return Context(
        mode=mode,
        named=named,
        context_tokens=context_tokens,
        with_row_completion=with_row_completion,
        options=ProbeOptions(**options),
    )


def memorizer(table, wrap="{}", whole_file=False):
    """Continues the last turn from the table's text: to the end of the row, or of the file."""
    text = "\n".join([table.header_line, *table.lines]) + "\n"

    def answer(shown):
        rest = text[text.index(shown) + len(shown) :]
        return wrap.format(rest.partition("\n")[0] if shown.endswith("\n") and not whole_file else rest[:450])

    return answer


def audit(probe, table, model, **settings):
    """Plan, ask and judge, with the plan stored and restored as in a run."""
    plan = stored_plan(probe, table, brief(**settings))
    answers = [model(turn_texts(request)[-1]) for request in plan.requests]
    responses = [Reply(text=a) if isinstance(a, str) and a != "error" else a for a in answers]
    return judge(probe, plan, responses)
