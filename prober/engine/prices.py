"""What tokens cost. Money is counted in nanos, billionths of a dollar, and always rounded up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Protocol

from prober_providers.backend import Profile
from prober_providers.exchange import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

BATCH = "batch"
"""The tier of a request sent through a batch API."""
_HOUR = 3600
_TIER_FACTORS: dict[tuple[str, str | None], Decimal | int] = {
    ("anthropic", "fast"): 2,
    ("google", "priority"): Decimal("1.8"),
    ("google", "flex"): Decimal("0.5"),
    ("openai", "priority"): 2,
}
"""For a model whose entry lacks the tier."""
_CACHE_WRITE_FEE = Decimal("1.25")
"""OpenAI, Azure and Anthropic all bill a token that is written to their cache so, as a multiple of the input price."""


def to_nanos(usd: float | Decimal) -> int:
    return math.ceil(Decimal(str(usd)) * 10**9)


def to_usd(nanos: float) -> float:
    return nanos / 10**9


@dataclass(frozen=True, slots=True)
class Rates:
    """Nanos per million tokens, and per million requests."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    request: int = 0

    def cost(self, usage: Usage) -> int:
        uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        cached = usage.cache_read_tokens * self.cache_read + usage.cache_write_tokens * self.cache_write
        return -(-(uncached * self.input + cached + usage.output_tokens * self.output + self.request) // 10**6)

    def most(self, input_tokens: int, output_tokens: int) -> int:
        dearest_input = max(self.input, self.cache_write, self.cache_read)
        return -(-(input_tokens * dearest_input + output_tokens * self.output + self.request) // 10**6)


class Price(Protocol):
    given_by_user: bool
    free: bool
    tiers: Sequence[str | None]
    """Every service tier at which a provider might choose to bill a request."""

    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        """The rates now, and then any others that will apply within a day."""


class FixedPrice:
    """A price that the user gave, in dollars per million tokens: input, output, cache read, cache write."""

    given_by_user = True
    tiers: Sequence[str | None] = (None,)

    def __init__(self, dollars: Sequence[float]) -> None:
        self.free = not any(dollars)
        defaults = (0, 0, dollars[0], Decimal(str(dollars[0])) * _CACHE_WRITE_FEE)
        nanos = [to_nanos(price) for price in (*dollars, *defaults[len(dollars) :])]
        self._standard = (Rates(*nanos),)
        self._batch = (Rates(*(-(-price // 2) for price in nanos)),)

    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        return self._batch if tier == BATCH else self._standard


class ListedPrice:
    """A model's prices in genai-prices. A look-up costs as much as a request, so each is kept for the hour."""

    given_by_user = False
    free = False

    def __init__(self, price_list: str, model: "ModelInfo", wall_clock: Callable[[], float], asked: str | None) -> None:
        self._price_list = price_list
        self._model = model
        self._wall_clock = wall_clock
        self._known: dict[tuple[int, int, str | None, str | None], Sequence[Rates]] = {}
        listed = (variant.when.get("service_tier") for variant in model.price_variants or ())
        self.tiers: Sequence[str | None] = list({None, asked, *listed})

    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        # Long prompts cost more per token, from thresholds that are whole thousands.
        thousands, hour = -(-input_tokens // 1000), int(self._wall_clock() // _HOUR)
        key = (thousands, hour, tier, served_as)
        if key not in self._known:
            model = (_listed_model(self._price_list, served_as) if served_as else None) or self._model
            kinds = ["processing"] if tier == BATCH else ["service_tier", "speed"]
            context = dict.fromkeys(kinds, tier or "default")
            moments = (datetime.fromtimestamp((hour + ahead) * _HOUR, UTC) for ahead in range(26))
            listed = any(tier in variant.when.values() for variant in model.price_variants or ())
            factor = 1 if listed else _TIER_FACTORS.get((self._price_list, tier), 1)
            prices = (_rates_of(model.get_prices(moment, context), thousands * 1000, factor) for moment in moments)
            self._known[key] = tuple(dict.fromkeys(prices))
        return self._known[key]


def find_price(profile: Profile, price: Sequence[float] | None, wall_clock: Callable[[], float]) -> Price | None:
    """The user's price, else the listed one, else None."""
    if price is not None or profile.free:
        return FixedPrice(price or (0, 0))
    if profile.price_list and (model := _listed_model(profile.price_list, profile.model)):
        return ListedPrice(profile.price_list, model, wall_clock, profile.tier)
    return None


def _listed_model(price_list: str, name: str) -> "ModelInfo | None":
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id=price_list)
    except LookupError:
        return None
    # Some entries have no token prices. That means unknown, not free.
    priced = found.model_price.input_mtok is not None and found.model_price.output_mtok is not None
    return found.model if priced else None


def _rates_of(price: "ModelPrice", input_tokens: int, factor: Decimal | int) -> Rates:
    def nanos(key: str, default: int = 0) -> int:
        rate = getattr(price, key)
        if rate is None:
            return default
        if isinstance(rate, Decimal):
            return to_nanos(rate * factor)
        return to_nanos([rate.base, *(tier.price for tier in rate.tiers if input_tokens > tier.start)][-1] * factor)

    plain = nanos("input_mtok")
    output = max(nanos("output_mtok"), nanos("output_reasoning_mtok"))
    per_million_requests = nanos("requests_kcount") * 1000
    return Rates(plain, output, nanos("cache_read_mtok", plain), nanos("cache_write_mtok", plain), per_million_requests)
