"""A dry run, as the command line prints it."""

from rich.console import Group, RenderableType
from rich.text import Text

from prober.report.terminal import grid, notice_text, plain
from prober.report.text import dollars, duration
from prober.results import Estimate

_NUMBERS = ("Requests", "Tokens", "If clean", "If memorized", "Worst case", "Time")


def estimate_summary(estimate: Estimate) -> RenderableType:
    table = grid("Model", *_NUMBERS, numeric=_NUMBERS)
    remarks = []
    for model in estimate.models:
        table.add_row(
            plain(model.model),
            f"{model.requests:,}",
            f"{model.input_tokens + model.output_tokens:,}",
            _money(model.expected_usd),
            _money(model.memorized_usd),
            _money(model.worst_case_usd),
            duration(model.seconds),
        )
        if model.already_answered:
            remarks.append(f"{model.model}: {model.already_answered:,} more queries are already answered.")
        if model.expected_usd is None:
            remarks.append(f"{model.model}: no price is known. Give one with --price.")
    if len(estimate.models) > 1:
        money = map(_money, (estimate.expected_usd, estimate.memorized_usd, estimate.worst_case_usd))
        table.add_row("All", f"{estimate.requests:,}", "", *money, duration(estimate.seconds), style="bold")
    if any(model.limited_by == "max_concurrency" and model.requests for model in estimate.models):
        remarks.append("The time assumes 2 s for each reply, unless ratelimits.toml is tighter.")
    return Group(table, Text(), *map(plain, remarks), *map(notice_text, estimate.notices), Text("Nothing was sent."))


def _money(usd: float | None) -> str:
    return "unknown" if usd is None else dollars(usd)
