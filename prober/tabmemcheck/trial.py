"""Turns tabmemcheck's arguments into a probe's context, and puts the probe's plan to the model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prober.audit.subjects import read_one_table
from prober.evidence.scores import Plan, Scored, Trial
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.probes.table.example_tables import example_tables
from prober.replies.outcomes import Response
from prober.results import Judgement
from prober.subjects.table import Table
from prober.tabmemcheck.calls import check_out_file, write_out_file
from prober.tabmemcheck.llm import File, as_llm, ask, mode_of
from prober.tabmemcheck.models import LLM_Interface
from prober.tabmemcheck.settings import DEFAULT_SYSTEM_PROMPTS, config
from prober.tabmemcheck.utils import check_display, say_info
from prober_providers.exchange import Reply, Request

Model = LLM_Interface | str
FewShot = Sequence[File] | int
Rng = np.random.Generator | None

DEFAULT_FEW_SHOT_CSV_FILES = (
    "iris.csv",
    "adult-train.csv",
    "openml-diabetes.csv",
    "uci-wine.csv",
    "california-housing.csv",
)
"""Stands for the probes' made-up example tables."""
_BUNDLED = (*DEFAULT_FEW_SHOT_CSV_FILES, "titanic-train.csv")
_EXAMPLE_ROWS = 12


class Answers(NamedTuple):
    plan: Plan
    replied: list[tuple[Scored, Reply]]
    judgement: Judgement


@dataclass(frozen=True)
class Sitting:
    table: Table
    context: Context
    llm: LLM_Interface

    def run(
        self, name: str, out_file: File | None = None, texts: Callable[[Trial], tuple[str, str]] | None = None
    ) -> Answers:
        """`texts` gives a query's prefix and suffix. Replies are saved even if the run is interrupted."""
        plan = plan_probe(PROBES[name], self.table, self.context)
        saved = []

        def keep(position: int, response: Response) -> None:
            if texts and isinstance(response, Reply):
                saved.append((*texts(plan.trials[position]), response.text))

        try:
            requests = [replace(request, max_tokens=self._cap(request)) for request in plan.requests]
            case = Case(PROBES[name], plan, ask(self.llm, requests, on_reply=keep))
        finally:
            if out_file is not None and saved:
                write_out_file(out_file, *zip(*saved, strict=True))
        replied = [(each, each.reply) for each in case.card().scored if isinstance(each.reply, Reply)]
        return Answers(plan, replied, case.judge(self.context.alpha))

    def _cap(self, request: Request) -> int:
        """A chat model stops by itself; a base model would fill the whole cap, at the user's cost."""
        return int(config.max_tokens if self.context.mode == "chat" else min(config.max_tokens, request.max_tokens))


def prepare(
    csv_file: File,
    llm: Model,
    prompt_name: str,
    system_prompt: str,
    *,
    rng: Rng = None,
    few_shot_csv_files: FewShot = DEFAULT_FEW_SHOT_CSV_FILES,
    out_file: File | None = None,
    **options: Any,
) -> Sitting:
    """Checks all that can be checked before paying. `options` are fields of `ProbeOptions`."""
    check_display()
    check_out_file(out_file)
    llm = as_llm(llm)
    settings = {
        "mode": mode_of(llm),
        "seed": int(np.random.default_rng(rng).integers(2**31)),
        "temperature": config.temperature,
        "system_prompt": _system_prompt(prompt_name, system_prompt),
        "examples": few_shot_csv_files if isinstance(few_shot_csv_files, int) else None,
    }
    table, context = read_one_table(Path(csv_file), settings | options)
    if config.csv_max_rows is not None and len(table.rows) > config.csv_max_rows:
        table = _top(table, config.csv_max_rows)
        say_info(f"Using the first {len(table.rows):,} rows that were read, as config.csv_max_rows says.")
    examples = _own_examples(table, few_shot_csv_files)
    return Sitting(table, replace(context, named=True, plain=True, example_tables=examples), llm)


def _top(table: Table, count: int) -> Table:
    breaks = tuple(at for at in table.breaks if at < count)
    return replace(table, lines=table.lines[:count], rows=table.rows[:count], breaks=breaks)


def _system_prompt(name: str, given: str) -> str | None:
    """None leaves it to the probe, whose instruction matches its prompts."""
    if given != "default":
        return given or ""
    configured = config.system_prompts.get(name)
    return None if configured == DEFAULT_SYSTEM_PROMPTS[name] else configured


def _own_examples(table: Table, files: FewShot) -> tuple[Table, ...] | None:
    if isinstance(files, str | os.PathLike):
        files = [files]
    if isinstance(files, int) or tuple(files) == DEFAULT_FEW_SHOT_CSV_FILES:
        return None
    kept = []
    for file in files:
        if file in _BUNDLED and not Path(file).exists():
            say_info(f"Removed the few-shot dataset {file} because Prober does not bundle it.")
            continue
        other, _ = read_one_table(Path(file), {})
        if other.rows and example_tables(table, [other]):
            kept.append(_top(other, _EXAMPLE_ROWS))
        else:
            why = "it is similar to the dataset being tested" if other.rows else "it has no rows"
            say_info(f"Removed the few-shot dataset {file} because {why}.")
    if files and not kept:
        say_info("Using Prober's made-up tables as few-shot examples.")
        return None
    return tuple(kept)
