"""Tools for the owners of training data."""

from prober.defences.dedup.corpus import dedup
from prober.defences.planting.planter import plant
from prober.defences.planting.survivors import verify_planting
from prober.pii import NameModel, PiiFinder, PiiMatch, Redactor, redact, scan

__all__ = ["NameModel", "PiiFinder", "PiiMatch", "Redactor", "dedup", "plant", "redact", "scan", "verify_planting"]
