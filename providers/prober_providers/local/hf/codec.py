"""Between a request's text and a model's tokens."""

import string
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from prober_providers.backend import Failure, Remedy
from prober_providers.errors import UsageError
from prober_providers.exchange import Message, Mode, Request, uses_tools, without_tools
from prober_providers.text import excerpt, well_formed
from prober_providers.wire.common import calls_in

Tokens = tuple[int, ...]

_SAMPLE = "sample"
_AROUND_A_DIGIT = 24
"""Characters before it, which is more than any number takes."""


class Scan(NamedTuple):
    """A text whose tokens are to be scored one by one."""

    tokens: Tokens
    ends: list[int]
    """Of the last tokens, those that are scored, as `Token.end`."""
    digits: dict[int, dict[str, int]]
    """By place in `tokens`, the token that each digit would make there."""


def shared_length(rows: Sequence[Tokens]) -> int:
    """How many tokens all `rows` start with."""
    first, last = min(rows), max(rows)
    return next((at for at, token in enumerate(first) if token != last[at]), len(first))


def _for_templates(turn: Message) -> dict[str, Any]:
    """They take a call's arguments as an object."""
    calls = [{"id": call, "type": "function", "function": {"name": n, "arguments": a}} for call, n, a in calls_in(turn)]
    return {**turn, "tool_calls": calls} if calls else dict(turn)


class Codec:
    def __init__(self, tokenizer: Any, name: str, mode: Mode) -> None:
        self._tokenizer = tokenizer
        self.end: int | None = tokenizer.eos_token_id
        bare = self._encode(_SAMPLE)
        # Where its files are missing, transformers makes up a tokenizer with no vocabulary.
        if not self._decode(bare).strip():
            raise UsageError(f"{name} has no tokenizer. Save one beside it, with tokenizer.save_pretrained.")
        # A tokenizer may also close a text with a token of its own, which a prompt must not have.
        marked = tokenizer.encode(_SAMPLE, verbose=False)
        self._opening: Tokens = tuple(marked[: marked.index(bare[0])])
        self._takes_system = self._shows("system", "user")
        self.has_template = self._shows("user")
        if mode == "chat" and not self.has_template:
            raise UsageError(f"{name} has no chat template that works. Use --mode base.")

    def prompt(self, request: Request) -> Tokens:
        return self._whole(request, self._text(request)) or self._from_nothing()

    def split(self, request: Request) -> tuple[Tokens, list[Tokens]]:
        """The tokens that the prompt shares with all its continuations, and what is left of each.

        Each is tokenized together with the prompt, as in training. A token may span the joint, so the prompt's end
        can fall among what is left; then it does so for every continuation.
        """
        text = self._text(request)
        rows = [self._whole(request, text + continuation) for continuation in request.continuations]
        shared = shared_length([self._whole(request, text), *rows])
        return rows[0][:shared] or self._from_nothing(), [row[shared:] for row in rows]

    def scan(self, request: Request) -> Scan:
        lead = self._text(request)
        text = well_formed(lead + request.continuations[0])
        ((tokens, ends),) = self._with_ends([text])
        opening = (self._opening if request.messages is None else ()) or (() if lead else self._from_nothing())
        digits = {}
        for place in (len(lead) + each for each in request.digits_at):
            at = bisect_right(ends, place)
            rivals = self._rivals(text[max(place - _AROUND_A_DIGIT, 0) : place], text[place], text[place + 1 :][:2])
            if at < len(tokens) and rivals.get(text[place]) == tokens[at]:
                digits[len(opening) + at] = rivals
        first = max(bisect_right(ends, len(lead)), not opening)
        return Scan(opening + tokens, [end - len(lead) for end in ends[first:]], digits)

    def _rivals(self, before: str, truth: str, after: str) -> dict[str, int]:
        """A token can be in the vocabulary and still not be how its number is split. It would then lose unfairly."""
        spelt = self._with_ends([before + digit + after for digit in string.digits])
        starts = [tokens[: bisect_right(ends, len(before)) + 1] for tokens, ends in spelt]
        own = starts[string.digits.index(truth)][:-1]
        return {digit: start[-1] for digit, start in zip(string.digits, starts, strict=True) if start[:-1] == own}

    def _with_ends(self, texts: list[str]) -> list[tuple[Tokens, list[int]]]:
        found = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        pairs = zip(found["input_ids"], found["offset_mapping"], strict=True)
        return [(tuple(tokens), list(accumulate((end for _, end in spans), max))) for tokens, spans in pairs]

    def reply(self, prompt: Tokens, written: Sequence[int]) -> str:
        # Decoded alone, the first token would lose its leading space in some tokenizers.
        before, after = self._decode(prompt), self._decode((*prompt, *written))
        return after[len(before) :] if after.startswith(before) else self._decode(written)

    def _text(self, request: Request) -> str:
        if request.messages is None:
            return request.prompt or ""
        if uses_tools(request):
            # A template that knows no tools may refuse them, or drop their turns in silence.
            with suppress(Failure):
                text = self._chat(request)
                if all(name in text for each in request.messages for _, name, _ in calls_in(each)):
                    return text
        return self._chat(without_tools(request))

    def _chat(self, request: Request) -> str:
        turns = list(map(_for_templates, request.messages or ()))
        if not self._takes_system and len(turns) > 1 and turns[0]["role"] == "system":
            system = turns.pop(0)
            turns[0]["content"] = f"{system['content']}\n\n{turns[0]['content']}"
        begun = turns.pop()["content"] if turns and turns[-1]["role"] == "assistant" else ""
        try:
            return self._render(turns, list(request.tools) or None) + begun
        except Exception as error:
            raise Failure(Remedy.FAIL_QUERY, f"The chat template refused the prompt: {excerpt(str(error))}") from error

    def _shows(self, *roles: str) -> bool:
        """Whether the chat template takes these turns, and drops none."""
        turns = [{"role": role, "content": f"{_SAMPLE}-{role}"} for role in roles]
        try:
            text = self._render(turns)
        except Exception:
            return False
        return all(turn["content"] in text for turn in turns)

    def _render(self, turns: list[dict[str, Any]], tools: list[Any] | None = None) -> str:
        render = self._tokenizer.apply_chat_template
        return str(render(turns, tools=tools, tokenize=False, add_generation_prompt=True, enable_thinking=False))

    def _whole(self, request: Request, text: str) -> Tokens:
        # A chat template writes its own opening token.
        return (self._opening if request.messages is None else ()) + self._encode(text)

    def _from_nothing(self) -> Tokens:
        for token in (self._tokenizer.bos_token_id, self.end):
            if token is not None:
                return (token,)
        raise Failure(Remedy.FAIL_QUERY, "The prompt is empty, and the model has no token that starts a text.")

    def _encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(well_formed(text), add_special_tokens=False, verbose=False))

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False))
