"""The text that many records share: system turns, tool definitions, templates and signatures."""

import zlib
from collections.abc import Callable, Iterable

import numpy as np

from prober.defences.dedup.passages import WindowTally
from prober.defences.dedup.tokens import Hashes, Mask, covered, looked_up, run_hashes

WINDOW = 8
_MIN_RECORDS, _MIN_SHARE = 5, 0.05
_MOSTLY = 0.7
_END = np.zeros(1, np.uint64)


class Templates:
    """Learnt from a `sample` of different records, each given as the tokens of its long texts.

    A template has a slot: a place where the records that share it go different ways. Copies of one document, each
    edited somewhere else, have none, and so are still alike however many there are.
    """

    def __init__(self, sample: Callable[[], Iterable[list[Hashes]]]) -> None:
        tally, records = WindowTally(), 0
        for records, texts in enumerate(sample(), 1):
            hashes = [each for tokens in texts for each in (_windows(tokens), _whole(tokens))]
            tally.add_windows(records, np.unique(np.concatenate(hashes)))
        least = max(_MIN_RECORDS, _MIN_SHARE * records)
        known, counts = tally.at_least(_MOSTLY * least)
        goes_on = np.zeros((2, len(counts)), bool)
        for tokens in (tokens for texts in sample() for tokens in texts) if len(counts) else ():
            at, is_known = looked_up(known, _windows(tokens))
            count = counts[at] * is_known
            for side, neighbour in enumerate((np.r_[count[0], count[:-1]], np.r_[count[1:], count[-1]])):
                goes_on[side, at[is_known & (neighbour >= _MOSTLY * count)]] = True
        self._common, self._borders_slot = known[counts >= least], ~(goes_on[0] & goes_on[1])[counts >= least]

    def shared(self, tokens: Hashes) -> Mask:
        """Which tokens of a long text belong to a template."""
        if looked_up(self._common, _whole(tokens))[1][0]:
            return np.ones(len(tokens), bool)
        at, is_common = looked_up(self._common, _windows(tokens))
        has_slot = self._borders_slot[at[is_common]].any()
        return covered(is_common, WINDOW)[1:-1] if has_slot else np.zeros(len(tokens), bool)


def _windows(tokens: Hashes) -> Hashes:
    """A text's ends are tokens too, so that a slot at an end is seen even if one record leaves it empty."""
    return run_hashes(np.concatenate([_END, tokens, _END]), WINDOW)


def _whole(tokens: Hashes) -> Hashes:
    return np.array([len(tokens) << 32 | zlib.crc32(tokens.tobytes())], np.uint64)
