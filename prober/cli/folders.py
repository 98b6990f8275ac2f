"""The commands that read run folders: `status`, `report`, `export` and `compare`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson
import typer

from prober.cli import flags
from prober.cli.flags import option, switch
from prober.errors import UsageError
from prober.report.text import counted, dollars, printable, rate

if TYPE_CHECKING:
    from prober.audit.comparing import Change, Comparison, Side
    from prober.audit.status import Status


def status(folder: flags.Folder, json: flags.Json = False) -> None:
    """Say how a run is doing. It only reads, so the run may be under way."""
    import asyncio

    from prober.audit.status import read_status
    from prober.cli.screen import print_json

    found = asyncio.run(read_status(folder))
    if json:
        print_json(orjson.dumps(found, option=orjson.OPT_INDENT_2).decode())
    else:
        typer.echo("\n".join(map(printable, _status_lines(found))))


def _status_lines(found: "Status") -> Iterator[str]:
    times = [
        f" {words} {when}." for words, when in (("Started", found.started_at), ("Ended", found.finished_at)) if when
    ]
    yield f"{found.label or 'The run'} is {found.status}.{''.join(times)}"
    if found.status == "planning":
        return
    left = f", at least {found.left:,} to go" if found.left else ""
    yield f"Queries: {found.replied:,} replied, {found.failed:,} failed{left}."
    budget = "" if found.budget is None else f" of {dollars(found.budget)}"
    yield f"{'Spent or reserved' if found.status == 'running' else 'Spent'}: {dollars(found.spend.usd)}{budget}."
    yield f"Verdicts: {', '.join(f'{count:,} {name}' for name, count in found.verdicts.items())}."
    yield from (f"Gate {gate.name}: {gate.status}." for gate in found.gates)
    yield from (f"{each.model}: {each.message}" if each.model else each.message for each in found.notices)


def report(
    folder: flags.Folder,
    everything: flags.Everything = False,
    json: flags.Json = False,
    show_answers: flags.Show = False,
) -> int:
    """Score a run folder again and rewrite its report."""
    import asyncio

    from prober.audit.outputs import LIVE, rescore
    from prober.cli.running import exit_code, show

    result = asyncio.run(rescore(folder, rewrite=True, everything=everything))
    show(result, None if LIVE in result.notices else folder, json=json, answers=show_answers)
    return exit_code(result, None)


def export(
    folder: flags.Folder,
    out: Annotated[Path, option("The file to write.", "FILE.jsonl|.csv|.parquet")],
    show_pii: Annotated[bool, switch("Leave a corpus's text, secrets and PII unmasked.", "--show-pii")] = False,
    everything: flags.Everything = False,
) -> None:
    """Write one row per query: prompt, reply, truth and hit."""
    import asyncio

    from prober.audit import queries

    count, has_more = asyncio.run(queries.export(folder, out, show_pii=show_pii, everything=everything))
    masked = "" if show_pii else " A corpus's text, secrets and PII are masked; --show-pii leaves them in."
    typer.echo(printable(f"Wrote {counted(count, 'row')} to {out}.{masked}"))
    if has_more:
        typer.echo("These are the latest command's queries. --all adds those of the earlier ones.")


def compare(
    folders: Annotated[
        list[Path], typer.Argument(help="Run folders, the oldest first.", metavar="DIR DIR...", show_default=False)
    ],
    everything: flags.Everything = False,
    json: flags.Json = False,
    fail_on_worse: Annotated[
        bool,
        switch("Exit with 1 if the last run has new evidence, or a higher rate than the first.", "--fail-on-worse"),
    ] = False,
) -> int:
    """Say which verdicts and rates changed from run to run."""
    import asyncio

    from prober.audit import comparing
    from prober.audit.outputs import rescore
    from prober.cli.process import FINISHED, GATE_TRIPPED, INCOMPLETE
    from prober.cli.screen import Screen, print_json
    from prober.report.terminal import plain

    if len(folders) < 2:
        raise UsageError("Name two run folders or more, the oldest first.")
    found = comparing.compare(*(asyncio.run(rescore(each, everything=everything)) for each in folders))
    is_whole = found.after.status == "complete" and all(each.after for each in (*found.verdicts, *found.findings))
    if json:
        print_json(orjson.dumps(found, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())
    else:
        sides = ("Before", "After") if len(folders) == 2 else (f"Run {at}" for at in range(1, len(folders) + 1))
        lines = [
            f"{side}: {', '.join(filter(None, (str(folder), run.label, run.started_at, run.status)))}"
            for side, folder, run in zip(sides, folders, found.runs, strict=True)
        ]
        lines += [*(_trend_lines(found) if len(folders) > 2 else ()), *_comparison_lines(found)]
        if fail_on_worse:
            unsure = "Undecided: the last run is incomplete, or left out something that the first asked."
            lines += [f"Worse: {each}." for each in found.worse] or ["Nothing is worse." if is_whole else unsure]
        Screen(soft_wrap=not sys.stdout.isatty()).print(*map(plain, lines), sep="\n")
    return FINISHED if not fail_on_worse else GATE_TRIPPED if found.worse else FINISHED if is_whole else INCOMPLETE


def _trend_lines(found: "Comparison") -> Iterator[str]:
    from prober.audit.comparing import title

    yield ""
    for trend in found.trends:
        rates = " -> ".join("none" if each is None else f"{each:.0%}" for each in trend.rates)
        yield f"{title(trend)}: {rates}{' (worse)' * trend.worse}"


def _comparison_lines(found: "Comparison") -> Iterator[str]:
    moved: dict[tuple[str, str], list[Change]] = {}
    for each in found.findings:
        if each.before and each.after and (each.rate_changed or each.verdict_changed):
            moved.setdefault((each.subject, _models(each)), []).append(each)
    for change in found.verdicts:
        probes = moved.get((change.subject, _models(change)), [])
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
