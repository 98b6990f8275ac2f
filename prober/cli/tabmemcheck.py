"""`prober tabmemcheck`. It parses with argparse, as the old flags take lists of any length."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import typer

from prober.cli.process import FINISHED
from prober.errors import UsageError

OWN_PARSER: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
}
_TASKS = (
    *("all", "feature-names", "header", "row-completion", "feature-completion", "first-token"),
    *("row-independence", "sample"),
)
_DEFAULTS = {"num_queries": 100, "num_prefix_rows": 15}
_TEST_FLAGS: dict[str, tuple[str, type, str, str]] = {
    "completion_length": ("--header-length", int, "N", "Characters that header asks for (500)."),
    "num_queries": ("--num-queries", int, "N", "Queries per test (100; for all, 25 and 10 samples)."),
    "num_prefix_rows": ("--num-prefix-rows", int, "N", "Rows shown before the one to complete (15; for all, 10)."),
    "num_prefix_features": ("--num-prefix-features", int, "N", "Column names shown (a quarter of them)."),
    "feature_name": ("--target", str, "COLUMN", "The column that feature-completion asks for."),
    "out_file": ("--out", Path, "FILE", "Save the replies or samples, in one file per table and task."),
}
_FLAG_NAMES = {name: flag for name, (flag, *_) in _TEST_FLAGS.items()} | {
    "cond_feature_names": "--cond",
    "few_shot_csv_files": "--few-shot with files",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise typer.Exit(status)


def tabmemcheck(context: typer.Context) -> int:
    """Run a task of the tabmemcheck command, with its flags."""
    flags = _parser().parse_args(context.args)

    from prober.tabmemcheck.functions import TASKS, run_tasks, with_own_out_file
    from prober.tabmemcheck.row_independence import row_independence_test
    from prober.tabmemcheck.utils import say, say_info

    files, given = _files(flags.csv), _test_arguments(flags)
    task = TASKS.get(flags.task)
    if flags.task != "all":
        takes = {*task.takes, *(["few_shot_csv_files"] if "few_shot" in given else [])} if task else set()
        for name in sorted(given.keys() & _FLAG_NAMES.keys() - takes):
            say_info(f"The task {flags.task} has no use for {_FLAG_NAMES[name]}.")
    with _configured(flags):
        for file in files:
            say("File: ", str(file))
            arguments = with_own_out_file(given, file.stem) if flags.csv.is_dir() else given
            if task:
                task.run(file, flags.model, {**_DEFAULTS, **arguments})
            elif flags.task == "all":
                run_tasks(file, flags.model, arguments)
            else:
                row_independence_test(file)
    return FINISHED


def _parser() -> _Parser:
    parser = _Parser(prog="prober tabmemcheck", description=tabmemcheck.__doc__)
    add = parser.add_argument
    add("csv", type=Path, metavar="CSV_OR_DIRECTORY", help="A table, or a folder of CSV files.")
    add("task", choices=_TASKS, metavar="TASK", help=f"One of {', '.join(_TASKS)}.")
    for name, (flag, kind, metavar, text) in _TEST_FLAGS.items():
        add(flag, dest=name, type=kind, metavar=metavar, help=text)
    add("--few-shot", "--names-list", nargs="*", metavar="N_OR_FILE", help="How many examples, or tables to use.")
    add("--cond", dest="cond_feature_names", nargs="*", metavar="COLUMN", help="Real cells that sample is given.")
    add("--model", default="gpt-3.5-turbo-1106", metavar="NAME", help="An OpenAI model (%(default)s).")
    add("--temperature", type=float, metavar="T", help="The sampling temperature (0; for sample, 0.7).")
    add("--sleep", type=float, default=0.0, metavar="SECONDS", help="A pause after each query.")
    add("--pp", action="store_true", help="Print prompts and responses.")
    add("--pr", action="store_true", help="Print responses.")
    return parser


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.iterdir() if file.suffix.lower() == ".csv" and file.is_file()):
        return files
    raise UsageError(f"{path} holds no CSV file. Name a table, or a folder that has some.")


def _test_arguments(flags: argparse.Namespace) -> Mapping[str, Any]:
    """The flags that were given, under the test functions' names for them."""
    arguments = {name: vars(flags).get(name) for name in (*_FLAG_NAMES, "temperature")}
    match flags.few_shot:
        case [count] if count.isdecimal():
            arguments |= {"few_shot": int(count), "few_shot_csv_files": int(count)}
        case []:
            arguments |= {"few_shot": 0, "few_shot_csv_files": 0}
        case files:
            arguments["few_shot_csv_files"] = files
    return {name: value for name, value in arguments.items() if value is not None}


@contextmanager
def _configured(flags: argparse.Namespace) -> Iterator[None]:
    from prober.tabmemcheck.settings import config

    settings = {
        "temperature": flags.temperature or 0.0,
        "sleep": flags.sleep,
        "print_prompts": flags.pp,
        "print_responses": flags.pp or flags.pr,
    }
    before = {name: config[name] for name in settings}
    config.update(settings)
    try:
        yield
    finally:
        config.update(before)
