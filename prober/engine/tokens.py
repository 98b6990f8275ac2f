"""Token counts without a tokenizer: a bound for money, and a running estimate for pacing."""

from prober.engine.gate import Demand
from prober_providers.backend import TokenCounting
from prober_providers.exchange import Request, Usage, prompt_bytes

TOKENS_PER_BYTE = 0.6
"""Before any reply says otherwise. CSV is far denser in tokens than prose."""
_TOKENS_PER_TURN = 8
_TOKENS_PER_TEMPLATE = 64
_LEARNING_RATE = 0.25


def most_input_tokens(request: Request) -> int:
    """No token is shorter than a byte; a chat template adds some of its own."""
    if request.messages is None:
        return prompt_bytes(request) + _TOKENS_PER_TURN * max(1, len(request.continuations))
    return prompt_bytes(request) + _TOKENS_PER_TURN * len(request.messages) + _TOKENS_PER_TEMPLATE


def counted(counting: TokenCounting, input_tokens: float, output_tokens: float, cap: float) -> Demand:
    """What a request takes from the limits, as its provider counts."""
    total = {
        "larger-of-input-and-cap": max(input_tokens, cap),
        "input-plus-cap": input_tokens + cap,
        "input-plus-output": input_tokens + output_tokens,
        "input": input_tokens,
    }[counting]
    return Demand(1, total, input_tokens, output_tokens)


class TokenGauge:
    """Learns from a model's replies how many tokens its prompts and answers take."""

    def __init__(self, counting: TokenCounting) -> None:
        self._counting = counting
        self._tokens_per_byte = TOKENS_PER_BYTE
        self._share_of_cap = 1.0
        self._weight = 1.0

    def expected(self, request: Request) -> Demand:
        cap = request.max_tokens
        return counted(self._counting, prompt_bytes(request) * self._tokens_per_byte, cap * self._share_of_cap, cap)

    def observe(self, request: Request, usage: Usage) -> Demand:
        """Learn from `usage`, and say what the request really took."""
        density = usage.input_tokens / max(1, prompt_bytes(request))
        self._tokens_per_byte += self._weight * (density - self._tokens_per_byte)
        self._share_of_cap += self._weight * (usage.output_tokens / request.max_tokens - self._share_of_cap)
        self._weight = _LEARNING_RATE
        return counted(self._counting, usage.input_tokens, usage.output_tokens, request.max_tokens)
