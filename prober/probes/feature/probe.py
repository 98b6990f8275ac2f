"""Feature completion: shown the other cells of a row, does the model know the one left out?"""

from prober.probes.base import Probe
from prober.probes.feature.judge import feature_errors, judge_feature
from prober.probes.feature.key import FeatureKey
from prober.probes.feature.plan import plan_feature
from prober.probes.feature.recorded import key_for_rows, locate
from prober.subjects.table import Table

__all__ = ["FEATURE_COMPLETION", "key_for_rows", "locate"]

FEATURE_COMPLETION: Probe[Table, FeatureKey] = Probe(
    name="feature-completion",
    goal="Give one cell of a row from anywhere in the table, given its other cells.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kind="table",
    default=True,
    key_type=FeatureKey,
    plan=plan_feature,
    judge=judge_feature,
    basis="assumed",
    errors=feature_errors,
    revision=3,
)
