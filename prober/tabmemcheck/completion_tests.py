"""The four tests of verbatim memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prober.errors import UsageError
from prober.evidence.scores import Trial
from prober.probes.table.next_row_reading import Target
from prober.replies.cells import correct_run
from prober.replies.rows import one_line, render
from prober.subjects.table import Table
from prober.tabmemcheck.printing import say, say_info, say_matches, say_verdict, show_completion
from prober.tabmemcheck.trial import DEFAULT_FEW_SHOT_CSV_FILES, FewShot, File, Model, Rng, prepare
from prober.tabmemcheck.utils import show_levenshtein
from prober_providers.exchange import turn_texts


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
