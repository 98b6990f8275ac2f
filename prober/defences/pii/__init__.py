"""Finding, masking and removing personal data in text."""

from prober.defences.pii.finder import PiiFinder
from prober.defences.pii.matches import PiiMatch, mask
from prober.defences.pii.redacting import Redactor, redact
from prober.defences.pii.scanning import scan

__all__ = ["PiiFinder", "PiiMatch", "Redactor", "mask", "redact", "scan"]
