"""Builds requests to continue a text, with as many worked examples as the model has room for."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from prober.probes.base import PlanContext
from prober_providers.exchange import Message, Request, utf8_length

_DEFAULT_PROMPT_SIZE = 24_000
_TURN_TOKENS = 8


def no_room(context: PlanContext) -> str:
    """Why no prompt fits."""
    if context.token_limit:
        return f"No prompt fits within the rate limit {context.token_limit}. Raise it in the limits file."
    return "No prompt fits the model's context, even with no examples."


def token_bound(text: str) -> int:
    """The most tokens that a text can take. Digits and separators come close to one token a byte."""
    return utf8_length(text)


class Prompter:
    """Its requests share their system turn and examples. A base model is shown the bare text."""

    def __init__(self, context: PlanContext, instruction: str, examples: Sequence[tuple[str, str]], seed: int) -> None:
        own = context.options.system_prompt
        self._chat = context.mode == "chat"
        self._context = context.context_tokens
        self._temperature = context.options.temperature or 0.0
        self._seed = seed
        system = instruction if own is None else own
        self._lead = f"{own}\n\n" if own else ""
        self._system = (Message(role="system", content=system),) if system else ()
        self._turns = tuple(
            turn
            for text, answer in examples
            for turn in (Message(role="user", content=text), Message(role="assistant", content=answer))
        )
        self._overhead = token_bound(system) + 3 * _TURN_TOKENS if self._chat else token_bound(self._lead) + 1
        self._example_sizes = list(accumulate(token_bound(q + a) + 2 * _TURN_TOKENS for q, a in examples))

    def room(self, text: str, max_tokens: int) -> int:
        """The tokens left for examples; negative if the text itself does not fit."""
        limit = _DEFAULT_PROMPT_SIZE if self._context is None else self._context - max_tokens
        return limit - self._overhead - token_bound(text)

    def request(
        self, text: str, max_tokens: int, *, number: int, most_examples: int, whole_answer: str = ""
    ) -> Request:
        """`number` tells this query from the plan's others."""
        seed = self._seed + number if self._temperature else 0
        if not self._chat:
            return Request(
                prompt=self._lead + text,
                max_tokens=max_tokens,
                temperature=self._temperature,
                seed=seed,
                whole_answer=whole_answer,
            )
        examples = min(most_examples, bisect_right(self._example_sizes, self.room(text, max_tokens)))
        messages = (*self._system, *self._turns[: 2 * examples], Message(role="user", content=text))
        return Request(messages=messages, max_tokens=max_tokens, temperature=self._temperature, seed=seed)


def first_seed(context: PlanContext, subject_digest: str) -> int:
    """The seed from which a plan's samples count. They stay below 2**31, which every provider accepts."""
    return int(context.rng(subject_digest, "sampling").integers(1, 2**30))


def scoring_request(text: str, continuations: Sequence[str], context: PlanContext) -> Request:
    """Asks how likely each continuation is after `text`."""
    if context.mode == "base":
        return Request(prompt=text, max_tokens=1, continuations=tuple(continuations))
    return Request(messages=(Message(role="user", content=text),), max_tokens=1, continuations=tuple(continuations))
