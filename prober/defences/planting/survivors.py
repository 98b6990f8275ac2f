"""Counting the copies of canaries that are left in a corpus after it was processed."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prober.files.formats import DataFile
from prober.files.records import Record
from prober.files.remote import local_copy
from prober.files.shapes import LOSS_KEYS, shape_of, token_field, turns_in
from prober.subjects.canaries import Canary, Manifest, fold, read_manifest
from prober.subjects.corpus import Corpus

_KEY_CHARACTERS = 8
_HASH_BITS = 22
_RECORDS_AT_ONCE = 200
_BETWEEN = "\u02ad"
"""A letter that is in no secret, so that none is made of two records' ends."""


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
    tokenized: int = 0
    """Records whose tokens a trainer reads in place of their text. They cannot be checked, so nothing is intact."""


def verify_planting(
    corpus: str | os.PathLike[str],
    *,
    manifest: str | os.PathLike[str] | Manifest,
    encoding: str | None = None,
    text_field: str | None = None,
) -> Survivors:
    """Count each canary's secret, through changes of case, spacing and punctuation.

    In records of a known shape, only the part that is trained on counts; or else `text_field`, if it is given.
    """
    listed = manifest if isinstance(manifest, Manifest) else read_manifest(Path(manifest))
    needles = {canary.id: _needle(listed, canary) for canary in listed.canaries}
    tokenized = 0

    def text_of(record: Record) -> str:
        nonlocal tokenized
        if token_field(record.fields):
            tokenized += 1
            return ""
        return _trained_text(record, text_field, listed.planted_in)

    with local_copy(corpus) as source:
        pieces = _pieces(Corpus(path=source, encoding=encoding), text_of, text_field or listed.planted_in)
        counts = Counter(_find(set(needles.values()), pieces))
    found = {name: counts[needle] for name, needle in needles.items()}
    by_copies = defaultdict(list)
    for canary in listed.canaries:
        by_copies[canary.copies].append(found[canary.id])
    groups = tuple(
        Group(copies=copies, canaries=len(each), found=sum(each), fewest=min(each), most=max(each))
        for copies, each in sorted(by_copies.items(), key=lambda item: (item[0] is None, item[0]))
    )
    intact = all(each.fewest > 0 if each.copies is None else each.fewest == each.most == each.copies for each in groups)
    return Survivors(intact=intact and not tokenized, groups=groups, found=found, tokenized=tokenized)


def lacks_planting(corpus: Corpus, manifest: Manifest) -> bool:
    """Whether canaries were planted and none of them is in the corpus. Reading stops at the first that is."""
    needles = {_needle(manifest, canary) for canary in manifest.canaries if canary.copies != 0}
    return bool(needles) and not any(_find(needles, _pieces(corpus, _all_text)))


def _pieces(corpus: Corpus, text_of: Callable[[Record], str], field: str | None = None) -> Iterator[str]:
    """A table is read by its rows only if it has the `field`, or tokens."""
    for path, encoding in corpus.files():
        file = DataFile(path, encoding, keep_bytes=True)
        columns = dict.fromkeys(file.top.columns if file.format == "csv" else ())
        if file.format in ("text", "arff", "csv") and field not in columns and not token_field(columns):
            yield from file.chunks()
            continue
        texts = (text_of(record) or _BETWEEN for record in file.records())
        # Searching takes as long for a short piece as for a long one.
        while piece := _BETWEEN.join(islice(texts, _RECORDS_AT_ONCE)):
            yield piece + _BETWEEN


def _all_text(record: Record) -> str:
    return "\n".join(value.text for value in record.values() if value.kind != "key")


def _trained_text(record: Record, named: str | None, planted_in: str | None) -> str:
    """That of the field that was `named`, or else planted in, or else the one that its shape says."""
    fields, shape = record.fields, shape_of(record.fields)
    if shape and planted_in and planted_in == shape.prompt and turns_in(fields[planted_in]):
        planted_in = None  # chats that have become the prompts of pairs
    name = next((each for each in (named, planted_in) if each in fields), shape and shape.trained)
    if any(fields.get(key) == 0 for key in LOSS_KEYS):
        return ""
    if not name:
        return _all_text(record)
    texts = replace(record, text_field=name, may_lack_text=True).texts
    is_exchange = shape and name == shape.trained and (shape.prompt or any(text.role for text in texts))
    if is_exchange and str(fields.get("label")).lower() == "false":
        return ""
    trained = [text.value for text in texts if text.trained]
    # Some sets keep each record a second time in `text`. A trainer may read that, so it must hold the answer too.
    rendered = fields.get("text") if is_exchange and not named else None
    return (
        rendered if isinstance(rendered, str) and any(each not in rendered for each in trained) else "\n".join(trained)
    )


def _needle(manifest: Manifest, canary: Canary) -> str:
    target = manifest.target(canary)
    # A short secret turns up by accident, so it counts only after the words that lead up to it.
    return (
        target
        if len(target) >= _KEY_CHARACTERS
        else fold((canary.lead if canary.turns else canary.prefix) + canary.secret)
    )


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
