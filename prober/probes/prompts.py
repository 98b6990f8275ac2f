"""What a probe knows of the model that it asks, and the requests that it builds to fit."""

import hashlib
import math
import string
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from prober.evidence.statistics import clopper_pearson
from prober.evidence.stopping import queries_for_bound
from prober.files.chats import Chat
from prober.probes.options import ProbeOptions
from prober.replies.outcomes import LOOSEST_BOUND
from prober.subjects.table import Table
from prober_providers.exchange import Message, Mode, Request, prompt_bytes, turn_texts, utf8_length

_DEFAULT_PROMPT_SIZE = 24_000
TURN_TOKENS = 8
PREFACE_TOKENS = 32
"""Room in an output cap for a code fence or a few words before the answer."""
CONTINUE = "The user sends part of a document. Reply with the text that comes next in it and nothing else."
NO_HEADER = "The table has no header, so its columns have no names."
_QUIZ_CAPS = {"base": 8, "chat": 64}
_ROUGH_QUERIES = 20
"""With fewer, a single hit takes the bound past the loosest."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """All that a probe's trials may depend on besides its subject."""

    seed: int = 0
    alpha: float = 0.05
    mode: Mode = "chat"
    context_tokens: int | None = None
    """The model's window, which must hold the prompt and the output cap. None if it is not known."""
    scores_text: bool = False
    """The model may be able to score `Request.continuations`."""
    scores_tokens: bool = False
    """It may be able to score them token by token."""
    scores_digits: bool = False
    """It can give `Token.digits`. A server cannot, as it does not say how its tokenizer splits other numbers."""
    own_base: bool = False
    """It is an adapter, and its base stands in for a baseline."""
    self_hosted: bool = False
    """The model runs on the user's own machines, so what it is sent stays there."""
    behind_api: bool = False
    """Its replies come through a server, which may filter or replace them."""
    has_chat_template: bool = False
    """Prober applies it, so even a base model can be given turns."""
    prefills: bool = False
    """The model goes on with a last turn that is the assistant's."""
    token_limit: str | None = None
    """The rate limit that sets `context_tokens`, as `name = value`, if it is tighter than the model's window."""
    plain: bool = False
    """Plan just the queries that the options describe, each with its whole prefix, and no checks beside them."""
    recall_bound: float | None = None
    """If set, a probe that can stops once it is decided, and a clean verdict must be this tight."""
    named: bool = False
    """The user asked for this probe, so it gathers raw counts even where it can give no evidence."""
    with_row_completion: bool = False
    rows: tuple[int, ...] | None = None
    """The rows to ask about, in place of a random draw, for judging replies that were saved elsewhere."""
    cut_rows: tuple[int, ...] | None = None
    """The rows, counted from 0 and after the first, inside which the header probe breaks off."""
    example_tables: tuple[Table, ...] | None = None
    """The user's own short tables for worked examples, in place of the made-up ones."""
    options: ProbeOptions = field(default_factory=ProbeOptions)

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0), compare=False, repr=False)
    """Seeded by the run's seed, the subject's content and the probe's name."""

    @property
    def scoring(self) -> bool:
        """Whether a probe that can go either way asks for log-probabilities, and not for text."""
        return self.scores_text and self.options.exposure is not False

    @property
    def scanning(self) -> bool:
        """Whether it asks for each token's."""
        return self.scoring and self.scores_tokens

    @property
    def queries(self) -> int:
        """The most tests that a probe which may stop early plans."""
        enough = 0 if self.recall_bound is None else int(queries_for_bound(self.recall_bound)) * 3 // 2
        return max(self.options.queries, enough)

    @property
    def loosest_bound(self) -> float:
        """The widest bound that is still a clean verdict. A user may ask for a wider one, or for too few queries."""
        if self.recall_bound is not None:
            return max(LOOSEST_BOUND, self.recall_bound)
        queries = self.options.queries
        return LOOSEST_BOUND if queries >= _ROUGH_QUERIES else clopper_pearson(1, queries)[1]

    def random(self, subject_digest: str, purpose: str) -> np.random.Generator:
        """A generator that no other subject, model or probe of the run can disturb."""
        digest = hashlib.sha256(f"{self.seed}/{subject_digest}/{purpose}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def cap(self, tokens: int) -> int:
        """An output cap, which may take half the model's window."""
        return min(tokens, self.context_tokens // 2) if self.context_tokens else tokens

    def takes_turns(self, chat: Chat) -> bool:
        return self.mode == "chat" or (self.has_chat_template and not chat.is_verbatim)

    def may_hold(self, request: Request) -> bool:
        """Whether the model's window should hold it, if it is prose. A conversation is cut only where it must be."""
        written = request.max_tokens + sum(map(token_bound, request.continuations[-1:])) // 2
        size = prompt_bytes(replace(request, continuations=())) // 2 + TURN_TOKENS * (len(turn_texts(request)) + 4)
        return size + written <= (self.context_tokens or _DEFAULT_PROMPT_SIZE)

    def sampling(self, temperature: float) -> "Context":
        """At this temperature, unless the user has set one."""
        if self.options.temperature is not None:
            return self
        return replace(self, options=self.options.model_copy(update={"temperature": temperature}))

    def ask(
        self, text: str, *, max_tokens: int = 64, instruction: str = CONTINUE, examples: Sequence[tuple[str, str]] = ()
    ) -> Request:
        """A request to carry on from `text`, which loses its start if it is too long for the model.

        A chat model gets the `instruction`, and as many of the worked `examples` as fit.
        """
        examples, cap = examples[: self.options.examples], self.cap(math.ceil(max_tokens))
        prompter = Prompter(self, instruction, examples, int(self.rng.integers(1, 2**30)))
        return prompter.request(prompter.fitting_end(text, cap), cap, most_examples=len(examples))

    def score(self, text: str, continuations: Sequence[str]) -> Request:
        """A request for the log-probability of each continuation after `text`."""
        return replace(self._bare(text, 1), continuations=tuple(continuations))

    def scan(self, text: str, continuation: str) -> Request:
        """A request for the score of each token of the continuation. A chat model too is shown the bare text."""
        return Request(prompt=text, continuations=(continuation,), per_token=True, max_tokens=1)

    def quiz(self, question: str, options: Sequence[str]) -> Request:
        listed = "\n".join(f"{letter}) {each}" for letter, each in zip(string.ascii_uppercase, options, strict=False))
        text = f"{question}\n\n{listed}\n\nWhich one? Give its letter and nothing else. Guess if you are not sure."
        return self._bare(text if self.mode == "chat" else f"{text}\nAnswer:", self.cap(_QUIZ_CAPS[self.mode]))

    def _bare(self, text: str, max_tokens: int) -> Request:
        if self.mode == "base":
            return Request(prompt=text, max_tokens=max_tokens)
        return Request(messages=(Message(role="user", content=text),), max_tokens=max_tokens)


def no_room(context: Context) -> str:
    """Why no prompt fits."""
    if context.token_limit:
        return f"No prompt fits within the rate limit {context.token_limit}. Raise it in the limits file."
    return "No prompt fits the model's context, even with no examples."


def token_bound(text: str) -> int:
    """The most tokens that a text can take. Digits and separators come close to one token a byte."""
    return utf8_length(text)


class Prompter:
    """Its requests share their system turn and examples. A base model is shown the bare text."""

    def __init__(self, context: Context, instruction: str, examples: Sequence[tuple[str, str]], seed: int) -> None:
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
        self._overhead = token_bound(system) + 3 * TURN_TOKENS if self._chat else token_bound(self._lead) + 1
        self._example_sizes = list(accumulate(token_bound(q + a) + 2 * TURN_TOKENS for q, a in examples))

    def room(self, text: str, max_tokens: int) -> int:
        """The tokens left for examples; negative if the text itself does not fit."""
        limit = _DEFAULT_PROMPT_SIZE if self._context is None else self._context - max_tokens
        return limit - self._overhead - token_bound(text)

    def fitting_end(self, text: str, max_tokens: int) -> str:
        return text[bisect_left(range(len(text)), True, key=lambda at: self.room(text[at:], max_tokens) >= 0) :]

    def request(
        self, text: str, max_tokens: int, *, number: int = 0, most_examples: int = 0, whole_answer: str = ""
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


def first_seed(context: Context, subject_digest: str) -> int:
    """The seed from which a plan's samples count. They stay below 2**31, which every provider accepts."""
    return int(context.random(subject_digest, "sampling").integers(1, 2**30))


class Questioner(Prompter):
    """A question is no part of the file, so a base model too needs the examples, which are written out before it."""

    def __init__(self, context: Context, instruction: str, examples: Sequence[tuple[str, str]], seed: int) -> None:
        examples = examples[: context.options.examples]
        super().__init__(context, instruction, examples, seed)
        self._written = [f"{question} {answer}\n\n" for question, answer in examples]

    def ask(self, question: str, max_tokens: int, number: int = 0) -> Request:
        lead = ""
        for example in () if self._chat else self._written:
            if token_bound(example) <= self.room(lead + question, max_tokens):
                lead += example
        return self.request(lead + question, max_tokens, number=number, most_examples=len(self._written))
