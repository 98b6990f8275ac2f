"""What a provider would send and bill for what a model says: token counts, prompt caching and the running totals."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from itertools import accumulate

import orjson

from prober.sandbox.protocols.base import Answer, Call, Rejection
from prober.sandbox.settings import SandboxSettings
from prober_providers.exchange import Reply, Request, Usage, turn_texts

Responder = Callable[[Request], Reply]
_CHARS_PER_TOKEN = 3
_MOST_ENTRIES = 100_000


@dataclass(slots=True)
class SandboxStats:
    """Running totals. A request is counted and billed when it arrives, whether or not its client waits."""

    requests: int = 0
    """Every call to a model endpoint, malformed ones included."""
    answered: int = 0
    throttled: int = 0
    """Refused by a limit. A 429 drawn at random is among the `faults` instead."""
    faults: int = 0
    peak_in_flight: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: Decimal = Decimal(0)
    cache_read_tokens: int = 0
    """Those of the input that cost a tenth."""
    cache_write_tokens: int = 0
    """Those that cost a quarter more."""

    def bill(self, usage: Usage, settings: SandboxSettings) -> None:
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        price_in, price_out = Decimal(str(settings.price_in)), Decimal(str(settings.price_out))
        self.cache_read_tokens += (read := usage.cache_read_tokens)
        self.cache_write_tokens += (written := usage.cache_write_tokens)
        as_input = usage.input_tokens + (written * Decimal("0.25") - read * Decimal("0.9") if read or written else 0)
        self.usd += (as_input * price_in + usage.output_tokens * price_out).scaleb(-6)

    def to_json(self) -> bytes:
        return orjson.dumps(asdict(self) | {"usd": orjson.Fragment(f"{self.usd:f}")})


class PromptCache:
    """Prompt caching as the vendors bill it. Counts are in tokens, and times in seconds."""

    def __init__(self, count_tokens: Callable[[str], int]) -> None:
        self._count_tokens = count_tokens
        self._entries: dict[int, tuple[float, float]] = {}
        """By prefix, when it can first be read and when it expires."""

    def use(self, call: Call, answer: Answer, now: float, settings: SandboxSettings) -> Answer:
        """`answer`, with the tokens that `call` read and wrote. No entry exists before the start of its reply."""
        if not ((marks := call.breakpoints) and marks.after):
            return answer
        texts, replied_at = turn_texts(call.request), now + settings.latency
        tokens = [0, *accumulate(map(self._count_tokens, texts))]
        prefixes = list(
            accumulate(texts, lambda before, text: hash((before, text)), initial=hash((call.model, marks.key)))
        )
        ends = [end for end in marks.after if tokens[end] >= settings.least_cached_tokens]
        searched = {turns for end in ends for turns in range(max(1, end - marks.look_back), end + 1)}
        entries = {turns: self._entries.get(prefixes[turns], (now, now)) for turns in searched}
        found = max((turns for turns, (start, end) in entries.items() if start <= now < end), default=0)
        if len(self._entries) > _MOST_ENTRIES:
            self._entries = {prefix: life for prefix, life in self._entries.items() if life[1] > now}
        for turns in {found, *ends} - {0}:
            start, end = entries[turns]
            self._entries[prefixes[turns]] = (start if now < end else replied_at, replied_at + marks.lifetime)
        read, written = tokens[found], max(0, tokens[max(ends, default=0)] - tokens[found])
        if not 0 < read + written <= answer.usage.input_tokens:
            return answer
        return replace(answer, usage=replace(answer.usage, cache_read_tokens=read, cache_write_tokens=written))


def estimate_input(request: Request) -> int:
    return _tokens(sum(map(len, turn_texts(request))))


def tokens_in(text: str) -> int:
    return len(text) // _CHARS_PER_TOKEN


def ask(model: Responder, call: Call) -> Answer:
    """Ask `model`. A reply that states its own usage is taken at its word, even past the output cap."""
    try:
        return _answer(model, call)
    except Exception as error:
        raise Rejection(500, f"The sandbox's model raised {error!r}.") from error


def _answer(model: Responder, call: Call) -> Answer:
    reply = model(call.request)
    usage = reply.usage
    if usage is None and len(reply.text) > (room := call.request.max_tokens * _CHARS_PER_TOKEN):
        reply = replace(reply, text=reply.text[:room], finish="length")
    stopped_by = None
    if stops := [(at, stop) for stop in call.stop if stop and (at := reply.text.find(stop)) >= 0]:
        at, stopped_by = min(stops)
        reply = replace(reply, text=reply.text[:at], finish="stop")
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
