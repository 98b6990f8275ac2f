"""What tokens cost. Money is counted in nanos, billionths of a dollar, and always rounded up."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING

from prober_providers.backend import Profile
from prober_providers.exchange import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

BATCH = "batch"
"""The tier of a request sent through a batch API."""
_HOUR = 3600
_TIER_FACTORS: dict[tuple[str, str | None], Decimal | int] = {
    ("anthropic", "fast"): 2,
    ("anthropic", "priority"): 1,
    ("google", "priority"): Decimal("1.8"),
    ("google", "flex"): Decimal("0.5"),
    ("openai", "priority"): 2,
}
"""For a model whose entry lacks the tier."""
_NO_DEARER = (None, BATCH, "auto", "default", "flex", "on_demand", "standard", "standard_only", "unspecified")
"""The tiers that cost at most the standard price."""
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

    def times(self, factor: Fraction) -> "Rates":
        return Rates(*(math.ceil(rate * factor) for rate in astuple(self)))

    def most(self, input_tokens: int, output_tokens: int) -> int:
        dearest_input = max(self.input, self.cache_write, self.cache_read)
        return -(-(input_tokens * dearest_input + output_tokens * self.output + self.request) // 10**6)


class Price(ABC):
    given_by_user = free = per_request = False

    def __init__(self, profile: Profile | None) -> None:
        self.tiers: set[str | None] = {None, profile.tier if profile else None}
        """Every service tier at which a provider might choose to bill a request."""
        self._surcharge = Fraction(str(profile.regional_surcharge if profile else 1))
        self._uncapped_tokens = profile.uncapped_tokens if profile else 0

    @abstractmethod
    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        """The rates now, and then any others that will apply within a day."""

    def knows(self, tier: str | None) -> bool:
        return True

    def cost(self, usage: Usage, tier: str | None, served_as: str | None, region: str | None) -> int:
        nanos = self.rates(usage.input_tokens, tier, served_as)[0].cost(usage)
        return self._in_region(nanos) if region else nanos

    def most(self, input_tokens: int, cap: int, tier: str | None, served_as: str | None) -> int:
        """An account's own settings may choose the region, so its surcharge is always allowed for."""
        ways = self.rates(input_tokens, tier, served_as)
        return self._in_region(max(rates.most(input_tokens, cap + self._uncapped_tokens) for rates in ways))

    def _in_region(self, nanos: int) -> int:
        return -(-nanos * self._surcharge.numerator // self._surcharge.denominator)


class FixedPrice(Price):
    """A price that the user gave, in dollars per million tokens: input, output, cache read, cache write.

    One number alone is per request. A tier that is known to be dearer raises it in proportion. For any other, it is
    that tier's price.
    """

    given_by_user = True

    def __init__(self, dollars: Sequence[float], profile: Profile | None = None, listed: Price | None = None) -> None:
        super().__init__(profile)
        self.free = not any(dollars)
        self.per_request = len(dollars) == 1
        defaults = (0, 0, dollars[0], Decimal(str(dollars[0])) * _CACHE_WRITE_FEE)
        self._standard = Rates(*(to_nanos(price) for price in (*dollars, *defaults[len(dollars) :])))
        if self.per_request:
            self._standard = Rates(0, 0, 0, 0, request=to_nanos(dollars[0]) * 10**6)
        self._price_list, self._listed = profile and profile.price_list, listed
        self._known: dict[str | None, Sequence[Rates]] = {BATCH: (self._standard.times(Fraction(1, 2)),)}
        self.tiers |= listed.tiers if listed else set()

    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        if tier not in self._known:
            factor = Fraction(_TIER_FACTORS.get((self._price_list or "", tier), 1))
            if self._listed:
                usual, special = (self._listed.rates(1, each, None)[0] for each in (None, tier))
                factor = max(Fraction(special.input, usual.input or 1), Fraction(special.output, usual.output or 1))
            self._known[tier] = (self._standard.times(max(factor, Fraction(1))),)
        return self._known[tier]


class ListedPrice(Price):
    """A model's prices in genai-prices. A look-up costs as much as a request, so each is kept for the hour."""

    def __init__(self, profile: Profile, price_list: str, model: "ModelInfo", wall_clock: Callable[[], float]) -> None:
        super().__init__(profile)
        self._price_list = price_list
        self._model = model
        self._wall_clock = wall_clock
        self._known: dict[tuple[int, int, str | None, str | None], Sequence[Rates]] = {}
        self.tiers.update(variant.when.get("service_tier") for variant in model.price_variants or ())

    def knows(self, tier: str | None) -> bool:
        return tier in _NO_DEARER or (self._price_list, tier) in _TIER_FACTORS or _lists(self._model, tier)

    def rates(self, input_tokens: int, tier: str | None, served_as: str | None) -> Sequence[Rates]:
        # Long prompts cost more per token, from thresholds that are whole thousands.
        thousands, hour = -(-input_tokens // 1000), int(self._wall_clock() // _HOUR)
        key = (thousands, hour, tier, served_as)
        if key not in self._known:
            model = (_listed_model(self._price_list, served_as) if served_as else None) or self._model
            kinds = ["processing"] if tier == BATCH else ["service_tier", "speed"]
            context = dict.fromkeys(kinds, tier or "default")
            moments = (datetime.fromtimestamp((hour + ahead) * _HOUR, UTC) for ahead in range(26))
            factor = 1 if _lists(model, tier) else _TIER_FACTORS.get((self._price_list, tier), 1)
            prices = (_rates_of(model.get_prices(moment, context), thousands * 1000, factor) for moment in moments)
            self._known[key] = tuple(dict.fromkeys(prices))
        return self._known[key]


def find_price(profile: Profile, price: Sequence[float] | None, wall_clock: Callable[[], float]) -> Price | None:
    """The user's price, else the listed one, else None. Without one for the tier that is asked for, there is none."""
    listed = None
    if profile.price_list and (model := _listed_model(profile.price_list, profile.model)):
        listed = ListedPrice(profile, profile.price_list, model, wall_clock)
    if price is not None or profile.free:
        return FixedPrice(price or (0, 0), profile, listed)
    return listed if listed and listed.knows(profile.tier) else None


def _lists(model: "ModelInfo", tier: str | None) -> bool:
    return any(tier in variant.when.values() for variant in model.price_variants or ())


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
