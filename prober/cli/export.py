"""`prober export`."""

from pathlib import Path
from typing import Annotated

import typer

from prober.cli import flags
from prober.report.text import counted, printable


def export(
    folder: flags.Folder,
    out: Annotated[Path, flags.option("The file to write.", "FILE.jsonl|.csv|.parquet")],
    show_pii: Annotated[bool, flags.switch("Leave a corpus's text, secrets and PII unmasked.", "--show-pii")] = False,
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
