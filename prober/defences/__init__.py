"""Tools for the owners of training data."""

from prober.defences.dedup import dedup
from prober.defences.planting import plant, verify_planting

__all__ = ["dedup", "plant", "verify_planting"]
