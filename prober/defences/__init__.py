"""Tools for the owners of training data."""

from prober.defences.dedup import dedup
from prober.defences.pii import PiiFinder, PiiMatch, Redactor, redact, scan
from prober.defences.planting import plant, verify_planting

__all__ = ["PiiFinder", "PiiMatch", "Redactor", "dedup", "plant", "redact", "scan", "verify_planting"]
