"""Finding, masking and removing personal data in text."""

from prober.defences.pii.finder import PiiFinder
from prober.defences.pii.matches import PiiMatch, mask

__all__ = ["PiiFinder", "PiiMatch", "mask"]
