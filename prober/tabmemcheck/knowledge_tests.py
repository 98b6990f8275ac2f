"""The tests of what a model knows about a table, short of reciting it."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prober.errors import UsageError
from prober.probes.table.example_tables import example_tables
from prober.probes.table.names import table_title
from prober.report.text import spreadsheet_text
from prober.tabmemcheck.printing import say, say_info, say_verdict, show_completion, show_grid
from prober.tabmemcheck.trial import DEFAULT_FEW_SHOT_CSV_FILES, FewShot, File, Model, Rng, prepare

if TYPE_CHECKING:
    import pandas as pd


def feature_names_test(
    csv_file: File,
    llm: Model,
    num_prefix_features: int | None = None,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    system_prompt: str = "default",
    verbose: bool = True,
    return_result: bool = True,
) -> tuple[str, str, str] | None:
    """Ask for the remaining column names. Gives the names shown, the remaining ones and the response."""
    options: dict[str, Any] = {"few_shot_csv_files": few_shot_csv_files, "prefix_columns": num_prefix_features}
    trial = prepare(csv_file, llm, "feature-names", system_prompt, **options)
    answers = trial.run("feature-names")
    said = "".join(reply.text for _, reply in answers.replied)
    response = ", ".join(answers.judgement.details.get("answer", ())) or said
    shown, expected = (answers.judgement.details.get(part, ()) for part in ("shown", "expected"))
    texts = "".join(f"{name}, " for name in shown), ", ".join(expected), response
    if verbose:
        say("Dataset: ", trial.table.name)
        show_completion("Feature Names Test", *texts)
    if verbose or answers.judgement.verdict != "descriptive":
        say_verdict(answers.judgement)
    return texts if return_result else None


def feature_values_test(
    csv_file: File,
    llm: Model,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    system_prompt: str = "default",
) -> None:
    """Ask for a typical row, and print it above the nearest real one."""
    trial = prepare(csv_file, llm, "sample", system_prompt, few_shot_csv_files=few_shot_csv_files, queries=3)
    judgement = trial.run("feature-values").judgement
    say("File: ", trial.table.name)
    say("Feature Values Test")
    if rows := judgement.details.get("rows"):
        best = max(rows, key=lambda row: row["matching_cells"])
        names = judgement.details["columns"]
        show_grid([["", *names], ["Model Sample", *best["cells"]], ["Dataset Match", *best["nearest"]]])
    elif judgement.planned:
        say("Error: ", "The LLM was not able to provide valid samples.")
    say_verdict(judgement)


def dataset_name_test(
    csv_file: File,
    llm: Model,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    few_shot_dataset_names: Sequence[str] | None = None,
    num_rows: int = 5,
    header: bool = True,
    random_rows: bool = False,
    system_prompt: str = "default",
    rng: Rng = None,
) -> None:
    """Show some rows, and print what the model calls the dataset."""
    options: dict[str, Any] = {"few_shot_csv_files": few_shot_csv_files, "prefix_rows": num_rows}
    trial = prepare(csv_file, llm, "dataset-name", system_prompt, rng=rng, **options)
    table, own = trial.table, trial.context.example_tables
    names = _example_names(few_shot_csv_files, few_shot_dataset_names, used=own is not None)
    examples = [
        replace(other, name=names.get(other.name, table_title(other.name))) for other in example_tables(table, own)
    ]
    if random_rows:
        if header:
            say_info("Dataset name test with random rows will not include the header.")
        chosen = np.random.default_rng(trial.context.seed).permutation(len(table.lines))[:num_rows].tolist()
        table = replace(table, lines=[table.lines[at] for at in chosen], rows=[table.rows[at] for at in chosen])
    if random_rows or not header:
        table, *examples = (replace(each, header_line=None) for each in (table, *examples))
    context = replace(trial.context, example_tables=tuple(examples))
    judgement = replace(trial, table=table, context=context).run("dataset-name").judgement
    say("File: ", table.name)
    say("Generated Dataset Name: ", judgement.details.get("answer") or "")
    say_verdict(judgement)


def _example_names(files: FewShot, names: Sequence[str] | None, *, used: bool) -> dict[str, str]:
    if names is None:
        return {}
    if isinstance(files, int) or not used:
        say_info("few_shot_dataset_names is not used, as the examples are Prober's made-up tables.")
        return {}
    if len(names) != len(files):
        raise UsageError(f"few_shot_dataset_names has {len(names)} names for {len(files)} files. Give one for each.")
    return {Path(file).name: name for file, name in zip(files, names, strict=True)}


def sample(
    csv_file: File,
    llm: Model,
    num_queries: int = 10,
    temperature: float = 0.7,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    cond_feature_names: Sequence[str] = (),
    drop_invalid_responses: bool = True,
    print_invalid_responses: bool = False,
    out_file: File | None = None,
    system_prompt: str = "default",
) -> "pd.DataFrame":
    """Draw rows from the model's memory, perhaps given the real cells of `cond_feature_names`."""
    import pandas as pd

    if isinstance(temperature, list | tuple):
        raise UsageError("The fourth argument of sample is the temperature. Pass few_shot_csv_files by name.")
    options: dict[str, Any] = {"queries": num_queries, "temperature": temperature, "given": cond_feature_names}
    name = "cond-sample" if cond_feature_names else "sample"
    trial = prepare(
        csv_file, llm, name, system_prompt, few_shot_csv_files=few_shot_csv_files, out_file=out_file, **options
    )
    answers = trial.run("sample")
    columns, rows = answers.plan.key.form.columns if answers.plan.key else (), []
    for each, reply in answers.replied:
        row = each.score.data or [""] * len(columns)
        invalid = 2 * row.count("") > len(row)
        if invalid and print_invalid_responses:
            say("Invalid response: ", reply.text)
        if not (invalid and drop_invalid_responses):
            rows.append(row)
    if out_file is not None:
        with Path(out_file).open("w", encoding="utf-8", errors="replace", newline="") as file:
            csv.writer(file).writerows(map(spreadsheet_text, row) for row in (columns, *rows))
    say_verdict(answers.judgement)
    return pd.DataFrame([[cell or np.nan for cell in row] for row in rows], columns=list(columns))
