"""Find out whether a language model has memorized data."""

from importlib import import_module
from typing import TYPE_CHECKING

from prober.version import VERSION as __version__

if TYPE_CHECKING:
    from prober.audit.description import Audit
    from prober.audit.events import Event, Found, Noticed, Progress, Replied
    from prober.audit.prober import Prober, Stream, run_sync
    from prober.errors import ProberError, StoreError, UsageError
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
    from prober_providers.exchange import Message, Model, Reply, Request, Usage
    from prober_providers.local.hf.model import HFModel

__all__ = [
    "Audit",
    "Estimate",
    "Event",
    "Finding",
    "Found",
    "Gate",
    "HFModel",
    "Message",
    "Model",
    "ModelEstimate",
    "ModelSummary",
    "Notice",
    "Noticed",
    "Prober",
    "ProberError",
    "Progress",
    "Replied",
    "Reply",
    "Request",
    "Result",
    "Savings",
    "Setup",
    "Source",
    "Spend",
    "StoreError",
    "Stream",
    "Usage",
    "UsageError",
    "Verdict",
    "__version__",
    "run_sync",
]

# Names are imported on first use, so that `prober --help` does not wait for numpy.
_HOMES = {
    "prober.audit.description": ("Audit",),
    "prober.audit.events": ("Event", "Found", "Noticed", "Progress", "Replied"),
    "prober.audit.prober": ("Prober", "Stream", "run_sync"),
    "prober.errors": ("ProberError", "StoreError", "UsageError"),
    "prober.results": (
        "Estimate",
        "Finding",
        "Gate",
        "ModelEstimate",
        "ModelSummary",
        "Notice",
        "Result",
        "Savings",
        "Setup",
        "Source",
        "Spend",
        "Verdict",
    ),
    "prober_providers.exchange": ("Message", "Model", "Reply", "Request", "Usage"),
    "prober_providers.local.hf.model": ("HFModel",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'prober' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
