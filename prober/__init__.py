"""Find out whether a language model has memorized data."""

from importlib import import_module
from typing import TYPE_CHECKING

from prober.version import VERSION as __version__

# Names are imported on first use, so that `prober --help` does not wait for numpy.
_HOMES = {
    "prober.audit.callback": "AuditCallback",
    "prober.audit.description": "Audit",
    "prober.audit.events": "Event Found Noticed Progress Replied",
    "prober.audit.prober": "Prober Stream run_sync",
    "prober.errors": "NotTestable ProbeError ProberError StoreError UsageError",
    "prober.evidence.scores": "Review Score Scorecard Trial",
    "prober.evidence.tests": "Bets Describe HeldOut Ranks",
    "prober.probes.base": "Probe",
    "prober.probes.prompts": "Context",
    "prober.results": "Estimate Finding Gate ModelEstimate ModelSummary Notice "
    "Result Savings Setup Source Spend Verdict",
    "prober.subjects.benchmark": "Benchmark",
    "prober.subjects.canaries": "Manifest",
    "prober.subjects.corpus": "Corpus",
    "prober.subjects.table": "Table",
    "prober_providers.exchange": "Message Model Reply Request Token Usage",
    "prober_providers.local.hf.model": "HFModel",
}

if TYPE_CHECKING:
    from prober.audit.callback import AuditCallback
    from prober.audit.description import Audit
    from prober.audit.events import Event, Found, Noticed, Progress, Replied
    from prober.audit.prober import Prober, Stream, run_sync
    from prober.errors import NotTestable, ProbeError, ProberError, StoreError, UsageError
    from prober.evidence.scores import Review, Score, Scorecard, Trial
    from prober.evidence.tests import Bets, Describe, HeldOut, Ranks
    from prober.probes.base import Probe
    from prober.probes.prompts import Context
    from prober.results import (
        Estimate,
        Finding,
        Gate,
        ModelEstimate,
        ModelSummary,
        Notice,
        Result,
        Savings,
        Setup,
        Source,
        Spend,
        Verdict,
    )
    from prober.subjects.benchmark import Benchmark
    from prober.subjects.canaries import Manifest
    from prober.subjects.corpus import Corpus
    from prober.subjects.table import Table
    from prober_providers.exchange import Message, Model, Reply, Request, Token, Usage
    from prober_providers.local.hf.model import HFModel
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'prober' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


# fmt: off
__all__ = [
    "Audit", "AuditCallback", "Benchmark", "Bets", "Context", "Corpus", "Describe", "Estimate", "Event", "Finding",
    "Found", "Gate", "HFModel", "HeldOut", "Manifest", "Message", "Model", "ModelEstimate", "ModelSummary",
    "NotTestable", "Notice", "Noticed", "Probe", "ProbeError", "Prober", "ProberError", "Progress", "Ranks", "Replied",
    "Reply", "Request", "Result", "Review", "Savings", "Score", "Scorecard", "Setup", "Source", "Spend", "StoreError",
    "Stream", "Table", "Token", "Trial", "Usage", "UsageError", "Verdict", "__version__", "run_sync",
]
