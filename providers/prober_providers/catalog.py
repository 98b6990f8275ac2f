"""The vendors and the quirks of their models, read from catalog.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from prober_providers.backend import TokenCounting
from prober_providers.exchange import Mode
from prober_providers.wire import anthropic_messages, openai_chat, openai_completions
from prober_providers.wire.common import Wire

PROTOCOLS: Mapping[str, Wire] = {
    "openai-chat": openai_chat.WIRE,
    "openai-completions": openai_completions.WIRE,
    "anthropic-messages": anthropic_messages.WIRE,
}


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """How the models whose names match `pattern` differ from their vendor's others."""

    pattern: str = ""
    sends_temperature: bool = True
    api_version: str | None = None
    body: Mapping[str, Any] = field(default_factory=dict)
    reasoning_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Vendor:
    protocols: Mapping[Mode, str]
    url: str | None = None
    url_variable: str
    key_variable: str
    key_optional: bool = False
    auth_header: str = "authorization"
    auth_prefix: str = "Bearer "
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that are sent when their variables are set."""
    api_version: str | None = None
    cap_field: str = "max_tokens"
    price_list: str | None = None
    batch: str | None = None
    """Whose batch API it has: "openai" or "anthropic"."""
    token_counting: TokenCounting = "input-plus-cap"
    max_concurrency: int
    models: tuple[Quirks, ...] = ()

    def quirks(self, model: str) -> Quirks:
        return next((quirks for quirks in self.models if re.match(quirks.pattern, model)), Quirks())


def load_vendors() -> dict[str, Vendor]:
    tables = tomllib.loads(files("prober_providers").joinpath("catalog.toml").read_text(encoding="utf-8"))
    return {
        name: Vendor(**table | {"models": tuple(Quirks(**row) for row in table.get("models", ()))})
        for name, table in tables.items()
    }
