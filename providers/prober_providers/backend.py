"""What the engine needs of any model: a profile, and one attempt at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import orjson

from prober_providers.errors import ProberError
from prober_providers.exchange import Mode, Reply, Request

if TYPE_CHECKING:
    import httpx

Symptom = Literal["unreachable", "unavailable", "slow", "crowded", "rejected"]
"""What a failure says of the server: nothing listens there; it is loading, restarting or overloaded; it took too
long; its context is full of other requests; or it turned the request down for a reason that Prober does not know."""
Framing = Literal["sse", "ndjson"]
TokenCounting = Literal[
    "larger-of-input-and-cap", "input-plus-cap", "input-plus-output", "uncached-input-plus-output", "input"
]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model as the user named it, with the settings that override the catalogue."""

    name: str
    base_url: str | None = None
    api_key_env: str | None = None
    mode: Mode | None = None
    protocol: str | None = None
    context_tokens: int | None = None
    tokenizer: str | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    """By header, the variable that holds its value."""
    client_cert: Path | None = None
    client_key: Path | None = None
    auth: "httpx.Auth | None" = None
    url: str | None = None
    body: Mapping[str, Any] | None = None
    reply: str | None = None
    stream: Framing | None = None
    """These four describe an `http/` endpoint."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What is known of a model before it is asked anything."""

    name: str
    provider: str
    model: str
    mode: Mode
    identity: str | None
    """Changes whenever replies might: endpoint, model, extra body, files. None forbids reusing replies."""
    url: str | None = None
    """The base URL without credentials, or None for a model in this process."""
    run_by_prober: bool = False
    """Prober computes the replies itself, so nothing can filter them on their way."""
    has_chat_template: bool = False
    """It takes `messages` even in base mode."""
    takes_one_turn: bool = False
    """It is shown only a request's last turn."""
    fixed_weights: bool = False
    """Its vendor never serves other weights under this name."""
    price_list: str | None = None
    """The provider's id in genai-prices."""
    free: bool = False
    fills_memory: bool = False
    """Its weights are large, so such models are loaded one at a time where that is possible."""
    scores_text: bool = False
    """Whether it is worth asking for the log-probabilities of `Request.continuations`."""
    scores_singly: bool = False
    """Whether each of those takes a request of its own."""
    scores_tokens: bool = False
    """Whether it is worth asking for them `per_token`."""
    is_adapter: bool = False
    """Whether it can score `with_base`."""
    caches_prompts: bool = False
    """Whether a prefix that is sent again soon costs less."""
    least_cached_tokens: int = 1024
    tier: str | None = None
    """The service tier or speed that the user asks for."""
    region: str | None = None
    """Likewise, the region to which inference is confined."""
    regional_surcharge: float = 1
    """The factor by which any such region raises the bill."""
    uncapped_tokens: int = 0
    """The reasoning to reserve money for, where the output cap does not cover it."""
    context_tokens: int | None = None
    max_concurrency: int = 256
    token_counting: TokenCounting = "input-plus-cap"
    """What the provider takes from its tokens-per-minute limit for a request."""
    min_output_tokens: int = 1
    reasoning_tokens: int = 0
    """Room to add to each output cap, for a model whose reasoning cannot be turned off."""

    @property
    def pinned(self) -> bool:
        """Whether `identity` would change if another model took its place."""
        return self.url is None or self.fixed_weights


@dataclass(frozen=True, kw_only=True, slots=True)
class StatedLimits:
    """A model's limits, as the provider's headers give them. They are per minute, but for the last."""

    requests: int | None = None
    tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    requests_per_day: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Receipt:
    """A reply, with what came beside it."""

    reply: Reply
    limits: StatedLimits | None = None
    tier: str | None = None
    """The service tier that was billed, if the provider names one."""
    usd: float | None = None
    """The charge, if the provider states it."""
    temperature_ignored: bool = False


class Remedy(Enum):
    RETRY = auto()
    SLOW_DOWN = auto()
    """Retry, and send less: the provider is throttling."""
    ADAPTED = auto()
    """The backend has dropped or renamed what was rejected. Send again at once."""
    FAIL_QUERY = auto()
    STOP_MODEL = auto()


class Failure(ProberError):
    """An attempt that brought no reply. The message holds no key."""

    def __init__(
        self,
        remedy: Remedy,
        message: str,
        *,
        maybe_billed: bool = False,
        retry_after: float | None = None,
        limits: StatedLimits | None = None,
        symptom: Symptom | None = None,
    ) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.maybe_billed = maybe_billed
        self.retry_after = retry_after
        self.limits = limits
        self.symptom = symptom


class Backend(Protocol):
    profile: Profile

    async def start(self) -> None:
        """Do slow set-up, such as loading weights, off the event loop. May raise `UsageError`."""

    async def attempt(self, request: Request) -> Receipt:
        """Ask once, or raise `Failure`. Never retries, and never allows more output than `max_tokens`."""

    async def aclose(self) -> None:
        """Release threads and weights. Safe without `start`."""


def fingerprint(*parts: object) -> str:
    """A digest of JSON values that does not depend on the order of their keys."""
    return sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()
