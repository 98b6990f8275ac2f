"""Removing repeated documents from a corpus, and naming what it repeats most."""

from prober.defences.dedup.corpus import dedup
from prober.defences.dedup.report import DedupReport, FoundItem, NearCopy, Overlap, Place, RepeatedPassage, RepeatedPii

__all__ = ["DedupReport", "FoundItem", "NearCopy", "Overlap", "Place", "RepeatedPassage", "RepeatedPii", "dedup"]
