"""The commands that audit: `run`, `inspect`, `score` and `demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from prober.cli import flags
from prober.cli.flags import option, switch

_READING = ("header", "separator", "encoding", "skip_rows", "sheet")


def run(
    context: typer.Context,
    tables: Annotated[
        list[str] | None,
        typer.Argument(help="Tables: files, folders, archives or URLs.", rich_help_panel="What to audit"),
    ] = None,
    config: Annotated[Path | None, option("Settings in TOML. Flags win.", "FILE", topic="What to audit")] = None,
    dry_run: Annotated[
        bool, switch("Estimate cost and time, and send nothing.", "--dry-run", topic="Cost and time")
    ] = False,
    json: flags.Json = False,
    show_answers: flags.Show = False,
    verbose: Annotated[bool, switch("Log each failure, retry and pause.", "--verbose")] = False,
) -> int:
    """Audit tables, benchmarks, canaries and text. The same command resumes an unfinished run."""
    from prober.cli.config import build_audit
    from prober.cli.process import environment
    from prober.cli.running import exit_code, run_live, show, show_estimate

    audit = build_audit(context.meta["config"], context.obj | ({"tables": tables} if tables else {}))
    if dry_run:
        return show_estimate(audit, environment(), json=json)
    result, signal = run_live(audit, environment(), verbose=verbose)
    show(result, audit.out, json=json, answers=show_answers)
    return exit_code(result, signal)


@flags.takes("queries", "alpha", "seed", "mask", "target", "prefix_rows", *_READING)
def inspect(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="A table: a file, its shards' folder, or a URL.")],
    json: flags.Json = False,
) -> None:
    """Show how a table is read and what an audit could detect. It sends nothing."""
    from prober.audit.inspecting import inspect_table
    from prober.audit.subjects import read_one_table
    from prober.cli.screen import Screen, print_json
    from prober.report.inspection import inspection_summary

    inspection = inspect_table(*read_one_table(table, context.obj))
    if json:
        print_json(inspection.to_json())
    else:
        screen = Screen()
        screen.print(inspection_summary(inspection), soft_wrap=not screen.is_terminal)


@flags.takes("alpha", "mask", *_READING)
def score(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="The table that the replies are about.")],
    replies: Annotated[Path, option("A CSV file with the columns prefix, suffix and response.", "FILE")],
    probe: Annotated[str, option("row-completion, first-token or feature-completion.", "NAME")],
    json: flags.Json = False,
) -> int:
    """Score replies that tabmemcheck saved. It sends nothing."""
    from prober.audit.saved_replies import score_saved
    from prober.audit.subjects import read_one_table
    from prober.cli.running import exit_code, show

    result = score_saved(*read_one_table(table, context.obj, whole=True), replies, probe)
    show(result, None, json=json)
    return exit_code(result, None)


def demo(
    out: Annotated[Path, typer.Option(help="The run folder.", metavar="DIR")] = Path("prober-demo"),
) -> int:
    """Audit a small local model whose training data is known. It needs no key and costs nothing."""
    from prober.audit.description import Audit
    from prober.cli import demo_scene
    from prober.cli.running import exit_code, name_outputs, run_live
    from prober.cli.screen import Screen
    from prober.report.terminal import plain
    from prober.sandbox import Sandbox, SandboxSettings, running_in_thread

    console = Screen()
    console.print(plain(demo_scene.INTRODUCTION), "", sep="\n")
    with TemporaryDirectory(prefix="prober-demo-") as folder:
        scene = demo_scene.set_up(Path(folder))
        with running_in_thread(Sandbox(scene.model.complete, SandboxSettings(latency=0.2))) as sandbox:
            audit = Audit(
                **scene.subjects,
                mode="base",
                probes=demo_scene.PROBES,
                models=["compatible/demo-ngram"],
                base_url=f"{sandbox.url}/v1",
                concurrency=200,
                price=(0, 0),
                out=out,
            )
            result, signal = run_live(audit, environ={})
    console.print(demo_scene.beside_the_truth(result))
    name_outputs(console, out)
    return exit_code(result, signal)
