"""Counting the copies of canaries that are left in a corpus after it was processed."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prober.defences.planting.lines import is_json, survey
from prober.subjects.canaries import Canary, Manifest, read_manifest
from prober.subjects.canaries_secrets import fold
from prober.subjects.corpus import Corpus
from prober.subjects.limits import Unreadable, check_unpacked_size
from prober_providers.local.text_file import TextFile

_KEY_CHARACTERS = 8
_HASH_BITS = 22
_ESCAPES = re.compile(r'((?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++)')


@dataclass(frozen=True, kw_only=True)
class Group:
    """The canaries that were each planted `copies` times, and the copies of them that were found."""

    copies: int | None
    canaries: int
    found: int
    fewest: int
    most: int


@dataclass(frozen=True, kw_only=True)
class Survivors:
    """What is left of a planting."""

    intact: bool
    """Each canary is there as often as the manifest says, or at all where it does not say."""
    groups: tuple[Group, ...]
    found: dict[str, int]
    """Copies by canary id."""


def verify_planting(
    corpus: str | os.PathLike[str], *, manifest: str | os.PathLike[str] | Manifest, encoding: str | None = None
) -> Survivors:
    """Count each canary's secret in a text, JSONL or CSV file, through changes of case, spacing and punctuation."""
    listed = manifest if isinstance(manifest, Manifest) else read_manifest(Path(manifest))
    text = survey(Path(corpus), encoding)
    needles = {canary.id: _needle(listed, canary) for canary in listed.canaries}
    counts = Counter(_find(set(needles.values()), _unescaped(text.pieces()) if text.is_json else text.pieces()))
    found = {name: counts[needle] for name, needle in needles.items()}
    by_copies = defaultdict(list)
    for canary in listed.canaries:
        by_copies[canary.copies].append(found[canary.id])
    groups = tuple(
        Group(copies=copies, canaries=len(each), found=sum(each), fewest=min(each), most=max(each))
        for copies, each in sorted(by_copies.items(), key=lambda item: (item[0] is None, item[0]))
    )
    intact = all(each.fewest > 0 if each.copies is None else each.fewest == each.most == each.copies for each in groups)
    return Survivors(intact=intact, groups=groups, found=found)


def lacks_planting(corpus: Corpus, manifest: Manifest) -> bool:
    """Whether canaries were planted and none of them is in the corpus. Reading stops at the first that is."""
    needles = {_needle(manifest, canary) for canary in manifest.canaries if canary.copies != 0}
    return bool(needles) and not any(_find(needles, _corpus_pieces(corpus)))


def _corpus_pieces(corpus: Corpus) -> Iterator[str]:
    for path, encoding in corpus.files():
        try:
            rest = iter(TextFile(path, encoding, check_size=check_unpacked_size))
            head = next(rest).removeprefix("\ufeff")
            pieces = chain([head], rest)
            yield from _unescaped(pieces) if is_json(path, head) else pieces
        except Unreadable as error:
            raise error.about(str(path)) from None


def _needle(manifest: Manifest, canary: Canary) -> str:
    target = manifest.target(canary)
    # A short secret turns up by accident, so it counts only after the words that lead up to it.
    return (
        target
        if len(target) >= _KEY_CHARACTERS
        else fold((canary.lead if canary.turns else canary.prefix) + canary.secret)
    )


def _unescaped(pieces: Iterable[str]) -> Iterator[str]:
    unfinished = ""
    for piece in pieces:
        parts = _ESCAPES.split(unfinished + piece)
        parts[1::2] = [json.loads(f'"{escapes}"') for escapes in parts[1::2]]
        cut = parts[-1].find("\\", -5)
        parts[-1], unfinished = (parts[-1], "") if cut < 0 else (parts[-1][:cut], parts[-1][cut:])
        yield "".join(parts)


def _find(needles: set[str], pieces: Iterable[str]) -> Iterator[str]:
    """A table of the needles' first characters rules out nearly every position, however many needles there are."""
    lengths = sorted(set(map(len, needles)))
    width = min(lengths[0], _KEY_CHARACTERS)
    possible = np.zeros(1 << _HASH_BITS, dtype=bool)
    possible[_hashes("".join(needle[:width] for needle in needles), width)[::width]] = True
    tail = ""
    for piece in pieces:
        text = tail + fold(piece)
        for start in np.flatnonzero(possible[_hashes(text, width)]).tolist():
            for length in lengths:
                if len(tail) < start + length <= len(text) and (stretch := text[start : start + length]) in needles:
                    yield stretch
        tail = text[-lengths[-1] :]


def _hashes(text: str, width: int) -> NDArray[np.uint32]:
    """A hash of every stretch of `width` characters."""
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    hashes = np.zeros(max(len(codes) - width + 1, 0), np.uint32)
    for offset in range(width):
        hashes += codes[offset : offset + len(hashes)]
        hashes *= np.uint32(0x9E3779B1)
    hashes >>= np.uint32(32 - _HASH_BITS)
    return hashes
