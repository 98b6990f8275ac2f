"""`prober compare`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson
import typer

from prober.cli import flags
from prober.report.text import counted, rate

if TYPE_CHECKING:
    from prober.audit.comparing import Change, Comparison, Side


def compare(
    before: Annotated[Path, typer.Argument(help="The earlier run folder.", show_default=False)],
    after: Annotated[Path, typer.Argument(help="The later one.", show_default=False)],
    everything: flags.Everything = False,
    json: flags.Json = False,
) -> None:
    """Say which verdicts and rates changed between two runs."""
    import asyncio

    from prober.audit import comparing
    from prober.audit.outputs import rescore
    from prober.cli.screen import Screen, print_json
    from prober.report.terminal import plain

    found = comparing.compare(*(asyncio.run(rescore(each, everything=everything)) for each in (before, after)))
    if json:
        print_json(orjson.dumps(found, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())
        return
    console = Screen(soft_wrap=not sys.stdout.isatty())
    for side, folder, run in (("Before", before, found.before), ("After", after, found.after)):
        console.print(plain(f"{side}: {', '.join(filter(None, (str(folder), run.label, run.started_at, run.status)))}"))
    for line in _lines(found):
        console.print(plain(line))


def _lines(found: "Comparison") -> Iterator[str]:
    for change in found.verdicts:
        probes = [
            each
            for each in found.findings
            if (each.subject, _models(each)) == (change.subject, _models(change)) and each.before and each.after
            if each.rate_changed or each.verdict_changed
        ]
        if change.verdict_changed or probes or not (change.before and change.after and change.same_data):
            verdicts = " -> ".join(side.verdict if side else "not asked" for side in (change.before, change.after))
            yield ""
            yield f"{change.subject}, {_models(change)}: {verdicts}{'' if change.same_data else ' (the file changed)'}"
            yield from (f"  {each.probe}: {_side(each.before)} -> {_side(each.after)}{_by(each)}" for each in probes)
    both = sum(bool(change.before and change.after) for change in found.verdicts)
    verdicts_changed = sum(each.verdict_changed for each in found.verdicts)
    rates = counted(sum(each.rate_changed for each in found.findings), "rate")
    yield ""
    yield f"Of {counted(both, 'verdict')} in both runs, {verdicts_changed:,} changed. {rates} moved beyond chance."


def _models(change: "Change") -> str:
    return " -> ".join(dict.fromkeys(side.model for side in (change.before, change.after) if side))


def _side(side: "Side | None") -> str:
    return f"{side.verdict} {rate(side.rate, side.interval)}".strip() if side else "not asked"


def _by(change: "Change") -> str:
    if change.difference is None or not change.difference_interval:
        return ""
    low, high = change.difference_interval
    return f"; {100 * change.difference:+.0f} points ({100 * low:+.0f} to {100 * high:+.0f})"
