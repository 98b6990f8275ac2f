"""The sandbox's own account of what it was asked and what that cost."""

from dataclasses import asdict, dataclass
from decimal import Decimal

import orjson

from prober.sandbox.settings import SandboxSettings
from prober_providers.exchange import Usage


@dataclass(slots=True)
class SandboxStats:
    """Running totals. A request is counted and billed when it arrives, whether or not its client waits."""

    requests: int = 0
    """Every call to a model endpoint, malformed ones included."""
    answered: int = 0
    throttled: int = 0
    """Refused by a limit. A 429 drawn at random is among the `faults` instead."""
    faults: int = 0
    peak_in_flight: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: Decimal = Decimal(0)
    cache_read_tokens: int = 0
    """Those of the input that cost a tenth."""
    cache_write_tokens: int = 0
    """Those that cost a quarter more."""

    def bill(self, usage: Usage, settings: SandboxSettings) -> None:
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        price_in, price_out = Decimal(str(settings.price_in)), Decimal(str(settings.price_out))
        self.cache_read_tokens += (read := usage.cache_read_tokens)
        self.cache_write_tokens += (written := usage.cache_write_tokens)
        as_input = usage.input_tokens + (written * Decimal("0.25") - read * Decimal("0.9") if read or written else 0)
        self.usd += (as_input * price_in + usage.output_tokens * price_out).scaleb(-6)

    def to_json(self) -> bytes:
        return orjson.dumps(asdict(self) | {"usd": orjson.Fragment(f"{self.usd:f}")})
