"""A finding beside the base model's: how much of it the fine-tuning added."""

from dataclasses import replace

from prober.results import Finding


def with_excess(finding: Finding, baseline: Finding) -> Finding:
    details = dict(finding.details)
    details["baseline"] = {
        "model": baseline.model,
        "verdict": baseline.verdict,
        "rate": baseline.rate,
        "excess": _excess(finding.rate, baseline.rate),
        **details.get("baseline", {}),
    }
    if "by_copies" in details:
        details["by_copies"] = [
            {**group, "baseline_rate": base["rate"], "excess": _excess(group["rate"], base["rate"])}
            for group, base in zip(details["by_copies"], baseline.details["by_copies"], strict=True)
        ]
    return replace(finding, details=details)


def _excess(rate: float | None, baseline: float | None) -> float | None:
    return None if rate is None or baseline is None else rate - baseline
