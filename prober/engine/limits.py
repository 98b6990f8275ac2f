"""The limits that a user sets in `ratelimits.toml`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from prober.errors import UsageError, unknown_name
from prober.settings import explain, read_toml

DEFAULT_FILE = Path("ratelimits.toml")
_Count = Annotated[int, Field(gt=0)] | None


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    requests_per_minute: _Count = None
    requests_per_day: _Count = None
    tokens_per_minute: _Count = None
    input_tokens_per_minute: _Count = None
    output_tokens_per_minute: _Count = None
    max_concurrency: _Count = None


class ProviderLimits(Limits):
    """Shared by all of a provider's models. A model's own limits apply on top."""

    models: Mapping[str, Limits] = Field(default_factory=dict)


def read_limits(path: Path | None, providers: Collection[str]) -> dict[str, ProviderLimits]:
    """The limits by provider: from `path`, or else from the working folder's file if there is one."""
    if path is None and not DEFAULT_FILE.is_file():
        return {}
    path = path or DEFAULT_FILE
    tables = read_toml(path)
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: {name} stands outside any table. Put it under one such as [openai].")
        if name not in providers:
            raise UsageError(f"{path}: {unknown_name('provider', name, providers)}")
    try:
        return TypeAdapter(dict[str, ProviderLimits]).validate_python(tables)
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error, ProviderLimits.model_fields)}") from None
