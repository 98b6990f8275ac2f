"""Results to show: a run full of hostile text, and a large made-up sweep."""

import random

from prober import Audit, Finding, Reply, Result, Spend, Verdict, run_sync
from prober.results import Setup, Source
from tests.kit import Scripted, table_text

HOSTILE = "</pre></title></svg><script>window.ran=1</script><img src=x onerror=window.ran=1>[red]\x1b[2J\u202e"
HOSTILE_NAME = "=1+1<img src=x onerror=window.ran=1>[red]\x1b[2J.csv"
SWEEP_PROBES = ("header", "row-completion", "first-token", "feature-completion")


def hostile_run(folder):
    """The name, a column's name, the cells, the model's name and its replies all try to be markup."""
    table = folder / "hostile.csv"
    table.write_text(table_text().replace("colour", "<svg onload=window.ran=1>").replace("green", HOSTILE))
    reply = Reply(text=f"code = =1+1, weight = 2,{HOSTILE}\n", model=HOSTILE)
    model = Scripted(lambda request: reply, name="<b onclick=x>m")
    return run_sync(Audit(tables={HOSTILE_NAME: table}, models=model, probes="all", queries=20, out=folder / "run"))


def sweep(tables, models):
    """Every seventh table is evidence. Each finding has four long examples, wrong in every other character."""
    rng = random.Random(0)
    truth = "".join(rng.choices("0123456789,", k=300))
    reply = "".join("x" if at % 2 else character for at, character in enumerate(truth))
    details = {"examples": [{"row": 1, "truth": truth, "reply": reply, "hit": False}] * 4, "similarity": 0.5}
    names = [f"table-{number:04}.csv" for number in range(tables)]
    reason = "The model got 20 of 100 rows right, too few to rule out guessing; it recalls at most 30% of them."
    counts = {"planned": 100, "outcomes": {"answered": 100}, "hits": 20, "rate": 0.2, "interval": (0.13, 0.29)}
    verdicts, findings = [], []
    for number, name in enumerate(names):
        for model in range(models):
            found = number % 7 == 6
            case = {
                "subject": name,
                "model": f"vendor/model-{model}",
                "reason": reason,
                "p_value": 1e-9 if found else 1,
            }
            case["verdict"] = "evidence" if found else "no-evidence"
            verdicts.append(Verdict(**case, scope=None, holds_across_sweep=found))
            findings += [Finding(**case, **counts, probe=probe, details=details) for probe in SWEEP_PROBES]
    sources = [Source(name=name, kind="table", sha256="0" * 64, notes=(), parameters={}) for name in names]
    setup = Setup(version="1", seed=0, alpha=0.05, parameters={}, subjects=tuple(sources))
    return Result(status="complete", spend=Spend(), verdicts=tuple(verdicts), findings=tuple(findings), setup=setup)
