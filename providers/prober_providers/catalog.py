"""The vendors and the quirks of their models, read from catalog.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any, Literal

from prober_providers.backend import TokenCounting
from prober_providers.exchange import Mode
from prober_providers.wire import anthropic, gemini, ollama, openai
from prober_providers.wire.common import Wire

PROTOCOLS: Mapping[str, Wire] = {
    "openai-chat": openai.CHAT,
    "openai-completions": openai.COMPLETIONS,
    "openai-responses": openai.RESPONSES,
    "anthropic-messages": anthropic.WIRE,
    "gemini": gemini.WIRE,
    "ollama-generate": ollama.WIRE,
}


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """How the models whose names match `pattern` differ from their vendor's others."""

    pattern: str = ""
    protocol: str | None = None
    """For chat, in place of the vendor's."""
    under: str = ""
    """The path below the vendor's address at which they are served."""
    maker: str | None = None
    """The vendor whose rows and caching apply, to the name without what `pattern` matches."""
    sends_temperature: bool = True
    api_version: str | None = None
    effort: str | None = None
    """The least reasoning that the model may allow."""
    reasoning_tokens: int = 0
    uncapped_tokens: int = 0
    """The reasoning to reserve money for, where the cap of a chat completion does not cover it."""


@dataclass(frozen=True, kw_only=True)
class Login:
    """A variable that may hold a key, and how that key is sent."""

    variable: str
    header: str = "authorization"
    prefix: str = "Bearer "


@dataclass(frozen=True, kw_only=True)
class Vendor:
    protocols: Mapping[Mode, str]
    url: str | None = None
    url_variable: str
    bare_host_port: int | None = None
    """If set, `url_variable` may hold a bare host, which has this port unless it names one."""
    route: Literal["as-given", "under-v1", "gemini", "ollama", "azure", "by-model", "described"] = "as-given"
    """How the address that a user gives leads to the API."""
    version_variable: str | None = None
    logins: tuple[Login, ...]
    """The first whose variable is set is used."""
    key_optional: bool = False
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that are sent when their variables are set."""
    api_version: str | None = None
    cap_field: str = "max_tokens"
    cap_is_fixed: bool = False
    """Whether the server would silently drop a cap of any other name."""
    min_output_tokens: int = 1
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By protocol: body fields that are sent until a model rejects them."""
    neutral: Mapping[str, Any] = field(default_factory=dict)
    """Likewise, in every protocol: the sampling settings that turn the server's own off."""
    pinned: Mapping[str, Any] = field(default_factory=dict)
    efforts: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """Replaces the ladder of the chat completions protocol."""
    ignores_temperature: str | None = None
    """A pattern for the models that take a temperature and do not use it."""
    context_tokens: int | None = None
    cuts_prompts: bool = False
    """Whether the server shortens a prompt that is too long, and answers as if nothing had happened."""
    scores_text: bool = False
    """Whether its completions may echo a prompt with log-probabilities."""
    scores_singly: bool = False
    """Whether they take just one prompt at a time."""
    echo_cap: int = 0
    """The least output cap that it allows then."""
    requests_header_is_daily: bool = False
    caches_prompts: bool = False
    marks_cache: str | None = None
    """A pattern for the models that are told what to cache. Its others decide for themselves."""
    least_cached_tokens: Mapping[str, int] = field(default_factory=dict)
    """By the first pattern that the model's name holds, where the shortest prefix that is cached is not 1,024."""
    regional_surcharge: float = 1
    snapshots: str | None = None
    """A pattern for the names whose weights never change at the vendor's own `url`."""
    states_cost: bool = False
    free: bool = False
    price_list: str | None = None
    batch: str | None = None
    """Whose batch API it has: "openai" or "anthropic"."""
    token_counting: TokenCounting = "input-plus-cap"
    max_concurrency: int
    models: tuple[Quirks, ...] = ()

    def least_cached(self, model: str) -> int:
        return next((least for pattern, least in self.least_cached_tokens.items() if re.search(pattern, model)), 1024)

    def quirks(self, model: str) -> Quirks:
        return next((quirks for quirks in self.models if re.match(quirks.pattern, model)), Quirks())


def as_served(vendor: Vendor, model: str) -> tuple[Vendor, str]:
    """The vendor as it is for this model, and the name under which its maker knows that."""
    if not (own := vendor.quirks(model)).maker:
        return vendor, model
    maker, name = load_vendors()[own.maker], re.sub(rf"^(?:{own.pattern})|-v\d+(:\w+)*$", "", model)
    quirks = replace(maker.quirks(name), pattern="", protocol=own.protocol, under=own.under)
    shared = ("api_version", "caches_prompts", "marks_cache", "least_cached_tokens")
    return replace(vendor, models=(quirks,), **{each: getattr(maker, each) for each in shared}), name


def load_vendors() -> dict[str, Vendor]:
    tables = tomllib.loads(files("prober_providers").joinpath("catalog.toml").read_text(encoding="utf-8"))
    return {name: _vendor(table) for name, table in tables.items()}


def _vendor(table: dict[str, Any]) -> Vendor:
    logins = tuple(Login(**row) for row in table.pop("logins"))
    models = tuple(Quirks(**row) for row in table.pop("models", ()))
    return Vendor(**table, logins=logins, models=models)
