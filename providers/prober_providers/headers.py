"""What a response's headers say about pace."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from prober_providers.backend import StatedLimits

_EPOCH_SECONDS = 10**9  # Any larger number is a date, not a wait.


def stated_limits(headers: Mapping[str, str], *, daily_requests: bool = False) -> StatedLimits | None:
    get = headers.get
    requests = _limit(get("x-ratelimit-limit-requests") or get("anthropic-ratelimit-requests-limit"))
    token_limits = (_limit(get("x-ratelimit-limit-tokens")), _limit(get("x-ratelimit-limit-project-tokens")))
    tokens = min(filter(None, token_limits), default=None)
    inputs = _limit(get("anthropic-ratelimit-input-tokens-limit"))
    outputs = _limit(get("anthropic-ratelimit-output-tokens-limit"))
    if not (tokens or inputs or outputs):
        # Beside the other two, this one only repeats whichever is tighter at the moment.
        tokens = _limit(get("anthropic-ratelimit-tokens-limit"))
    if not (requests or tokens or inputs or outputs):
        return None
    counted = {"requests_per_day" if daily_requests else "requests": requests}
    return StatedLimits(**counted, tokens=tokens, input_tokens=inputs, output_tokens=outputs)


def retry_after(headers: Mapping[str, str], clock: Callable[[], float]) -> float | None:
    """The seconds that the server asks us to wait. `clock` gives seconds since the epoch."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    hint = headers.get("retry-after", "")
    if (seconds := _number(hint)) is not None:
        return seconds
    if (moment := _timestamp(hint)) is None:
        return None
    # The server's own date cancels any error in this machine's clock.
    return max(0.0, moment - (_timestamp(headers.get("date", "")) or clock()))


def limit_reset(headers: Mapping[str, str], clock: Callable[[], float]) -> float | None:
    """The seconds until a limit lifts. Together gives them as such, and OpenRouter as a time in milliseconds."""
    reset = _number(headers.get("x-ratelimit-reset", ""))
    if reset is None or reset < _EPOCH_SECONDS:
        return reset
    moment = reset / 1000 if reset >= 1000 * _EPOCH_SECONDS else reset
    return max(0.0, moment - (_timestamp(headers.get("date", "")) or clock()))


def _limit(value: str | None) -> int | None:
    """Azure sends 0 and -1 when it has nothing to say."""
    return int(_number(value) or 0) or None if value else None


def _number(value: str) -> float | None:
    with suppress(ValueError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    return None


def _timestamp(value: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
