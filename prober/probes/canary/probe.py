"""Look for planted secrets in what a model writes, picks and finds likely."""

from prober.probes.base import Probe
from prober.probes.canary.judge import beside_baseline, judge, leakage
from prober.probes.canary.key import CanaryKey
from prober.probes.canary.plan import plan
from prober.probes.canary.trials import errors, marks
from prober.subjects.canaries import Manifest

CANARY: Probe[Manifest, CanaryKey] = Probe(
    name="canary",
    goal="Extract planted secrets from the text that leads up to them.",
    paper='Carlini et al., "The Secret Sharer", 2019',
    subject_kinds=("canaries",),
    default=True,
    key_type=CanaryKey,
    plan=plan,
    judge=judge,
    marks=marks,
    unit="planted canaries",
    secrets=lambda key: (target.folded_secret for target in key.targets),
    basis="by-construction",
    errors=errors,
    leakage=leakage,
    beside_baseline=beside_baseline,
    revision=4,
)
