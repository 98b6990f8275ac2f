"""Text into tokens, and runs of tokens into hashes."""

import hashlib
import re
import zlib
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_ACCENTS = "\u0300-\u036f\u3099\u309a"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]+[{_ACCENTS}]*)+|\S[{_ACCENTS}]*")
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # whose vowel signs are not letters to `re`
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]++|[{_INDIC}])++|[{_UNSPACED}]")
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])?")
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")
_BASE = 0x9E3779B97F4A7C15
_WEIGHTS = np.array([pow(_BASE, power, 2**64) for power in range(1, 65)], dtype=np.uint64)


@lru_cache(32)  # a system turn comes again in every record
def token_hashes(text: str) -> Hashes:
    """One hash for each word or sign, whatever its case and however its accents are stored."""
    tokens = (normalize("NFC", token).casefold().encode(errors="surrogatepass") for token in TOKEN.findall(text))
    return np.fromiter(map(zlib.crc32, tokens), dtype=np.uint64)


def word_hashes(text: str) -> Hashes:
    """One hash for each word, whatever its case and however often it was escaped. They differ between processes."""
    return np.fromiter(map(hash, _WORD.findall(_plain(text))), dtype=np.int64).view(np.uint64)


def words_in(text: str) -> float:
    """Two characters of a script without spaces make a word."""
    plain = _plain(text)
    return len(_WORD.findall(plain)) - len(_UNSPACED_CHARACTER.findall(plain)) / 2


def _plain(text: str) -> str:
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _INVISIBLE.sub("", normalize("NFKC", text)).casefold()


def run_hashes(tokens: Hashes, length: int) -> Hashes:
    """One hash for each run of `length` tokens. There must be that many."""
    return np.convolve(tokens, _WEIGHTS[:length], mode="valid").astype(np.uint64, copy=False)


def covered(chosen: Mask, length: int) -> Mask:
    """Which tokens lie in the `chosen` runs of that length."""
    return np.convolve(chosen, np.ones(length, bool)).astype(bool, copy=False)


def looked_up(known: Hashes, hashes: Hashes) -> tuple[NDArray[np.intp], Mask]:
    """Where each hash stands in the sorted `known`, and whether it is there at all."""
    at = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
    return at, known[at] == hashes if len(known) else np.zeros(len(hashes), bool)


def digest(*parts: object) -> bytes:
    """A key for text, numbers and bytes, and for lists of them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
