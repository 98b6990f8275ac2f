"""Text into tokens, and runs of tokens into hashes."""

import re
import zlib
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_ACCENTS = "\u0300-\u036f\u3099\u309a"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]+[{_ACCENTS}]*)+|\S[{_ACCENTS}]*")
_WEIGHTS = np.array([pow(0x9E3779B97F4A7C15, power, 2**64) for power in range(1, 65)], dtype=np.uint64)


def token_hashes(text: str) -> Hashes:
    """One hash for each word or sign, whatever its case and however its accents are stored."""
    tokens = (normalize("NFC", token).casefold().encode(errors="surrogatepass") for token in TOKEN.findall(text))
    return np.fromiter(map(zlib.crc32, tokens), dtype=np.uint64)


def run_hashes(tokens: Hashes, length: int) -> Hashes:
    """One hash for each run of `length` tokens. There must be that many."""
    return np.convolve(tokens, _WEIGHTS[:length], mode="valid").astype(np.uint64, copy=False)
