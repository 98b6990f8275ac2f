"""Turns what a model says into what a provider would send and bill."""

from collections.abc import Callable
from dataclasses import replace

from prober.sandbox.protocols.base import Answer, Call
from prober_providers.exchange import Reply, Request, Usage, turn_texts

Responder = Callable[[Request], Reply]

_CHARS_PER_TOKEN = 3


def estimate_input(request: Request) -> int:
    return _tokens(sum(map(len, turn_texts(request))))


def tokens_in(text: str) -> int:
    return len(text) // _CHARS_PER_TOKEN


def answer(model: Responder, call: Call) -> Answer:
    """Ask `model`. A reply that states its own usage is taken at its word, even past the output cap."""
    reply = model(call.request)
    usage = reply.usage
    if usage is None and len(reply.text) > (room := call.request.max_tokens * _CHARS_PER_TOKEN):
        reply = replace(reply, text=reply.text[:room], finish="length")
    if stops := [(at, stop) for stop in call.stop if stop and (at := reply.text.find(stop)) >= 0]:
        at, stopped_by = min(stops)
        reply = replace(reply, text=reply.text[:at], finish="stop")
    else:
        stopped_by = None
    if usage is None:
        usage = Usage(input_tokens=estimate_input(call.request), output_tokens=_tokens(len(reply.text)))
    return Answer(
        text=reply.text,
        finish=reply.finish,
        usage=usage,
        model=reply.model or call.model,
        stopped_by=stopped_by,
        echoes=[_log_probs(model, text) for text in call.prompts] if call.log_probs else (),
        log_probs=_log_probs(model, (call.request.prompt or "") + reply.text) if call.log_probs else None,
    )


def _tokens(characters: int) -> int:
    return -(-characters // _CHARS_PER_TOKEN)


def _log_probs(model: Responder, text: str) -> list[tuple[str, float]] | None:
    """Score `text`, if the model, or the object whose method it is, has `log_probs`."""
    score = getattr(getattr(model, "__self__", model), "log_probs", None)
    return None if score is None else list(score(text))
