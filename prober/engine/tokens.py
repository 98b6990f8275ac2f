"""Token counts without a tokenizer: a bound for money, an estimate for pacing, and room for reasoning."""

import re
from dataclasses import replace
from typing import NamedTuple

from prober.replies.unwrap import is_all_thought
from prober.store.schema import Answer
from prober_providers.backend import Profile, TokenCounting
from prober_providers.exchange import Reply, Request, Usage, prompt_bytes, shared_bytes

TOKENS_PER_BYTE = 0.6
"""Before any reply says otherwise. CSV is far denser in tokens than prose."""
_TOKENS_PER_TURN = 8
_TOKENS_PER_TEMPLATE = 64
_LONG_TOKEN = re.compile(r"\d{1,4}|[^\W\d]{1,24}|[^\w\s]{1,64}")
_LEARNING_RATE = 0.25
_FIRST_ALLOWANCE = 1024
_HOPELESS_STREAK = 32
_TOKENS_FOR_TOOLS = 1024
"""A provider adds instructions of its own to them."""


class Demand(NamedTuple):
    """What one attempt takes from each per-minute limit."""

    requests: float = 1
    tokens: float = 0
    input_tokens: float = 0
    output_tokens: float = 0


def most_input_tokens(request: Request) -> int:
    """No token is shorter than a byte; a chat template adds some of its own."""
    if request.messages is None:
        return prompt_bytes(request) + _TOKENS_PER_TURN * max(1, len(request.continuations))
    template = _TOKENS_PER_TEMPLATE + _TOKENS_FOR_TOOLS * bool(request.tools)
    return prompt_bytes(request) + _TOKENS_PER_TURN * len(request.messages) + template


def fewest_tokens(text: str) -> int:
    """Tokenizers split words, numbers and marks apart. The count is halved for the few that do not."""
    return len(_LONG_TOKEN.findall(text)) // 2


def counted(counting: TokenCounting, input_tokens: float, output_tokens: float, cap: float) -> Demand:
    """What a request takes from the limits, as its provider counts."""
    total = {
        "larger-of-input-and-cap": max(input_tokens, cap),
        "input-plus-cap": input_tokens + cap,
        "input-plus-output": input_tokens + output_tokens,
        "uncached-input-plus-output": input_tokens + output_tokens,
        "input": input_tokens,
    }[counting]
    return Demand(1, total, input_tokens, output_tokens)


class TokenGauge:
    """Learns from a model's replies how many tokens its prompts and answers take."""

    def __init__(self, counting: TokenCounting) -> None:
        self._counting = counting
        self._tokens_per_byte = TOKENS_PER_BYTE
        self._share_of_cap, self._share_exempt = 1.0, 0.0
        self._weight = 1.0

    def expected(self, request: Request) -> Demand:
        cap, exempt = request.max_tokens, self._share_exempt * shared_bytes(request) if request.cache else 0
        input_tokens = (prompt_bytes(request) - exempt) * self._tokens_per_byte
        return counted(self._counting, input_tokens, cap * self._share_of_cap, cap)

    def observe(self, request: Request, usage: Usage) -> Demand:
        """Learn from `usage`, and say what the request really took."""
        density = usage.input_tokens / max(1, prompt_bytes(request))
        self._tokens_per_byte += self._weight * (density - self._tokens_per_byte)
        self._share_of_cap += self._weight * (usage.output_tokens / request.max_tokens - self._share_of_cap)
        exempt = usage.cache_read_tokens * (self._counting == "uncached-input-plus-output")
        if request.cache:
            self._share_exempt += _LEARNING_RATE * (bool(exempt) - self._share_exempt)
        self._weight = _LEARNING_RATE
        return counted(self._counting, usage.input_tokens - exempt, usage.output_tokens, request.max_tokens)


def starved(reply: Reply) -> bool:
    """Whether reasoning used the whole cap, leaving no answer."""
    return reply.finish == "length" and (not reply.text or is_all_thought(reply.text))


class ReasoningAllowance:
    """Tokens added to each output cap. It starts as the catalogue says, and grows fourfold, up to `most`."""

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
            self.tokens = max(self.tokens, min(self.most, max(_FIRST_ALLOWANCE, had * 4)))
        return empty and had < self.most

    def hopeless(self, reply: Reply) -> str | None:
        """Why to stop, once replies have kept coming back empty at the largest cap."""
        self._streak = self._streak + 1 if starved(reply) else 0
        if self._streak < _HOPELESS_STREAK:
            return None
        return f"It keeps spending {self.most} tokens on reasoning alone. Raise --reasoning-tokens and run again."
