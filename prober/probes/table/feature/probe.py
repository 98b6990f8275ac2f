"""Feature completion: shown the other cells of a row, does the model know the one left out?"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from prober.probes.base import Mark, Marks, Probe, Response
from prober.probes.table.feature.judge import feature_errors, judge_feature, read_features
from prober.probes.table.feature.key import FeatureKey
from prober.probes.table.feature.plan import plan_feature
from prober.probes.table.feature.recorded import key_for_rows, locate
from prober.probes.table.named_cells import one_line
from prober.subjects.table import Table

__all__ = ["FEATURE_COMPLETION", "key_for_rows", "locate"]


def _simulate(key: FeatureKey, table: Table, recall: Callable[[int], int]) -> list[str]:
    at = table.columns.index(key.target)
    # An empty reply would count as a refusal.
    values = [one_line(table.rows[recall(question.row)][at]) or "?" for question in key.questions]
    return values + ["?"] * sum(check.requests for check in key.checks)


def _marks(key: FeatureKey, responses: Sequence[Response]) -> Marks:
    return enumerate(
        Mark(read.outcome, read.question.text, read.outcome == "answered" and read.hit)
        for read in read_features(key, responses)[: len(key.questions)]
    )


FEATURE_COMPLETION: Probe[Table, FeatureKey] = Probe(
    name="feature-completion",
    goal="Give one cell of a row from anywhere in the table, given its other cells.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=True,
    key_type=FeatureKey,
    plan=plan_feature,
    judge=judge_feature,
    marks=_marks,
    unit="values",
    basis="assumed",
    errors=feature_errors,
    at_look=lambda key, size, look: replace(key, questions=key.questions[:size], look=look),
    simulate=_simulate,
    revision=4,
)
