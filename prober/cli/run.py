"""`prober run`. Each parameter that describes the work is named like its field of `Audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from prober.cli import flags
from prober.cli.flags import option, switch
from prober.cli.report import Show
from prober.cli.scan import named_patterns

_TOPICS = {
    "What to audit": "tables benchmarks corpus canaries held_out config",
    "Models": "models baseline base_url mode context_tokens tokenizer reasoning_tokens",
    "Cost and time": "budget dry_run price deadline batch limits concurrency timeout retries cluster",
    "Probes and verdicts": "probes queries recall_bound alpha seed mask target",
    "Gates": "fail_on_evidence max_extraction_rate at_copies",
    "Reading files": "header separator encoding skip_rows sheet text_field question_field",
    "Prompts": "temperature prefix_rows examples header_length system_prompt given prefix_columns",
    "Canaries and PII": "samples quiz exposure references region patterns names names_model show_pii",
}


class ByTopic(TyperCommand):
    """Typer groups options only in Rich's boxes, which read the help as markup."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {str(each.name): record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))}
        topics = {topic: [records.pop(name) for name in names.split()] for topic, names in _TOPICS.items()}
        for topic, listed in (topics | {"Output": list(records.values())}).items():
            with formatter.section(topic):
                formatter.write_dl(listed)


def run(
    context: typer.Context,
    tables: Annotated[
        list[str] | None, typer.Argument(help="Tables: files, folders, archives or URLs.", show_default=False)
    ] = None,
    models: Annotated[
        list[str] | None, option("A model to audit. Repeat it for checkpoints, in order.", "PROVIDER/NAME", "--model")
    ] = None,
    config: Annotated[Path | None, option("Settings in TOML. Flags win.", "FILE")] = None,
    canaries: Annotated[list[Path] | None, option("A manifest from `prober plant`.", "FILE")] = None,
    corpus: Annotated[list[str] | None, option("Private text, for the text probes. Repeatable.", "SOURCE")] = None,
    text_field: Annotated[
        str | None, option("The field that holds a corpus's text; outer.inner if nested.", "NAME")
    ] = None,
    benchmarks: Annotated[
        list[str] | None, option("A benchmark, or a folder of them. Repeatable.", "FILE", "--benchmark")
    ] = None,
    question_field: Annotated[
        str | None, option("The field that holds a benchmark's questions; outer.inner if nested.", "NAME")
    ] = None,
    held_out: Annotated[list[str] | None, option("Like the corpus or benchmark, but never trained on.", "FILE")] = None,
    baseline: Annotated[str | None, option("The model before fine-tuning.", "PROVIDER/NAME")] = None,
    probes: Annotated[list[str] | None, option("A probe to run, or `all`. Repeatable.", "NAME", "--probe")] = None,
    queries: flags.Queries = None,
    recall_bound: Annotated[float | None, option("How tight a clean verdict must be to stop (0.05).", "R")] = None,
    seed: flags.Seed = None,
    alpha: flags.Alpha = None,
    mode: Annotated[str | None, option("How the models are prompted (chat).", "chat|base")] = None,
    temperature: Annotated[float | None, option("Replaces each probe's own.", "T")] = None,
    prefix_rows: flags.PrefixRows = None,
    examples: Annotated[int | None, option("Worked examples in each prompt.", "N")] = None,
    header_length: Annotated[int | None, option("Characters that the header probe asks for (500).", "N")] = None,
    system_prompt: Annotated[str | None, option("Replaces each probe's own.", "TEXT")] = None,
    target: flags.Target = None,
    given: Annotated[
        list[str] | None, option("A column that samples are conditioned on. Repeatable.", "COLUMN")
    ] = None,
    prefix_columns: Annotated[int | None, option("Column names that feature-names shows.", "N")] = None,
    mask: flags.Mask = None,
    samples: Annotated[int | None, option("Sampled attempts at each canary, besides the greedy one (0).", "N")] = None,
    quiz: Annotated[bool | None, switch("Quiz the model on each secret. This sends the secrets.")] = None,
    exposure: Annotated[
        bool | None, switch("Use log-probabilities, not only text (for canaries, on for your own servers).")
    ] = None,
    references: Annotated[int | None, option("Fresh secrets to rank each among (100).", "N")] = None,
    show_pii: Annotated[bool | None, switch("Leave PII and a corpus's text unmasked in the results.")] = None,
    region: flags.Region = None,
    patterns: Annotated[
        list[str] | None, option("A kind of PII of your own. Repeatable.", "NAME=REGEX", "--pattern")
    ] = None,
    names: flags.Names = None,
    names_model: flags.NamesModel = None,
    header: flags.Header = None,
    separator: flags.Separator = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    base_url: Annotated[str | None, option("The server, in place of the provider's own.", "URL")] = None,
    context_tokens: Annotated[int | None, option("Shrink prompts to fit this context window.", "N")] = None,
    tokenizer: Annotated[str | None, option("For an hf/ folder that has none.", "NAME|FOLDER")] = None,
    reasoning_tokens: Annotated[int | None, option("The most tokens for reasoning per query (8192).", "N")] = None,
    limits: Annotated[Path | None, option("Rate limits (./ratelimits.toml).", "FILE")] = None,
    concurrency: Annotated[int | None, option("Requests in flight per provider.", "N")] = None,
    timeout: Annotated[float | None, option("The total time for one attempt (120).", "SECONDS")] = None,
    retries: Annotated[int | None, option("Further attempts after a failure (5).", "N")] = None,
    budget: Annotated[float | None, option("The most that the run folder may ever spend.", "USD")] = None,
    price: Annotated[list[str] | None, option("Dollars per million tokens. Repeatable.", "[MODEL=]IN,OUT")] = None,
    deadline: Annotated[str | None, option("Stop sending after this long, such as 8h.", "TIME")] = None,
    batch: Annotated[bool | None, switch("Use half-price batch APIs.")] = None,
    cluster: Annotated[str | None, option("Run on Dask, or on this machine's cores.", "ADDRESS|local")] = None,
    fail_on_evidence: Annotated[bool | None, switch("Exit with 1 if evidence holds across the sweep.")] = None,
    max_extraction_rate: Annotated[float | None, option("Exit with 1 if a greater share leaks.", "R")] = None,
    at_copies: Annotated[int | None, option("Read only the group planted this often.", "N")] = None,
    fresh: Annotated[bool | None, switch("Ask anew what the run folder has replies to.")] = None,
    label: Annotated[str | None, option("A name for the run, shown in its report.", "TEXT")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate cost and time, and send nothing.")] = False,
    out: Annotated[Path | None, option("The run folder (prober-run).", "DIR")] = None,
    json: flags.Json = False,
    show_answers: Show = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each failure, retry and pause.")] = False,
) -> int:
    """Audit tables, benchmarks, canaries and text. The same command resumes an unfinished run."""
    from prober.audit.description import Audit
    from prober.cli.config import build_audit
    from prober.cli.process import environment
    from prober.cli.running import exit_code, run_live, show, show_estimate

    values = {name: value for name, value in context.params.items() if name in Audit.model_fields}
    values |= {"canaries": flags.only(canaries, "--canaries"), "held_out": flags.only(held_out, "--held-out")}
    audit = build_audit(config, {**values, "names": names_model or names, "patterns": named_patterns(patterns) or None})
    if dry_run:
        return show_estimate(audit, environment(), json=json)
    result, signal = run_live(audit, environment(), verbose=verbose)
    show(result, audit.out, json=json, answers=show_answers)
    return exit_code(result, signal)
