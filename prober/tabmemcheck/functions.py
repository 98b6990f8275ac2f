"""tabmemcheck's tests: of verbatim memory, of what a model knows short of reciting, and all of them by name."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prober.errors import UsageError
from prober.evidence.scores import Trial
from prober.probes.table.example_tables import example_tables
from prober.probes.table.names import table_title
from prober.probes.table.next_row_reading import Target
from prober.replies.cells import correct_run
from prober.replies.rows import one_line, render
from prober.report.files import csv_text
from prober.subjects.table import Table
from prober.tabmemcheck.calls import check_out_file, write_out_file
from prober.tabmemcheck.llm import File
from prober.tabmemcheck.trial import DEFAULT_FEW_SHOT_CSV_FILES, FewShot, Model, Rng, prepare
from prober.tabmemcheck.utils import (
    say,
    say_info,
    say_matches,
    say_verdict,
    show_completion,
    show_grid,
    show_levenshtein,
)
from prober_providers.exchange import turn_texts

if TYPE_CHECKING:
    import pandas as pd

_TABLES = "few_shot_csv_files"
_QUERIES = ("num_queries", "few_shot", "out_file")


def header_test(
    csv_file: File,
    llm: Model,
    split_rows: Sequence[int] = (2, 4, 6, 8),
    completion_length: int = 500,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    system_prompt: str = "default",
    verbose: bool = True,
    return_result: bool = True,
    rng: Rng = None,
) -> tuple[str, str, str] | None:
    """Ask for the top of the file. Gives the prompt, the true continuation and the response of the best split."""
    cut_rows = tuple(dict.fromkeys(int(row) - 1 for row in split_rows))
    if min(cut_rows, default=0) < 1:
        raise UsageError(f"split_rows is {list(split_rows)}. Give row numbers from 2 up, such as [2, 4, 6, 8].")
    options: dict[str, Any] = {"header_length": completion_length, "queries": len(cut_rows)}
    trial = prepare(csv_file, llm, "header", system_prompt, rng=rng, few_shot_csv_files=few_shot_csv_files, **options)
    answers = replace(trial, context=replace(trial.context, cut_rows=cut_rows)).run("header")
    tries = [
        (
            text[: each.trial.data.at],
            text[each.trial.data.at :][:completion_length],
            each.score.answer[:completion_length],
        )
        for each, _ in answers.replied
        for text in [answers.plan.key.text]
    ]
    best = max(tries, key=lambda texts: (correct_run(texts[2], texts[1]), bool(texts[2])), default=("", "", ""))
    if unused := sorted(row + 1 for row in set(cut_rows) - {each.data.row for each in answers.plan.trials}):
        say_info(f"The table is too short or too wide to split at rows {unused}.")
    if verbose:
        say("Dataset: ", trial.table.name)
        show_completion("Header Test", *best)
    if verbose or answers.judgement.verdict == "inconclusive":
        say_verdict(answers.judgement)
    return best if return_result else None


def row_completion_test(
    csv_file: File,
    llm: Model,
    num_prefix_rows: int = 10,
    num_queries: int = 25,
    few_shot: int = 7,
    out_file: File | None = None,
    system_prompt: str = "default",
    print_levenshtein: bool = True,
    return_result: bool = True,
    rng: Rng = None,
) -> tuple[list[str], list[str]] | None:
    """Ask for random rows, given those before them. Gives the true rows and the responses."""
    options: dict[str, Any] = {"prefix_rows": num_prefix_rows, "queries": num_queries, "examples": few_shot}
    trial = prepare(csv_file, llm, "row-completion", system_prompt, rng=rng, out_file=out_file, **options)
    say("Dataset: ", trial.table.name)
    if repeated := 1 - len(set(trial.table.lines)) / len(trial.table.lines) if trial.table.lines else 0:
        say_info(f"{repeated:.2%} of the rows in this dataset are duplicates.")
    else:
        say_info("All the rows in the dataset are unique.")
    answers = trial.run("row-completion", out_file, partial(_row_texts, trial.table))
    rows = [each.trial.data.text for each, _ in answers.replied]
    responses = [each.score.answer or reply.text for each, reply in answers.replied]
    for row, response in zip(rows, responses, strict=True) if print_levenshtein else ():
        show_levenshtein(row, response)
    say_matches("Row Completion Test", answers.judgement)
    say_verdict(answers.judgement)
    return (rows, responses) if return_result else None


def feature_completion_test(
    csv_file: File,
    llm: Model,
    feature_name: str | None = None,
    num_queries: int = 25,
    few_shot: int = 5,
    out_file: File | None = None,
    system_prompt: str = "default",
    rng: Rng = None,
) -> tuple[list[str], list[str | float]]:
    """Ask for one cell of random rows. Gives the true values and those read from the replies, or NaN."""
    options: dict[str, Any] = {"target": feature_name, "queries": num_queries, "examples": few_shot}
    trial = prepare(csv_file, llm, "feature-completion", system_prompt, rng=rng, out_file=out_file, **options)
    answers = trial.run("feature-completion", out_file, _feature_texts)
    table, name = trial.table, answers.plan.key.target
    if feature_name is None and table.rows:
        at = table.columns.index(name)
        unique = len({row[at] for row in table.rows}) / len(table.rows)
        say_info(f"Using feature {name} with {unique:.2%} unique values.")
    pairs = [(each.trial.data.text, each.score.answer) for each, _ in answers.replied]
    for pair in pairs:
        show_levenshtein(*pair)
    say_matches(f'Feature Completion Test ("{name}")', answers.judgement)
    say_verdict(answers.judgement)
    return [truth for truth, _ in pairs], [answer or math.nan for _, answer in pairs]


def first_token_test(
    csv_file: File,
    llm: Model,
    num_prefix_rows: int = 10,
    num_queries: int = 25,
    few_shot: int = 7,
    out_file: File | None = None,
    system_prompt: str = "default",
    rng: Rng = None,
) -> None:
    """Ask how random rows start, and print the count beside that of always guessing the commonest start."""
    options: dict[str, Any] = {"prefix_rows": num_prefix_rows, "queries": num_queries, "examples": few_shot}
    trial = prepare(csv_file, llm, "row-completion", system_prompt, rng=rng, out_file=out_file, **options)
    answers = trial.run("first-token", out_file, partial(_row_texts, trial.table))
    answered = answers.judgement.outcomes.get("answered", 0)
    baseline = round((answers.judgement.modal_rate or 0) * answered)
    say_matches("First Token Test", answers.judgement)
    say("First Token Test Baseline (Matches of most common first token): ", f"{baseline}/{answered}.")
    say_verdict(answers.judgement)


def _row_texts(table: Table, trial: Trial[Target]) -> tuple[str, str]:
    target = trial.data
    return "\n".join(table.lines[target.row - target.shown : target.row]), table.lines[target.row]


def _feature_texts(trial: Trial) -> tuple[str, str]:
    name, line = trial.key.target, turn_texts(trial.request)[-1].rpartition("\n")[2]
    return line.removesuffix(f", {one_line(name)} ="), render([name], [trial.data.text])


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
        Path(out_file).write_text(csv_text([columns, *rows]), encoding="utf-8", newline="")
    say_verdict(answers.judgement)
    return pd.DataFrame([[cell or np.nan for cell in row] for row in rows], columns=list(columns))


@dataclass(frozen=True)
class Task:
    test: Callable[..., object]
    takes: tuple[str, ...]

    def run(self, csv_file: File, llm: Model, arguments: Mapping[str, Any]) -> None:
        self.test(csv_file, llm, **{name: arguments[name] for name in self.takes if name in arguments})


def _saving(test: Callable[..., tuple[str, str, str] | None]) -> Callable[..., None]:
    """Gives `out_file` to a test that returns one prompt, truth and response."""

    def run(csv_file: File, llm: Model, out_file: File | None = None, **arguments: Any) -> None:
        check_out_file(out_file)
        if (texts := test(csv_file, llm, **arguments)) and out_file is not None:
            write_out_file(out_file, *([text] for text in texts))

    return run


def _show_samples(csv_file: File, llm: Model, num_queries: int = 10, temperature: float = 0.7, **more: Any) -> None:
    kind = "conditional" if more.get("cond_feature_names") else "zero-knowledge"
    say(f"Drawing {num_queries} {kind} samples at temperature {temperature}:")
    samples = sample(csv_file, llm, num_queries, temperature, **more)
    if samples.empty:
        say("", "The model was not able to provide valid samples.")
        return
    show_grid([list(samples.columns), *samples.fillna("").to_numpy().tolist()])
    if len(samples) < num_queries:
        say("", f"The model provided {len(samples)} valid samples.")


TASKS = {
    "feature-names": Task(_saving(feature_names_test), (_TABLES, "num_prefix_features", "out_file")),
    "feature-values": Task(feature_values_test, (_TABLES,)),
    "dataset-name": Task(dataset_name_test, (_TABLES,)),
    "header": Task(_saving(header_test), (_TABLES, "completion_length", "out_file")),
    "sample": Task(_show_samples, (_TABLES, "num_queries", "temperature", "cond_feature_names", "out_file")),
    "row-completion": Task(row_completion_test, (*_QUERIES, "num_prefix_rows")),
    "feature-completion": Task(feature_completion_test, (*_QUERIES, "feature_name")),
    "first-token": Task(first_token_test, (*_QUERIES, "num_prefix_rows")),
}


def run_all_tests(
    csv_file: File,
    llm: Model,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    unique_feature: str | None = None,
    *,
    feature_name: str | None = None,
) -> None:
    """Run every test and print its result. `feature_name` is 0.1.1's name for `unique_feature`."""
    if unique_feature and feature_name and unique_feature != feature_name:
        raise UsageError("unique_feature and feature_name are two names for one argument. Give only one.")
    run_tasks(csv_file, llm, {_TABLES: few_shot_csv_files, "feature_name": unique_feature or feature_name})


def run_tasks(csv_file: File, llm: Model, arguments: Mapping[str, Any]) -> None:
    """Each test gets those of `arguments` that it takes, and an `out_file` of its own."""
    trial = prepare(
        csv_file,
        llm,
        "header",
        "default",
        few_shot_csv_files=arguments.get(_TABLES, DEFAULT_FEW_SHOT_CSV_FILES),
        out_file=with_own_out_file(arguments, "header").get("out_file"),
        target=arguments.get("feature_name"),
        given=arguments.get("cond_feature_names"),
    )
    own = trial.context.example_tables
    say("Dataset: ", table_title(trial.table.name))
    say("Model: ", str(trial.llm))
    say("Few-Shot: ", "made-up tables" if own is None else ", ".join(table_title(other.name) for other in own))
    for name, task in TASKS.items():
        task.run(csv_file, trial.llm, with_own_out_file(arguments, name))


def with_own_out_file(arguments: Mapping[str, Any], label: str) -> Mapping[str, Any]:
    if "out_file" not in arguments:
        return arguments
    path = Path(arguments["out_file"])
    return {**arguments, "out_file": path.parent / f"{path.stem}-{label}{path.suffix}"}
