"""Prompt caching as the vendors bill it. Counts are in tokens, and times in seconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prober_providers.exchange import Request, turn_texts

_MOST_ENTRIES = 100_000


@dataclass(frozen=True, kw_only=True, slots=True)
class Breakpoints:
    """Where a request asks to be cached."""

    after: Sequence[int]
    """Each is a number of turns."""
    lifetime: float
    look_back: int = 0
    """How many turns before a breakpoint an entry is still found."""
    key: str = ""


class PromptCache:
    def __init__(self) -> None:
        self._entries: dict[int, tuple[float, float]] = {}
        """By prefix, when it can first be read and when it expires."""

    def use(
        self,
        model: str,
        request: Request,
        marks: Breakpoints,
        count: Callable[[str], int],
        least: int,
        times: tuple[float, float],
    ) -> tuple[int, int]:
        """The tokens read and written. `times` are now and the start of the reply, before which no entry exists."""
        now, replied_at = times
        texts = turn_texts(request)
        tokens = [0, *accumulate(map(count, texts))]
        prefixes = list(accumulate(texts, lambda before, text: hash((before, text)), initial=hash((model, marks.key))))
        ends = [end for end in marks.after if tokens[end] >= least]
        searched = {turns for end in ends for turns in range(max(1, end - marks.look_back), end + 1)}
        entries = {turns: self._entries.get(prefixes[turns], (now, now)) for turns in searched}
        found = max((turns for turns, (start, end) in entries.items() if start <= now < end), default=0)
        if len(self._entries) > _MOST_ENTRIES:
            self._entries = {prefix: life for prefix, life in self._entries.items() if life[1] > now}
        for turns in {found, *ends} - {0}:
            start, end = entries[turns]
            self._entries[prefixes[turns]] = (start if now < end else replied_at, replied_at + marks.lifetime)
        return tokens[found], max(0, tokens[max(ends, default=0)] - tokens[found])
