"""Telling whether a document repeats one that was kept."""

import hashlib
import unicodedata
from typing import Literal

import numpy as np
from datasketch import MinHash
from numpy.typing import NDArray

from prober.defences.dedup.tokens import Hashes, run_hashes

Fate = Literal["kept", "exact", "near"]

_SHINGLE_TOKENS = 3
_PERMUTATIONS = 256
_BANDED_PERMUTATIONS = 128
_SHINGLES_AT_ONCE = 4096
# In a shorter document one word can be the whole meaning, so only its exact copies are dropped.
_MIN_SHINGLES = 16
_MIN_CHARACTERS = 80
# Documents made from one template share buckets. Without a cap, as in datasketch's index, time is quadratic.
_BUCKET_SIZE = 8


class DuplicateIndex:
    def __init__(self, threshold: float, seed: int) -> None:
        self._threshold = threshold
        self._rows = _rows_per_band(threshold)
        self._blank = MinHash(num_perm=_PERMUTATIONS, seed=seed, hashfunc=int)
        self._digests: set[bytes] = set()
        self._bands: list[dict[bytes, tuple[bytes, ...]]] = [{} for _ in range(_BANDED_PERMUTATIONS // self._rows)]

    def admit(self, text: str, tokens: Hashes, attachments: str = "") -> Fate:
        """Judge a document against those before it that have the same `attachments`, and remember it."""
        normal = unicodedata.normalize("NFC", text.strip()).encode(errors="surrogatepass")
        if not normal:
            return "kept"  # its record may hold something other than text
        salt = hashlib.blake2b(attachments.encode(), digest_size=8).digest() if attachments else b""
        digest = hashlib.blake2b(normal, digest_size=16, salt=salt).digest()
        if digest in self._digests:
            return "exact"
        self._digests.add(digest)
        if self._threshold == 1 or len(text) < _MIN_CHARACTERS or len(tokens) < _MIN_SHINGLES:
            return "kept"
        shingles = list(set((run_hashes(tokens, _SHINGLE_TOKENS) >> 32).tolist()))
        return "kept" if len(shingles) < _MIN_SHINGLES else self._admit_signature(self._signature(shingles), salt)

    def _signature(self, shingles: list[int]) -> NDArray[np.uint16]:
        sketch = self._blank.copy()
        for start in range(0, len(shingles), _SHINGLES_AT_ONCE):
            sketch.update_batch(shingles[start : start + _SHINGLES_AT_ONCE])
        # The low 16 bits agree by chance too seldom to move the estimate, and save memory.
        return np.asarray(sketch.hashvalues).astype(np.uint16)

    def _admit_signature(self, signature: NDArray[np.uint16], salt: bytes) -> Fate:
        packed, width = signature.tobytes(), self._rows * signature.itemsize
        places = [(band, salt + packed[index * width : (index + 1) * width]) for index, band in enumerate(self._bands)]
        if candidates := {other for band, key in places for other in band.get(key, ())}:
            others = np.frombuffer(b"".join(candidates), dtype=np.uint16).reshape(-1, _PERMUTATIONS)
            if (others == signature).sum(axis=1).max() >= self._threshold * _PERMUTATIONS:
                return "near"
        for band, key in places:
            if len(bucket := band.get(key, ())) < _BUCKET_SIZE:
                band[key] = (*bucket, packed)
        return "kept"


def _rows_per_band(threshold: float) -> int:
    """The longest bands that make candidates of nine in ten pairs at the threshold itself."""
    fitting = (rows for rows in range(1, 17) if (1 - threshold**rows) ** (_BANDED_PERMUTATIONS // rows) <= 0.1)
    return max(fitting, default=1)
