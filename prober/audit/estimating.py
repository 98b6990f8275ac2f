"""The dry run: the planning alone, turned into cost and time."""

from collections.abc import Iterator, Sequence

from prober.audit.description import Audit, as_seconds, recall_bound_for
from prober.audit.masking import Door
from prober.audit.planning import folder_budget, plan_audit
from prober.audit.run import Shared, open_audit
from prober.audit.workload import Workload
from prober.engine.budget import Budget
from prober.engine.engine import OpenModel
from prober.engine.prices import to_usd
from prober.engine.rate_limit import TARGET_SHARE, Limits
from prober.engine.tokens import Demand, counted
from prober.evidence.statistics import recall_bound
from prober.evidence.stopping import bound_after, queries_for_bound
from prober.pii import PiiFinder
from prober.pii.custom import name_detectors
from prober.replies.outcomes import FEWEST_ANSWERS
from prober.report.text import dollars, duration
from prober.results import Estimate, ModelEstimate, Notice

_ASSUMED_LATENCY = 2.0
_DAY = 86_400


async def estimate(audit: Audit, shared: Shared) -> Estimate:
    async with open_audit(audit, shared, read_only=True) as opened:
        planned = await plan_audit(audit, opened)
        budget = Budget(await folder_budget(audit, opened.store), await opened.store.tallies())
    finder = PiiFinder(patterns=audit.patterns, region=audit.region, detectors=name_detectors(audit.names))
    door = Door(finder, shown={None: audit.show_pii})
    pairs = list(zip(opened.models, planned.workloads, strict=True))
    models = tuple(_for_model(audit, model, workload, pairs) for model, workload in pairs)
    priced = all(model.price for model in opened.models)
    expected = sum(workload.if_clean.nanos for workload in planned.workloads)
    seconds = max(model.seconds for model in models)
    local = [model.model for model in models if model.time_unknown]
    notices = list(_shortfalls(audit, max(0, budget.left), expected, 0 if local else seconds))
    notices += [Notice(model=name, message="Its time depends on this machine, and cannot be told.") for name in local]
    if planned.open_batches:
        notices = [Notice(message="Some of these queries are in open batches, and are already paid for.")]
    return Estimate(
        requests=sum(model.requests for model in models),
        expected_usd=to_usd(expected) if priced else None,
        worst_case_usd=to_usd(sum(workload.left.worst for workload in planned.workloads)) if priced else None,
        memorized_usd=to_usd(sum(each.if_memorized.nanos for each in planned.workloads)) if priced else None,
        seconds=seconds,
        models=door.passed(models),
        notices=door.passed((*planned.record.notices, *notices)),
    )


def _for_model(
    audit: Audit, model: OpenModel, workload: Workload, everyone: Sequence[tuple[OpenModel, Workload]]
) -> ModelEstimate:
    profile, left, clean = model.profile, workload.left, workload.if_clean
    lane = [
        pair for pair in everyone if (pair[0].profile.provider, pair[0].profile.url) == (profile.provider, profile.url)
    ]
    shared_limits, own_limits = model.shared_limits, model.own_limits
    if audit.concurrency:
        shared_limits = shared_limits.model_copy(update={"max_concurrency": audit.concurrency})
    elif not model.limit("max_concurrency"):
        own_limits = own_limits.model_copy(update={"max_concurrency": profile.max_concurrency})
    seconds, limited_by = max([*_times(shared_limits, lane), *_times(own_limits, [(model, workload)])])
    if profile.fills_memory:
        limited_by = "hardware"
    if audit.batch:
        seconds, limited_by = _DAY * (2 if workload.stops_early else 1), "batch"
    return ModelEstimate(
        model=profile.name,
        requests=clean.requests,
        most_requests=left.requests,
        already_answered=workload.planned - left.requests,
        input_tokens=clean.input_tokens,
        output_tokens=clean.output_tokens,
        expected_usd=to_usd(clean.nanos) if model.price else None,
        memorized_usd=to_usd(workload.if_memorized.nanos) if model.price else None,
        worst_case_usd=to_usd(left.worst) if model.price else None,
        seconds=max(seconds, _ASSUMED_LATENCY) if left.requests else 0.0,
        limited_by=limited_by,
    )


def _times(limits: Limits, sharers: Sequence[tuple[OpenModel, Workload]]) -> Iterator[tuple[float, str]]:
    """The seconds that each of `limits` alone would take to let all the work through."""
    requests = sum(workload.if_clean.requests for _, workload in sharers)
    demands = [
        counted(model.profile.token_counting, load.input_tokens, load.output_tokens, load.output_caps)._replace(
            requests=load.requests
        )
        for model, workload in sharers
        for load in [workload.if_clean]
    ]
    for index, unit in enumerate(Demand._fields):
        if per_minute := getattr(limits, name := f"{unit}_per_minute"):
            yield sum(demand[index] for demand in demands) / (per_minute * TARGET_SHARE) * 60, name
    if limits.requests_per_day:
        yield max(0, requests - 1) // limits.requests_per_day * _DAY, "requests_per_day"
    if limits.max_concurrency:
        yield requests / limits.max_concurrency * _ASSUMED_LATENCY, "max_concurrency"


def _bound_bought(audit: Audit, share: float) -> str:
    if not audit.tables:
        return ""
    bound = recall_bound_for(audit, "")
    clean = audit.queries if bound is None else int(queries_for_bound(bound))
    if (answers := int(share * clean)) < FEWEST_ANSWERS:
        return f" That is about {answers} for each probe of a table, and a clean verdict takes {FEWEST_ANSWERS}."
    bought = recall_bound(0, {"answered": answers}) if bound is None else bound_after(answers, clean)
    return f" A clean verdict on a table will then bound recall at about {bought:.0%}."


def _shortfalls(audit: Audit, nanos_left: float, expected: int, seconds: float) -> Iterator[Notice]:
    spread = "of the queries, spread over all subjects and models."
    if nanos_left < expected:
        money = dollars(to_usd(nanos_left))
        covered = f"The {money} left in the budget covers about {nanos_left / expected:.0%} {spread}"
        yield Notice(message=covered + _bound_bought(audit, nanos_left / expected))
    if (deadline := as_seconds(audit.deadline)) and deadline < seconds and not audit.batch:
        yield Notice(
            message=f"The deadline of {duration(deadline)} leaves time for about {deadline / seconds:.0%} {spread}"
        )
