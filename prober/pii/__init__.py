"""Finding, masking and removing personal data in text."""

from prober.pii.custom import NameModel
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch, mask
from prober.pii.streams import Redactor, redact, scan

__all__ = ["NameModel", "PiiFinder", "PiiMatch", "Redactor", "mask", "redact", "scan"]
