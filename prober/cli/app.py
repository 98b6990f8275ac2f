"""The `prober` command: its subcommands, and the exit code for each way of ending."""

import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from prober.cli.audits import demo, inspect, run, score
from prober.cli.dedup import dedup
from prober.cli.flags import Command, RunCommand
from prober.cli.folders import compare, export, report, status
from prober.cli.pii import redact, scan
from prober.cli.plant import plant
from prober.cli.process import BAD_USAGE, BUG, FINISHED, INTERRUPTED, collect_garbage_seldom, fill_closed_streams
from prober.cli.servers import sandbox, serve
from prober.cli.tabmemcheck import OWN_PARSER, tabmemcheck
from prober.errors import ProberError
from prober.report.text import printable
from prober.version import VERSION

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (demo, run, status, report, export, compare, score, inspect, plant, dedup, scan, redact, serve, sandbox):
    app.command(cls=RunCommand if command is run else Command)(command)
app.command(**OWN_PARSER)(tabmemcheck)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def prober(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Find out whether a language model has memorized a table, a canary or private text."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"prober {VERSION}" if version else context.get_help())
        raise typer.Exit


def invoke(arguments: Sequence[str]) -> int:
    try:
        return int(app(list(arguments), prog_name="prober", standalone_mode=False) or FINISHED)
    except ProberError as error:
        return _complain(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except typer.TyperException as error:
        return _complain(f"{error.format_message()} See --help.")
    except Exception:
        traceback.print_exc()
        typer.echo("This is a bug in Prober. Replies already received are kept in the run folder.", err=True)
        return BUG


def _complain(message: str) -> int:
    typer.echo(f"Error: {printable(message)}", err=True)
    return BAD_USAGE


def main() -> None:
    collect_garbage_seldom()
    fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(invoke(sys.argv[1:]))
