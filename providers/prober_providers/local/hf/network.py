"""Runs a causal model over rows of tokens, with a cache of what it has read."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import torch
import transformers
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from prober_providers.errors import UsageError
from prober_providers.exchange import Token
from prober_providers.local.hf.codec import Scan, Tokens, shared_length
from prober_providers.local.hf.device import cache_bytes, quick_products, step_tokens

_T = TypeVar("_T")
_USUAL_ROOM = 16_384
_WORTH_SHARING = 48
"""Tokens. A pass of its own costs about as much as reading so many again."""
_CACHED_ROWS = 16
"""Of logits. So many stay in a processor's cache while they are gone over several times."""
_LEAST_LOG, _DECIMALS = -1000.0, 4


class UnwantedError(Exception):
    """Nobody waits for the work any longer."""


class _RoomyLayer(transformers.DynamicLayer):  # type: ignore[misc]
    """Its rows' tokens end at `width`, with room after them. transformers' own copies them all for each new token."""

    def __init__(self, like: Any, rows: int, width: int, room: int) -> None:
        super().__init__()
        self.device, self.is_initialized = like.keys.device, True
        self._whole = [each.new_zeros(rows, each.shape[1], width + room, each.shape[3]) for each in _parts(like)]
        self._show(rows, width)

    def put(self, places: Sequence[int], layer: Any) -> None:
        for own, given in zip(_parts(self), _parts(layer), strict=True):
            own[places, :, -given.shape[2] :] = given

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        self._show(len(keys), self.keys.shape[2] + keys.shape[2])
        self.keys[:, :, -keys.shape[2] :], self.values[:, :, -keys.shape[2] :] = keys, values
        return _parts(self)

    def reorder_cache(self, chosen: torch.Tensor) -> None:
        """Only to drop rows. Those that keep their places are not copied."""
        chosen = chosen.to(self.device)
        (moved,) = (chosen != torch.arange(len(chosen), device=self.device)).nonzero(as_tuple=True)
        for part in _parts(self):
            part[moved] = part[chosen[moved]]
        self._show(len(chosen), self.keys.shape[2])

    def view(self) -> Any:
        """As an ordinary layer, which never writes to the tensors that it has."""
        layer = transformers.DynamicLayer()
        layer.lazy_initialization(*_parts(self))
        layer.keys, layer.values = _parts(self)
        return layer

    def _show(self, rows: int, width: int) -> None:
        self.keys, self.values = (each[:rows, :, :width] for each in self._whole)


def _parts(layer: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return layer.keys, layer.values


@dataclass
class Rows:
    """Texts that the model has read, padded on the left."""

    mask: torch.Tensor
    cache: Any = None
    logits: torch.Tensor = None
    """For each row's next token."""

    def keep(self, indices: Sequence[int]) -> None:
        """Drop the other rows."""
        chosen = torch.tensor(indices, device=self.mask.device)
        self.cache.reorder_cache(chosen)
        self.mask, self.logits = self.mask[chosen], self.logits[chosen.to(self.logits.device)]

    def copy(self, indices: Sequence[int]) -> "Rows":
        """Of these rows, which may repeat."""
        roomy = [each for each in self.cache.layers if isinstance(each, _RoomyLayer)]
        rows = Rows(self.mask, copy.deepcopy(self.cache, {id(each): each.view() for each in roomy}), self.logits)
        rows.keep(indices)
        return rows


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
        self._pads = "position_ids" in self._arguments
        self._step = step_tokens(self._device)
        cache = getattr(model(input_ids=self._tensor([[0]]), use_cache=True), "cache", None)
        if "cache" not in self._arguments or not isinstance(cache, transformers.Cache):
            raise UsageError(f"{name} is not a causal model with a cache. Serve it, and use compatible/.")
        self._cache_shifts = self._pads and all(type(layer) is transformers.DynamicLayer for layer in cache.layers)
        # Some recurrent layers forget their state when they are given several more tokens at once.
        self._recurrent = any(isinstance(layer, LinearAttentionCacheLayerMixin) for layer in cache.layers)
        parts = () if self._recurrent else (part for layer in cache.layers for part in _parts(layer))
        token_bytes = sum(part.nbytes for part in parts if part is not None)
        self.room = cache_bytes(self._device) // token_bytes if token_bytes else _USUAL_ROOM
        """The tokens that a batch may hold, padding included."""

    def can_pad(self, shortest: int, longest: int) -> bool:
        """Whether prompts of these lengths may share a batch. Most caches can be read in parts, with no padding."""
        return self._cache_shifts or longest <= (2 * shortest if self._pads else shortest)

    def read(self, prompts: Sequence[Tokens], wanted: Callable[[], bool], room: int = 0) -> Rows:
        """Read `prompts`, and any start that they share only once. So many more tokens will be appended."""
        if not self._cache_shifts:
            return self._read_padded(prompts, None, wanted)
        rows, width = Rows(self._padded(prompts)[1]), max(map(len, prompts))
        for places, part in self._read_in_parts(prompts, sorted(range(len(prompts)), key=prompts.__getitem__), wanted):
            if rows.cache is None:
                rows.logits = part.logits.new_empty(len(prompts), part.logits.shape[1])
                rows.cache = copy.copy(part.cache)
                rows.cache.layers = [_RoomyLayer(each, len(prompts), width, room) for each in part.cache.layers]
            rows.logits[places] = part.logits
            for layer, own in zip(rows.cache.layers, part.cache.layers, strict=True):
                layer.put(places, own)
        return rows

    def _read_in_parts(
        self, prompts: Sequence[Tokens], places: list[int], wanted: Callable[[], bool], start: Rows | None = None
    ) -> Iterator[tuple[list[int], Rows]]:
        """`places` are in the prompts' sorted order, and `start` is one row that they all begin with."""
        own, done = [prompts[at] for at in places], start.mask.shape[1] if start else 0
        if len(own) > 1 and (shared := min(shared_length(own), min(map(len, own)) - 1)) > done:
            start, done = self._read_padded([own[0][:shared]], start, wanted), shared
        cuts = [at for at, pair in enumerate(pairwise(own), 1) if shared_length(pair) < done + _WORTH_SHARING]
        families = [places[first:end] for first, end in pairwise([0, *cuts, len(places)])]
        for family in (each for each in families if 1 < len(each) < len(places)):
            yield from self._read_in_parts(prompts, family, wanted, start)
        rest = [at for each in families if len(each) in (1, len(places)) for at in each]
        for group in _in_groups(rest, lambda at: len(prompts[at]) - done, self._step):
            yield group, self._read_padded([prompts[at] for at in group], start, wanted)

    def _read_padded(self, prompts: Sequence[Tokens], start: Rows | None, wanted: Callable[[], bool]) -> Rows:
        tokens, mask = self._padded(prompts)
        width, done = mask.shape[1], start.mask.shape[1] if start else 0
        rows = Rows(mask[:, :done], start and copy.deepcopy(start.cache))
        # Each row's copy moves right by its padding. What wraps around is masked, and is read again below.
        for layer in rows.cache.layers if start else ():
            layer.keys, layer.values = (
                torch.cat([part.roll(width - len(prompt), -2) for prompt in prompts]) for part in _parts(layer)
            )
        step = width if self._recurrent else max(1, self._step // len(prompts))
        for at in range(done, width, step):
            if not wanted():
                raise UnwantedError
            self._advance(rows, tokens[:, at : at + step], mask[:, at : at + step])
        return rows

    def _padded(self, prompts: Sequence[Tokens]) -> tuple[torch.Tensor, torch.Tensor]:
        width = max(map(len, prompts))
        tokens = self._tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts])
        return tokens, self._tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])

    def append(self, rows: Rows, tokens: Sequence[int]) -> None:
        """Read one more token in each row."""
        column = self._tensor(tokens)[:, None]
        self._advance(rows, column, torch.ones_like(column))

    def score(
        self, prompts: Sequence[Tokens], tails: Sequence[Sequence[Tokens]], wanted: Callable[[], bool]
    ) -> list[list[float]]:
        """The log-probability of each prompt's tails after it.

        What they all start with, their stem, is read once too. The prompts' stems must be of one length.
        """
        stem = shared_length(tails[0])
        start, bases = self.read(prompts, wanted, room=stem), [0.0] * len(prompts)
        # Sorted, so that not even a score's rounding depends on its place in the request.
        rest = sorted({(row, tail[stem:]) for row, own in enumerate(tails) for tail in own if tail[stem:]})
        if stem:
            bases = self._score_rows(start, [own[0][:stem] for own in tails], reads_last=bool(rest))
        scores: dict[tuple[int, Tokens], float] = {}
        # Each tail gets a copy of its prompt's cache.
        least = self._step * start.mask.shape[1] // self.room
        for group in _in_groups(rest, lambda each: len(each[1]) + least, self._step):
            if not wanted():
                raise UnwantedError
            chosen, texts = zip(*group, strict=True)
            scores.update(zip(group, self._score_rows(start.copy(chosen), texts), strict=True))
        return [[bases[row] + scores.get((row, tail[stem:]), 0) for tail in own] for row, own in enumerate(tails)]

    def scan(self, scans: Sequence[Scan], wanted: Callable[[], bool]) -> list[list[Token]]:
        """The scored tokens of each text. `scans` are one of `groups`."""
        width = max(len(each.tokens) for each in scans)
        tokens = self._tensor([each.tokens + (0,) * (width - len(each.tokens)) for each in scans])
        rows, step = Rows(tokens[:, :0]), width if self._recurrent else max(1, self._step // len(scans))
        firsts, found = [len(each.tokens) - len(each.ends) for each in scans], [list[Token]() for _ in scans]
        for start in range(1, width, step):
            if not wanted():
                raise UnwantedError
            end = min(start + step, width)
            keep, read = max(1, end - max(start, min(firsts))), tokens[:, start - 1 : end - 1]
            logits = self._advance(rows, read, torch.ones_like(read), keep)
            for row, scan in enumerate(scans):
                places = range(max(end - keep, firsts[row]), min(end, len(scan.tokens)))
                own = logits[row, places.start - end + keep :][: len(places)]
                found[row] += _scored(scan, places, own) if places else ()
        return found

    def groups(self, items: Sequence[_T], length: Callable[[_T], int]) -> Iterator[list[_T]]:
        """Of texts to scan together. Padding is paid for, so on a CPU they are few."""
        return _in_groups(items, length, min(self.room, self._step * (1 if self._device.type == "cpu" else 8)))

    def _score_rows(self, rows: Rows, tails: Sequence[Tokens], *, reads_last: bool = False) -> list[float]:
        """The last token has a score without being read, so it is read only if `rows` are to go on from it."""
        width = max(map(len, tails))
        # Padding on the right needs no mask, since no token looks ahead.
        tokens = self._tensor([tail + (0,) * (width + 1 - len(tail)) for tail in tails])
        scores = _log_probs(rows.logits[:, None], tokens[:, :1])
        step, end = 1 if self._recurrent else max(1, self._step // len(tails)), width + reads_last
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
        with quick_products(self._device):
            output = self._model(
                input_ids=tokens,
                attention_mask=rows.mask if self._pads else None,
                cache=rows.cache,
                use_cache=True,
                **{name: value for name, value in optional.items() if name in self._arguments},
            )
        logits = output.logits[:, -keep:].float()
        rows.cache, rows.logits = output.cache, logits[:, -1]
        return logits

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)


def _in_groups(items: Sequence[_T], length: Callable[[_T], int], tokens: int) -> Iterator[list[_T]]:
    """Those of like length together, so that little is spent on padding. A group has so many `tokens`, or one item."""
    group: list[_T] = []
    for item in sorted(items, key=length):
        if group and length(item) * (len(group) + 1) > tokens:
            yield group
            group = []
        group.append(item)
    yield from filter(None, [group])


def _scored(scan: Scan, places: range, logits: torch.Tensor) -> Iterator[Token]:
    """The tokens at these places, from the logits before each."""
    size, first = _CACHED_ROWS if logits.is_cpu else len(places), len(scan.tokens) - len(scan.ends)
    for start in range(0, len(places), size):
        part, logs = places[start : start + size], logits[start : start + size].log_softmax(-1).clamp_(min=_LEAST_LOG)
        own = logs[range(len(part)), scan.tokens[part.start : part.stop]]
        weighted = logs.exp().mul_(logs)
        mean = weighted.sum(-1)
        spread = (weighted.mul_(logs).sum(-1) - mean**2).clamp(min=1e-8).sqrt()
        asked = [(at - part.start, token) for at in part for token in scan.digits.get(at, {}).values()]
        others = iter(logs[tuple(zip(*asked, strict=True))].tolist() if asked else ())
        columns = own.tolist(), (own >= logs.amax(-1)).tolist(), ((own - mean) / spread).tolist()
        for at, log_prob, greedy, z_score in zip(part, *columns, strict=True):
            digits = {digit: round(next(others), _DECIMALS) for digit in scan.digits.get(at, ())} or None
            yield Token(scan.ends[at - first], round(log_prob, _DECIMALS), greedy, round(z_score, _DECIMALS), digits)


def _log_probs(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return logits.log_softmax(-1).gather(-1, tokens[..., None].to(logits.device))[..., 0]
