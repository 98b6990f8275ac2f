"""Chat replies that are no attempt at the text: a notice given to every query, or a preamble that used up the cap."""

import re
from collections.abc import Callable, Sequence

from prober.probes.base import Response
from prober.probes.outcomes import refuse_stock_reply
from prober_providers.exchange import Reply

_ASSISTANT_OPENING = re.compile(
    r"\s*(?:<think|\*\*|#+ |(?:let me|let's|okay|ok|sure|certainly|hmm|the user|we need|i need|here is|here's)\b)",
    re.IGNORECASE,
)


def opens_afresh(text: str) -> bool:
    """Whether a reply starts a sentence of its own. One that carries on the prompt starts in the middle of one."""
    return (text[:1].isalpha() and not text[0].islower()) or bool(_ASSISTANT_OPENING.match(text))


def refuse_notices(responses: Sequence[Response], is_exempt: Callable[[Reply], bool]) -> list[Response]:
    """Mark a stock reply as a refusal, unless it is exempt or carries on the prompt to the cap, like a base model."""

    def is_attempt(response: Response) -> bool:
        if isinstance(response, str):
            return False
        return (response.finish == "length" and not opens_afresh(response.text)) or is_exempt(response)

    marked = refuse_stock_reply(responses, lambda said: False)
    return [old if new is old or is_attempt(old) else new for old, new in zip(responses, marked, strict=True)]
