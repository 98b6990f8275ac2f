"""Scoring supplied text through completions, by having the server echo it with its log-probabilities."""

import math
import re
from dataclasses import replace
from typing import Any

from prober_providers.exchange import Reply, Request
from prober_providers.wire.common import Json, as_object, as_objects
from prober_providers.wire.openai_choices import finish_of, first_choice, reply_of

# Tokenizers have their own spellings for spaces and for parts of a character, so only visible ASCII is compared.
_UNCOMPARED = re.compile(r"<0x[0-9A-F]{2}>|[^!-~]")


def encode(model: str, request: Request, cap: int = 0) -> Json:
    first, *rest = texts = _texts(request)
    return {"model": model, "prompt": texts if rest else first, "max_tokens": cap, "echo": True, "logprobs": 1}


def decode(body: Json, request: Request, cap: int = 0) -> Reply:
    """The reply has `log_probs` only if every text came back whole and scored. Raises `NoReplyError`."""
    finish = finish_of(first_choice(body))
    # Nothing was to be written, so reaching the cap is the normal end.
    reply = reply_of(body, "", "stop" if finish == "length" else finish)
    texts = _texts(request)
    # Together lists the echoes apart from the choices.
    echoes = as_objects(body.get("prompt")) or as_objects(body.get("choices"))
    if all(type(echo.get("index")) is int for echo in echoes):
        echoes.sort(key=lambda echo: echo["index"])
    written = 0 if body.get("prompt") else cap
    totals = [_total(as_object(echo.get("logprobs")), text, written) for echo, text in zip(echoes, texts, strict=False)]
    scores = tuple(total for total in totals if total is not None)
    return replace(reply, log_probs=scores) if len(scores) == len(echoes) == len(texts) else reply


def _texts(request: Request) -> list[str]:
    return [(request.prompt or "") + continuation for continuation in request.continuations]


def _total(logprobs: Json, text: str, written: int) -> float | None:
    """The log-probability of `text` after its first token, which has none. None unless the tokens cover it."""
    tokens: Any = logprobs.get("tokens")
    scores: Any = logprobs.get("token_logprobs")
    if not (isinstance(tokens, list) and isinstance(scores, list) and len(tokens) == len(scores) > 1):
        return None
    if not all(isinstance(token, str) for token in tokens):
        return None
    # A server that must write a token lists it last, unless that was the end of the text.
    if written and (total := _total({"tokens": tokens[:-1], "token_logprobs": scores[:-1]}, text, 0)) is not None:
        return total
    if not all(type(score) in (int, float) and score < math.inf for score in scores[1:]):
        return None
    # The server may put a start-of-text token first.
    covered = _UNCOMPARED.sub("", "".join(tokens)).endswith(_UNCOMPARED.sub("", text))
    return float(sum(scores[1:])) if covered else None
