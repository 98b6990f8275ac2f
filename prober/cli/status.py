"""`prober status`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import orjson
import typer

from prober.cli import flags
from prober.report.text import dollars, printable

if TYPE_CHECKING:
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
        typer.echo("\n".join(map(printable, _lines(found))))


def _lines(found: "Status") -> Iterator[str]:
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
