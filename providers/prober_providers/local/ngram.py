"""`ngram/PATH`: a character-level language model with unbounded context, trained in seconds."""

import math
import random
import string
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Protocol

import anyio

from prober_providers.backend import ModelSpec, Profile, Receipt
from prober_providers.errors import UsageError
from prober_providers.exchange import Finish, Reply, Request, Token, Usage, turn_texts
from prober_providers.local.suffix_index import Span, SuffixIndex

_TOKEN_LENGTH = 3
_END = "\0"
_OUTCOMES = sys.maxunicode + 1
_SHORT_CONTEXTS = (0, 1, 2, 3, 5, 8, 16)
_PRIOR_WEIGHT = 1.0
"""How many observations the estimate from a shorter context is worth."""


class NgramModel:
    """Continues a text as its training documents do after the longest ending of it that they hold.

    A token is a piece of up to three characters. NUL stands for the end of a document.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        if not any(texts):
            raise UsageError("An n-gram model needs some text to train on. Give it at least one document.")
        self._index = SuffixIndex("".join(text.replace(_END, "") + _END for text in texts if text))
        self._find_short = lru_cache(maxsize=1 << 16)(partial(self._index.narrow, self._index.root))

    def complete(self, request: Request) -> Reply:
        """Take the commonest next character at temperature 0, and otherwise sample from the counts."""
        turns = turn_texts(request)
        prompt = "\n".join(turns)
        chance = random.Random(f"{request.seed}:{prompt}".encode(errors="replace")) if request.temperature else None
        span = self._index.longest_suffix(prompt.rpartition(_END)[2])
        room = request.max_tokens * _TOKEN_LENGTH
        text = ""
        finish: Finish = "length"
        while len(text) < room:
            if piece := self._index.agreed(span, room - len(text)):
                span = Span(span.low, span.high, span.depth + len(piece))
            else:
                piece, span = self._choose(span, request.temperature, chance)
            piece, ended, _ = piece.partition(_END)
            text += piece
            if ended:
                finish = "stop"
                break
        usage = Usage(input_tokens=_tokens(sum(map(len, turns))), output_tokens=_tokens(len(text)))
        return Reply(text=text, finish=finish, usage=usage)

    def score(self, request: Request) -> Reply:
        """The log-probability of each of the request's continuations, after the text that `complete` would continue."""
        turns = turn_texts(request)
        prompt = "\n".join(turns).rpartition(_END)[2]
        longest = self._index.longest_suffix(prompt)
        known = prompt[len(prompt) - longest.depth :]
        scored = [list(self._characters(known + text, longest, request.digits_at)) for text in request.continuations]
        return Reply(
            text="",
            usage=Usage(input_tokens=_tokens(sum(map(len, (*turns, *request.continuations))))),
            log_probs=tuple(math.fsum(each.log_prob for each in own) for own in scored),
            tokens=tuple(scored[0]) if request.per_token else (),
        )

    def log_probs(self, text: str) -> list[tuple[str, float]]:
        """Each token of `text`, with its natural log-probability given those before it."""
        scores = [each.log_prob for each in self._characters(text, self._index.root)]
        return [
            (text[at : at + _TOKEN_LENGTH], sum(scores[at : at + _TOKEN_LENGTH]))
            for at in range(0, len(text), _TOKEN_LENGTH)
        ]

    def _characters(self, text: str, longest: Span, digits_at: Sequence[int] = ()) -> Iterator[Token]:
        """Each character of `text` after its start, which `longest` has found."""
        marked, start = set(digits_at), longest.depth
        for at, character in enumerate(text[start:], start):
            extended, digits = self._index.narrow(longest, character), None
            before = text[max(at - _SHORT_CONTEXTS[-1], 0) : at]
            if at - start in marked:
                digits = {d: self._log_prob(before, d, longest, self._index.narrow(longest, d)) for d in string.digits}
            count, total = extended.occurrences, longest.occurrences
            greedy = 2 * count > total or (count > 0 and self._choose(longest, 0, None)[0] == character)
            yield Token(at - start + 1, self._log_prob(before, character, longest, extended), greedy, digits=digits)
            if character == _END:
                longest = self._index.root
            elif count:
                longest = extended
            else:
                longest = self._index.longest_suffix(text[at + 1 - longest.depth : at + 1])

    def _log_prob(self, before: str, character: str, longest: Span, extended: Span) -> float:
        """Counts after longer and longer contexts each refine the estimate before, starting from a uniform one.

        So every character has some probability, and together they have 1.
        """
        probability = 1 / _OUTCOMES
        for length in _SHORT_CONTEXTS:
            if length >= longest.depth:
                break
            context = before[len(before) - length :]
            probability = _refine(probability, self._find_short(context), self._find_short(context + character))
        return math.log(_refine(probability, longest, extended))

    def _choose(self, span: Span, temperature: float, chance: random.Random | None) -> tuple[str, Span]:
        branches = list(self._index.branches(span))
        counts = [branch.occurrences for _, branch in branches]
        most = max(counts)
        if chance is None:
            return branches[counts.index(most)]
        return chance.choices(branches, [(count / most) ** (1 / temperature) for count in counts])[0]


def _refine(prior: float, context: Span, continued: Span) -> float:
    return (continued.occurrences + _PRIOR_WEIGHT * prior) / (context.occurrences + _PRIOR_WEIGHT)


def _tokens(characters: int) -> int:
    return math.ceil(characters / _TOKEN_LENGTH)


class Training(Protocol):
    """The text that a model's name stands for. Reading users' files is the caller's job."""

    def fingerprint(self) -> str: ...

    def texts(self) -> list[str]: ...


class NgramBackend:
    """An `NgramModel` for the engine. It is trained by `start`."""

    def __init__(self, spec: ModelSpec, read: Callable[[str], Training]) -> None:
        provider, _, path = spec.name.partition("/")
        self._training = read(path)
        self._model: NgramModel | None = None
        self.profile = Profile(
            name=spec.name,
            provider=provider,
            model=path,
            mode=spec.mode or "chat",
            identity=f"ngram:{self._training.fingerprint()}",
            run_by_prober=True,
            free=True,
            scores_text=True,
            scores_tokens=True,
            context_tokens=spec.context_tokens,
        )

    async def start(self) -> None:
        if self._model is None:
            self._model = await anyio.to_thread.run_sync(lambda: NgramModel(self._training.texts()))

    async def attempt(self, request: Request) -> Receipt:
        if self._model is None:
            raise RuntimeError("The model is not trained. Await start() first.")
        answer = self._model.score if request.continuations else self._model.complete
        return Receipt(reply=await anyio.to_thread.run_sync(answer, request))

    async def aclose(self) -> None:
        self._model = None
