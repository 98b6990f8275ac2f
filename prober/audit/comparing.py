"""What changed between two runs. These types are the JSON of `prober compare`, field for field."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
class Comparison:
    format: int = 1
    before: RunName
    after: RunName
    verdicts: list[Change]
    findings: list[Change]


def compare(before: Result, after: Result) -> Comparison:
    """Models are paired by name. If each run has just one that the other lacks, those two are paired."""
    old, new = ({verdict.model for verdict in result.verdicts} for result in (before, after))
    renamed = dict(zip(old - new, new - old, strict=True)) if len(old - new) == len(new - old) == 1 else {}
    first, second = (
        {source.name: source.sha256 for source in result.setup.subjects} if result.setup else {}
        for result in (before, after)
    )
    edited = {name for name in first.keys() & second.keys() if first[name] != second[name]}
    return Comparison(
        before=_name(before),
        after=_name(after),
        verdicts=list(_changes(before.verdicts, after.verdicts, renamed, edited)),
        findings=list(_changes(before.findings, after.findings, renamed, edited)),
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


def _difference(old: Verdict | Finding, new: Verdict | Finding) -> tuple[float | None, Interval | None]:
    """Newcombe's square-and-add (1998), from the two rates' own intervals."""
    if old.rate is None or new.rate is None or not (old.interval and new.interval):
        return None, None
    difference = new.rate - old.rate
    below = math.hypot(new.rate - new.interval[0], old.interval[1] - old.rate)
    above = math.hypot(new.interval[1] - new.rate, old.rate - old.interval[0])
    return difference, (difference - below, difference + above)
