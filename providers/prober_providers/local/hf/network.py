"""Runs a causal model over rows of tokens, with a cache of what it has read."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from prober_providers.errors import UsageError
from prober_providers.local.hf.codec import Tokens, shared_length

_STEP_TOKENS = 512
"""The most that one pass reads. It bounds the logits' memory, and how long cancelled work goes on."""


class UnwantedError(Exception):
    """Nobody waits for the work any longer."""


@dataclass
class Rows:
    """Texts that the model has read, padded on the left."""

    mask: torch.Tensor
    cache: Any = None
    logits: torch.Tensor = None
    """For each row's next token."""

    def keep(self, indices: Sequence[int]) -> None:
        """Drop or repeat rows."""
        chosen = torch.tensor(indices, device=self.mask.device)
        self.cache.reorder_cache(chosen)
        self.mask, self.logits = self.mask[chosen], self.logits[chosen.to(self.logits.device)]


class Network:
    """Call its methods with gradients and dropout off."""

    def __init__(self, model: Any, name: str) -> None:
        self._model = model
        # Wrappers for adapters and compiling hide the arguments of the model within.
        inner = next(part for part in model.modules() if isinstance(part, transformers.PreTrainedModel))
        self._arguments = inspect.signature(inner.forward).parameters.keys()
        self._device = inner.device
        ends = getattr(getattr(inner, "generation_config", None), "eos_token_id", None)
        self.ends: set[int] = {ends} if isinstance(ends, int) else set(ends or ())
        self.pads = "position_ids" in self._arguments
        """Whether rows of unequal length can share a batch."""
        cache = getattr(model(input_ids=self._tensor([[0]]), use_cache=True), "cache", None)
        if "cache" not in self._arguments or not isinstance(cache, transformers.Cache):
            raise UsageError(f"{name} is not a causal model with a cache. Serve it, and use compatible/.")
        self._cache_shifts = all(type(layer) is transformers.DynamicLayer for layer in cache.layers)
        # Some recurrent layers forget their state when they are given several more tokens at once.
        self._recurrent = any(isinstance(layer, LinearAttentionCacheLayerMixin) for layer in cache.layers)

    def read(self, prompts: Sequence[Tokens], wanted: Callable[[], bool]) -> Rows:
        """Read `prompts`, and any start that they share only once."""
        width = max(map(len, prompts))
        gaps = [width - len(prompt) for prompt in prompts]
        tokens = self._tensor([(0,) * gap + prompt for gap, prompt in zip(gaps, prompts, strict=True)])
        mask = self._tensor([[0] * gap + [1] * (width - gap) for gap in gaps])
        shared = min(shared_length(prompts), width - 1) if len(prompts) > 1 and self._cache_shifts else 0
        rows = Rows(mask[:, :shared])
        if shared:
            rows.cache = self.read([prompts[0][:shared]], wanted).cache
            # Each row's copy moves right by its padding. What wraps around is masked, and is read again below.
            for layer in rows.cache.layers:
                layer.keys = torch.cat([layer.keys.roll(gap, -2) for gap in gaps])
                layer.values = torch.cat([layer.values.roll(gap, -2) for gap in gaps])
        step = width if self._recurrent else max(1, _STEP_TOKENS // len(prompts))
        for at in range(shared, width, step):
            if not wanted():
                raise UnwantedError
            self._advance(rows, tokens[:, at : at + step], mask[:, at : at + step])
        return rows

    def append(self, rows: Rows, tokens: Sequence[int]) -> None:
        """Read one more token in each row."""
        column = self._tensor(tokens)[:, None]
        self._advance(rows, column, torch.ones_like(column))

    def score(self, prompt: Tokens, tails: Sequence[Tokens], room: int, wanted: Callable[[], bool]) -> list[float]:
        """The log-probability of each tail after `prompt`, holding about `room` tokens at once."""
        start = self.read([prompt], wanted)
        # What all the tails start with is read once too, and its score goes to each.
        stem = tails[0][: shared_length(tails)]
        (base,) = self._score_group(start, [stem], reads_last=any(tail != stem for tail in tails)) if stem else (0.0,)
        tails = [tail[len(stem) :] for tail in tails]
        # Sorted, so that not even a score's rounding depends on its place in the request.
        distinct = sorted(set(tails) - {()}, key=lambda tail: (len(tail), tail))
        longest = max(1, *map(len, tails))
        size = max(1, min(_STEP_TOKENS // longest, room // (len(prompt) + len(stem) + longest)))
        scores: dict[Tokens, float] = {(): 0.0}
        for at in range(0, len(distinct), size):
            if not wanted():
                raise UnwantedError
            group = distinct[at : at + size]
            scores.update(zip(group, self._score_group(copy.deepcopy(start), group), strict=True))
        return [base + scores[tail] for tail in tails]

    def _score_group(self, rows: Rows, tails: Sequence[Tokens], *, reads_last: bool = False) -> list[float]:
        """The last token has a score without being read, so it is read only if `rows` are to go on from it."""
        rows.keep([0] * len(tails))
        width = max(map(len, tails))
        # Padding on the right needs no mask, since no token looks ahead.
        tokens = self._tensor([tail + (0,) * (width + 1 - len(tail)) for tail in tails])
        scores = _log_probs(rows.logits[:, None], tokens[:, :1])
        step, end = 1 if self._recurrent else _STEP_TOKENS, width + reads_last
        for at in range(1, end, step):
            targets = tokens[:, at : min(at + step, end)]
            count = targets.shape[1]
            logits = self._advance(rows, tokens[:, at - 1 : at - 1 + count], torch.ones_like(targets), keep=count)
            scores = torch.cat([scores, _log_probs(logits, targets)], dim=1)
        return [sum(row[: len(tail)]) for row, tail in zip(scores.tolist(), tails, strict=True)]

    def _advance(self, rows: Rows, tokens: torch.Tensor, mask: torch.Tensor, keep: int = 1) -> torch.Tensor:
        """Read `tokens`, and give the logits after the last `keep` of them."""
        rows.mask = torch.cat([rows.mask, mask], dim=1)
        positions = (rows.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": keep}
        output = self._model(
            input_ids=tokens,
            attention_mask=rows.mask if self.pads else None,
            cache=rows.cache,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._arguments},
        )
        logits = output.logits[:, -keep:].float()
        rows.cache, rows.logits = output.cache, logits[:, -1]
        return logits

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)


def _log_probs(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return logits.log_softmax(-1).gather(-1, tokens[..., None].to(logits.device))[..., 0]
