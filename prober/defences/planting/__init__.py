"""Planting canaries in a training corpus (Carlini et al., "The Secret Sharer", 2019)."""

from prober.defences.planting.planter import plant
from prober.defences.planting.survivors import verify_planting

__all__ = ["plant", "verify_planting"]
