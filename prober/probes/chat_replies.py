"""Chat replies that are no attempt at the text: a notice given to every query, or a preamble that used up the cap."""

from collections.abc import Callable, Sequence

from prober.probes.base import Response
from prober.probes.outcomes import refuse_stock_reply
from prober_providers.exchange import Reply


def refuse_notices(responses: Sequence[Response], is_exempt: Callable[[Reply], bool]) -> list[Response]:
    """Mark a stock reply as a refusal, unless it is exempt."""
    marked = zip(responses, refuse_stock_reply(responses, lambda said: False), strict=True)
    return [old if new is old or (isinstance(old, Reply) and is_exempt(old)) else new for old, new in marked]
