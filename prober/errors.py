"""Every error that Prober raises.

ProberError
    UsageError    a setting or a named file is wrong; nothing was sent
    ProbeError    a probe of your own failed; its replies are kept
    StoreError    a run folder cannot be opened or written
"""

from prober_providers.errors import ProberError, UsageError, unknown_name

__all__ = ["NotTestable", "ProbeError", "ProberError", "StoreError", "UsageError", "unknown_name"]


class ProbeError(ProberError):
    """A probe from outside Prober raised an exception, or gave something that cannot be used."""


class NotTestable(Exception):
    """A probe raises this from `trials`, with the reason, if it cannot test the subject."""


class StoreError(ProberError):
    """A run folder cannot be opened or written."""
