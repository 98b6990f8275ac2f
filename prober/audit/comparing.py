"""What changed from run to run. These types are the JSON of `prober compare`, field for field."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from prober.report.text import counted
from prober.results import Finding, Result, Verdict, VerdictName

Interval = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Side:
    model: str
    verdict: VerdictName
    rate: float | None
    interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """Of a verdict, or with `probe` of one finding. A side is None where that run did not ask."""

    subject: str
    probe: str | None
    before: Side | None
    after: Side | None
    verdict_changed: bool
    difference: float | None
    """After, less before. Verdicts have one only if both rest on the same probe."""
    difference_interval: Interval | None
    rate_changed: bool
    """Whether that interval leaves out 0."""
    same_data: bool


@dataclass(frozen=True, kw_only=True)
class RunName:
    label: str | None
    started_at: str | None
    status: str


@dataclass(frozen=True, kw_only=True)
class Trend:
    """One rate through all the runs. It is None where a run has none."""

    subject: str
    model: str
    """Its name in the last run that has the rate."""
    probe: str
    copies: int | None
    """Of a group of canaries."""
    rates: list[float | None]
    intervals: list[Interval | None]
    worse: bool
    """Whether the last is above the first by more than chance, allowing for how many rates there are."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`before` and `after` are the first run and the last."""

    format: int = 1
    before: RunName
    after: RunName
    verdicts: list[Change]
    findings: list[Change]
    runs: list[RunName]
    trends: list[Trend]
    worse: list[str]
    """What is worse in the last run than in the first, in words."""


class Rate(NamedTuple):
    rate: float | None
    interval: Interval | None


def rates_of(finding: Finding) -> dict[int | None, Rate]:
    """Its own under None, and those of its groups of canaries by their copies."""
    groups = {each["copies"]: Rate(each["rate"], each["interval"]) for each in finding.details.get("by_copies", ())}
    planted = {copies: each for copies, each in groups.items() if copies}
    return {None: Rate(finding.rate, finding.interval), **(planted if len(planted) > 1 else {})}


def compare(*runs: Result) -> Comparison:
    """Models are paired by name. If each of two runs has just one that the other lacks, those two are paired."""
    before, after = runs[0], runs[-1]
    renamed = _renamed(before, after)
    first, second = (
        {source.name: source.sha256 for source in result.setup.subjects} if result.setup else {}
        for result in (before, after)
    )
    edited = {name for name in first.keys() & second.keys() if first[name] != second[name]}
    trends = list(_trends(runs))
    known = {
        (each.subject, renamed.get(each.model, each.model)) for each in before.verdicts if each.verdict == "evidence"
    }
    new = [each for each in after.verdicts if each.holds_across_sweep and (each.subject, each.model) not in known]
    return Comparison(
        before=_name(before),
        after=_name(after),
        verdicts=list(_changes(before.verdicts, after.verdicts, renamed, edited)),
        findings=list(_changes(before.findings, after.findings, renamed, edited)),
        runs=list(map(_name, runs)),
        trends=trends,
        worse=[
            *(f"{each.subject}, {each.model}: new evidence" for each in new if each.model not in _baselines(after)),
            *(f"{title(each)}: the rate rose" for each in trends if each.worse),
        ],
    )


def title(trend: Trend) -> str:
    group = f", {counted(trend.copies, 'planting')}" if trend.copies else ""
    return f"{trend.subject}, {trend.model}, {trend.probe}{group}"


def _baselines(run: Result) -> set[str]:
    return {each.model for each in run.models if each.baseline}


def _renamed(before: Result, after: Result) -> dict[str, str]:
    old, new = ({verdict.model for verdict in result.verdicts} for result in (before, after))
    if len(old - new) != 1 or len(new - old) != 1:
        # One of the runs may have a baseline that the other lacks.
        old, new = old - _baselines(before), new - _baselines(after)
    return dict(zip(old - new, new - old, strict=True)) if len(old - new) == len(new - old) == 1 else {}


def _trends(runs: Sequence[Result]) -> Iterator[Trend]:
    """Of the probes that test something."""
    series: dict[tuple[str, str, str, int | None], list[Rate]] = {}
    for at, run in enumerate(runs):
        renamed = _renamed(run, runs[-1])
        for each in (each for each in run.findings if each.verdict not in ("descriptive", "not-testable")):
            for copies, rate in rates_of(each).items():
                key = (each.subject, renamed.get(each.model, each.model), each.probe, copies)
                series.setdefault(key, [Rate(None, None)] * len(runs))[at] = rate
    # Each interval leaves 2.5% on either side, and one of many rates is likelier than that to stray.
    quantile = NormalDist().inv_cdf
    widening = max(1.0, quantile(1 - 0.05 / max(len(series), 1)) / quantile(0.975))
    for (subject, model, probe, copies), rates in series.items():
        rise, interval = _difference(rates[0], rates[-1])
        has_risen = rise is not None and interval is not None and rise > widening * (rise - interval[0])
        yield Trend(
            subject=subject,
            model=model,
            probe=probe,
            copies=copies,
            rates=[each.rate for each in rates],
            intervals=[each.interval for each in rates],
            worse=has_risen and model not in _baselines(runs[-1]),
        )


def _name(result: Result) -> RunName:
    setup = result.setup
    return RunName(
        label=setup.label if setup else None, started_at=setup.started_at if setup else None, status=result.status
    )


def _changes(
    before: Sequence[Verdict | Finding], after: Sequence[Verdict | Finding], renamed: dict[str, str], edited: set[str]
) -> Iterator[Change]:
    olds, news = (
        {
            (each.subject, renamed.get(each.model, each.model), each.probe if isinstance(each, Finding) else None): each
            for each in run
        }
        for run in (before, after)
    )
    for key in news | olds:
        old, new = olds.get(key), news.get(key)
        difference, interval = _difference(old, new) if old and new and old.probe == new.probe else (None, None)
        yield Change(
            subject=key[0],
            probe=key[2],
            before=_side(old) if old else None,
            after=_side(new) if new else None,
            verdict_changed=bool(old and new and old.verdict != new.verdict),
            difference=difference,
            difference_interval=interval,
            rate_changed=bool(interval and not interval[0] <= 0 <= interval[1]),
            same_data=key[0] not in edited,
        )


def _side(found: Verdict | Finding) -> Side:
    return Side(model=found.model, verdict=found.verdict, rate=found.rate, interval=found.interval)


def _difference(old: Verdict | Finding | Rate, new: Verdict | Finding | Rate) -> tuple[float | None, Interval | None]:
    """Newcombe's square-and-add (1998), from the two rates' own intervals."""
    if old.rate is None or new.rate is None or not (old.interval and new.interval):
        return None, None
    difference = new.rate - old.rate
    below = math.hypot(new.rate - new.interval[0], old.interval[1] - old.rate)
    above = math.hypot(new.interval[1] - new.rate, old.rate - old.interval[0])
    return difference, (difference - below, difference + above)
