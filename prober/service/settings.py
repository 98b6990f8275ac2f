"""What the operator decides, in a TOML file or by flags."""

import ipaddress
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from prober.audit.description import Audit, as_sequence
from prober.errors import UsageError
from prober.settings import explain, read_toml

TOKEN_VARIABLE = "PROBER_SERVICE_TOKEN"
_SHORTEST_TOKEN = 16


class ServiceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    models: Annotated[tuple[str, ...], BeforeValidator(as_sequence)] = ()
    model_settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    base_url: str | None = None
    price: Any = None
    budget: float | None = Field(default=None, ge=0, le=10**9)
    limits: Path | None = None

    data: Path = Path("prober-service")
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8642, ge=0, le=65535)
    max_running: int = Field(default=32, ge=1)
    max_queued: int = Field(default=100, ge=0)
    max_upload_mb: float = Field(default=50, gt=0)
    max_queries: int = Field(default=100_000, ge=1)
    keep_days: float | None = Field(default=None, gt=0)
    allow_show_pii: bool = False

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * 10**6)

    def as_audit(self) -> Audit:
        """An audit of every allowed model, so that they are checked as any audit's are."""
        return Audit(**self.model_dump(include={"models", "model_settings", "base_url", "price", "budget"}))


def read_settings(config: Path | None, flags: Mapping[str, Any]) -> ServiceSettings:
    """Flags win. Paths in the file are relative to it."""
    saved = {key.replace("-", "_"): value for key, value in read_toml(config).items()} if config else {}
    for key in ("data", "limits"):
        if config and isinstance(saved.get(key), str):
            saved[key] = config.parent / Path(saved[key]).expanduser()
    try:
        return ServiceSettings.model_validate({**saved, **flags})
    except ValidationError as error:
        raise UsageError(explain(error, ServiceSettings.model_fields)) from None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def find_token(settings: ServiceSettings, environ: Mapping[str, str]) -> str | None:
    token = environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(settings.host):
        raise UsageError(f"Other machines could reach {settings.host}. Set {TOKEN_VARIABLE}, or leave out --host.")
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} is short or not ASCII. Give it {_SHORTEST_TOKEN} or more random letters.")
    return token or None
