"""Every error that Prober raises.

ProberError
    UsageError    a setting or a named file is wrong; nothing was sent
    StoreError    a run folder cannot be opened or written
"""

from prober_providers.errors import ProberError, UsageError, unknown_name

__all__ = ["ProberError", "StoreError", "UsageError", "unknown_name"]


class StoreError(ProberError):
    """A run folder cannot be opened or written."""
