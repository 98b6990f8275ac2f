"""A user's own model object, as a backend."""

import math
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import astuple
from inspect import isawaitable
from typing import Any

from prober_providers.backend import Failure, Profile, Receipt, Remedy, fingerprint
from prober_providers.errors import UsageError
from prober_providers.exchange import Model, Reply, Request, Token, Usage
from prober_providers.text import excerpt, well_formed
from prober_providers.wire.common import are_counts, as_finish, as_name

_SHAPE = "Write it as `async def generate(self, request)`, returning prober.Reply(text=...)."


class CustomBackend:
    def __init__(self, model: Model) -> None:
        name, mode = as_name(getattr(model, "name", None)), getattr(model, "mode", None)
        if name is None or not callable(getattr(model, "generate", None)):
            raise UsageError(
                f"An object of type {type(model).__name__} is not a model. "
                "Give it a `name`, a `mode` and an async `generate(request)`."
            )
        if mode not in ("chat", "base"):
            raise UsageError(f"The mode of {name} is {mode!r}. Set it to 'chat' or 'base'.")
        revision = getattr(model, "revision", None)
        if callable(revision):
            raise UsageError(f"The revision of {name} is a function. Make it a string or a property.")
        self._model, scores_text = model, getattr(model, "scores_text", False) is True
        self.profile = Profile(
            name=name,
            provider="custom",
            model=name,
            mode="chat" if mode == "chat" else "base",
            identity=None if revision in (None, "") else fingerprint(name, mode, ascii(revision)),
            scores_text=scores_text,
            scores_tokens=scores_text and getattr(model, "scores_tokens", False) is True,
            max_concurrency=16,
        )

    async def start(self) -> None:
        """The object is its owner's to set up."""

    async def aclose(self) -> None:
        """The object is its owner's to close."""

    async def attempt(self, request: Request) -> Receipt:
        try:
            pending: object = self._model.generate(request)
            reply = await pending if isawaitable(pending) else None
        except (TypeError, AttributeError, NotImplementedError) as error:
            raise self._failure(Remedy.STOP_MODEL, f"{_raised(error)}. Fix it, then run again.") from error
        except Exception as error:
            raise self._failure(Remedy.RETRY, _raised(error)) from error
        if not isawaitable(pending):
            raise self._failure(Remedy.STOP_MODEL, f"is not async. {_SHAPE}")
        if not isinstance(reply, Reply) or not isinstance(reply.text, str):
            raise self._failure(Remedy.STOP_MODEL, f"returned no Reply with text. {_SHAPE}")
        usage = reply.usage
        return Receipt(
            reply=Reply(
                text=well_formed(reply.text),
                finish=as_finish(reply.finish, unknown="stop"),
                usage=usage if isinstance(usage, Usage) and are_counts(*astuple(usage)) else None,
                model=as_name(reply.model),
                reasoning=as_name(reply.reasoning) or "",
                log_probs=self._checked(reply.log_probs, len(request.continuations)) if request.continuations else None,
                tokens=self._checked_tokens(reply.tokens, request.continuations[0]) if request.per_token else (),
            )
        )

    def _checked(self, log_probs: Any, count: int) -> tuple[float, ...]:
        try:
            # isfinite refuses text, which float would parse.
            if (
                len(log_probs) == count
                and not isinstance(log_probs, Mapping | Set)
                and all(map(math.isfinite, log_probs))
            ):
                return tuple(map(float, log_probs))
        except (TypeError, ValueError, OverflowError):
            pass
        raise self._failure(
            Remedy.STOP_MODEL,
            f"did not score the {count} continuations. Return a Reply whose log_probs has a finite number for each.",
        )

    def _checked_tokens(self, given: Any, text: str) -> tuple[Token, ...]:
        with suppress(TypeError, ValueError, OverflowError, AttributeError):
            tokens = tuple(map(_plain, given))
            ends = [0, *(each.end for each in tokens), len(text)]
            if tokens and ends == sorted(ends) and ends[-2] >= len(text.rstrip()):
                return tokens
        raise self._failure(
            Remedy.STOP_MODEL,
            "did not score each token. Return a Reply whose tokens has a prober.Token for each of the continuation's, "
            "in order, to its end and with finite numbers, or take away `scores_tokens`.",
        )

    def _failure(self, remedy: Remedy, problem: str) -> Failure:
        return Failure(remedy, f"generate() of {self.profile.name} {problem}", maybe_billed=True)


def _plain(token: Token) -> Token:
    """Without numpy's or torch's types, which the store cannot keep."""

    def number(value: Any) -> float:
        if not math.isfinite(value):
            raise ValueError
        return float(value)

    return Token(
        int(token.end),
        number(token.log_prob),
        None if token.greedy is None else bool(token.greedy),
        None if token.z_score is None else number(token.z_score),
        {str(digit): number(each) for digit, each in token.digits.items()} if token.digits else None,
    )


def _raised(error: Exception) -> str:
    return f"raised {type(error).__name__}: {excerpt(str(error))}".removesuffix(": ")
