"""Tools for the owners of training data."""

from prober.defences.dedup import dedup
from prober.defences.planting import plant

__all__ = ["dedup", "plant"]
