"""`prober inspect`."""

from typing import Annotated

import typer

from prober.cli import flags


def inspect(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="A table: a file, its shards' folder, or a URL.")],
    queries: flags.Queries = None,
    alpha: flags.Alpha = None,
    seed: flags.Seed = None,
    mask: flags.Mask = None,
    target: flags.Target = None,
    prefix_rows: flags.PrefixRows = None,
    header: flags.Header = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    json: flags.Json = False,
) -> None:
    """Show how a table is read and what an audit could detect. It sends nothing."""
    from prober.audit.inspecting import inspect_table
    from prober.audit.subjects import read_one_table
    from prober.cli.screen import Screen, print_json
    from prober.report.inspection import inspection_summary

    inspection = inspect_table(*read_one_table(table, context.params))
    if json:
        print_json(inspection.to_json())
    else:
        screen = Screen()
        screen.print(inspection_summary(inspection), soft_wrap=not screen.is_terminal)
