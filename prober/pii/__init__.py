"""Finding, masking and removing personal data in text."""

from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch, mask
from prober.pii.names import NameModel
from prober.pii.redacting import Redactor, redact
from prober.pii.scanning import scan

__all__ = ["NameModel", "PiiFinder", "PiiMatch", "Redactor", "mask", "redact", "scan"]
