"""Settings that people write in more than one way, read into one."""

import math
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

_DEAREST = 10**7
_SECONDS_PER = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?([smhd]) ?")


def as_sequence(value: Any) -> Any:
    """One item stands for a list of one."""
    if isinstance(value, Mapping):
        return dict(value)
    alone = isinstance(value, str | os.PathLike) or hasattr(value, "columns") or not hasattr(value, "__iter__")
    return (value,) if alone else tuple(value)


def as_seconds(value: Any) -> float | None:
    """Seconds, a timedelta, or text such as 90s, 8h or 1h30m."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and value and not _DURATION_PART.sub("", value.lower()):
        seconds = sum(float(count) * _SECONDS_PER[unit] for count, unit in _DURATION_PART.findall(value.lower()))
    else:
        seconds = _number(value)
    if not 0 < seconds < math.inf:
        raise ValueError("write a length of time such as 90s, 45m or 8h")
    return float(seconds)


def as_price(value: Any) -> tuple[float, ...] | None:
    """Dollars per million tokens: input and output, then optionally cache read and cache write."""
    if value is None:
        return None
    parts = value.split(",") if isinstance(value, str) else as_sequence(value)
    dollars = tuple(_number(str(part).strip().removeprefix("$")) for part in parts)
    if not 2 <= len(dollars) <= 4 or not all(0 <= price <= _DEAREST for price in dollars):
        raise ValueError("write IN,OUT in dollars per million tokens, such as 0.15,0.60")
    return dollars


def as_prices(value: Any) -> Any:
    """One model's price, or prices by model."""
    if isinstance(value, Mapping):
        return {name: as_price(price) for name, price in value.items()}
    return as_price(value)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
