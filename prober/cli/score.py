"""`prober score`."""

from pathlib import Path
from typing import Annotated

import typer

from prober.cli import flags


def score(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="The table that the replies are about.")],
    replies: Annotated[Path, flags.option("A CSV file with the columns prefix, suffix and response.", "FILE")],
    probe: Annotated[str, flags.option("row-completion, first-token or feature-completion.", "NAME")],
    alpha: flags.Alpha = None,
    mask: flags.Mask = None,
    header: flags.Header = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    json: flags.Json = False,
) -> int:
    """Score replies that tabmemcheck saved. It sends nothing."""
    from prober.audit.saved_replies import score_saved
    from prober.audit.subjects import read_one_table
    from prober.cli.running import exit_code, show

    result = score_saved(*read_one_table(table, context.params, whole=True), replies, probe)
    show(result, None, json=json)
    return exit_code(result, None)
