"""Tools for the owners of training data."""

from prober.defences.planting import plant

__all__ = ["plant"]
