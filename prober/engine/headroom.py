"""Room in the output cap for a model that reasons before it answers."""

from dataclasses import replace

from prober.scoring.chat_templates import is_all_thought
from prober.store.records import Answer
from prober_providers.backend import Profile
from prober_providers.exchange import Reply, Request

_FIRST_STEP = 1024
_HOPELESS_STREAK = 32


def starved(reply: Reply) -> bool:
    """Whether reasoning used the whole cap, leaving no answer."""
    return reply.finish == "length" and (not reply.text or is_all_thought(reply.text))


class Headroom:
    """Starts at what the catalogue says the model needs, and grows fourfold, up to `most`, when it runs out."""

    def __init__(self, profile: Profile, most: int) -> None:
        self.most = most
        self.tokens = min(profile.reasoning_tokens, most)
        self._least_cap = profile.min_output_tokens
        self._streak = 0

    def cap(self, planned: int) -> int:
        return max(self._least_cap, planned + self.tokens)

    def applied(self, request: Request) -> Request:
        cap = self.cap(request.max_tokens)
        return request if cap == request.max_tokens else replace(request, max_tokens=cap)

    def wants_more(self, planned: int, answer: Answer) -> bool:
        """Whether `answer` is worth asking for again. If so, `cap` is now larger than the one that it had."""
        if answer.reply is None:
            return False
        had = answer.output_cap - planned
        usage, empty = answer.reply.usage, starved(answer.reply)
        squeezed = answer.reply.finish == "length" and usage is not None and usage.reasoning_tokens > had
        if empty or squeezed:
            self.tokens = max(self.tokens, min(self.most, max(_FIRST_STEP, had * 4)))
        return empty and had < self.most

    def hopeless(self, reply: Reply) -> str | None:
        """Why to stop, once replies have kept coming back empty at the largest cap."""
        self._streak = self._streak + 1 if starved(reply) else 0
        if self._streak < _HOPELESS_STREAK:
            return None
        return f"It keeps spending {self.most} tokens on reasoning alone. Raise --reasoning-tokens and run again."
