"""`prober run`. Each parameter that describes the work is named like its field of `Audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(help_text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False)


def run(
    context: typer.Context,
    tables: Annotated[list[Path] | None, typer.Argument(metavar="[TABLE|FOLDER]...", show_default=False)] = None,
    models: Annotated[list[str] | None, _option("A model to audit. Repeatable.", "PROVIDER/NAME", "--model")] = None,
    config: Annotated[Path | None, _option("Settings in TOML. Flags win.", "FILE")] = None,
    canaries: Annotated[Path | None, _option("A manifest from `prober plant`.", "FILE")] = None,
    probes: Annotated[list[str] | None, _option("A probe to run, or `all`. Repeatable.", "NAME", "--probe")] = None,
    queries: Annotated[int | None, _option("Queries per probe and table (100).", "N")] = None,
    seed: Annotated[int | None, _option("Decides which rows are asked about (0).", "N")] = None,
    alpha: Annotated[float | None, _option("The accepted chance of a wrong accusation (0.05).", "A")] = None,
    mode: Annotated[str | None, _option("How the models are prompted (chat).", "chat|base")] = None,
    temperature: Annotated[float | None, _option("Replaces each probe's own.", "T")] = None,
    prefix_rows: Annotated[int | None, _option("Rows shown before the one to complete (10).", "N")] = None,
    examples: Annotated[int | None, _option("Worked examples in each prompt.", "N")] = None,
    header_length: Annotated[int | None, _option("Characters that the header probe asks for (500).", "N")] = None,
    system_prompt: Annotated[str | None, _option("Replaces each probe's own.", "TEXT")] = None,
    target: Annotated[str | None, _option("The column to complete or predict.", "COLUMN")] = None,
    given: Annotated[
        list[str] | None, _option("A column that samples are conditioned on. Repeatable.", "COLUMN")
    ] = None,
    prefix_columns: Annotated[int | None, _option("Column names that feature-names shows.", "N")] = None,
    mask: Annotated[list[str] | None, _option("A column that counts in no hit. Repeatable.", "COLUMN")] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether tables start with column names.", show_default=False)
    ] = None,
    separator: Annotated[str | None, _option("The tables' separator, if it is guessed wrongly.", "CHAR")] = None,
    encoding: Annotated[str | None, _option("The tables' encoding, if it is guessed wrongly.", "NAME")] = None,
    skip_rows: Annotated[int | None, _option("Lines above each table.", "N")] = None,
    sheet: Annotated[str | None, _option("The sheet to read from a workbook.", "NAME")] = None,
    base_url: Annotated[str | None, _option("The server, in place of the provider's own.", "URL")] = None,
    context_tokens: Annotated[int | None, _option("Shrink prompts to fit this context window.", "N")] = None,
    reasoning_tokens: Annotated[int | None, _option("The most tokens for reasoning per query (8192).", "N")] = None,
    limits: Annotated[Path | None, _option("Rate limits (./ratelimits.toml).", "FILE")] = None,
    concurrency: Annotated[int | None, _option("Requests in flight per provider.", "N")] = None,
    timeout: Annotated[float | None, _option("The total time for one attempt (120).", "SECONDS")] = None,
    retries: Annotated[int | None, _option("Further attempts after a failure (5).", "N")] = None,
    budget: Annotated[float | None, _option("The most that the run folder may ever spend.", "USD")] = None,
    price: Annotated[list[str] | None, _option("Dollars per million tokens. Repeatable.", "[MODEL=]IN,OUT")] = None,
    deadline: Annotated[str | None, _option("Stop sending after this long, such as 8h.", "TIME")] = None,
    batch: Annotated[bool | None, typer.Option(help="Use half-price batch APIs.", show_default=False)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate cost and time, and send nothing.")] = False,
    out: Annotated[Path | None, _option("The run folder (prober-run).", "DIR")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print results.json and nothing else.")] = False,
) -> int:
    """Audit tables and canaries. The same command resumes an unfinished run."""
    from prober.audit.description import Audit
    from prober.cli.config import build_audit
    from prober.cli.process import environment
    from prober.cli.running import exit_code, run_live, show, show_estimate

    audit = build_audit(config, {name: value for name, value in context.params.items() if name in Audit.model_fields})
    if dry_run:
        return show_estimate(audit, environment(), json=json)
    result, signal = run_live(audit, environment())
    show(result, audit.out, json=json)
    return exit_code(result, signal)
