"""The tests by name, as `run_all_tests` and the command run them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prober.errors import UsageError
from prober.probes.table.names import table_title
from prober.tabmemcheck.calls import check_out_file, write_out_file
from prober.tabmemcheck.completion_tests import (
    feature_completion_test,
    first_token_test,
    header_test,
    row_completion_test,
)
from prober.tabmemcheck.knowledge_tests import dataset_name_test, feature_names_test, feature_values_test, sample
from prober.tabmemcheck.printing import say, show_grid
from prober.tabmemcheck.trial import DEFAULT_FEW_SHOT_CSV_FILES, FewShot, File, Model, prepare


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


_TABLES = "few_shot_csv_files"
_QUERIES = ("num_queries", "few_shot", "out_file")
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
