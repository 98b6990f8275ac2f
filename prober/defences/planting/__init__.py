"""Planting canaries in a training corpus (Carlini et al., "The Secret Sharer", 2019)."""
