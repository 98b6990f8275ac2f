"""A local API server for rehearsals, the demo, tests and benchmarks."""

from prober.sandbox.billing import SandboxStats
from prober.sandbox.server import Sandbox, running_in_thread
from prober.sandbox.settings import FAULTS, SandboxSettings

__all__ = ["FAULTS", "Sandbox", "SandboxSettings", "SandboxStats", "running_in_thread"]
