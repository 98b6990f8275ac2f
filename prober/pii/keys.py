"""Tokens that look like API keys."""

import re
import string
from collections.abc import Iterator

from prober.pii.matches import Span

_SHORTEST, _LONGEST = 20, 2048
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-").encode()
_TOKEN_MAP = bytes(byte in _TOKEN_BYTES for byte in range(256))
_TOKEN = re.compile(r"eyJ[\w-]{1,2048}+\.[\w-]{1,2048}+\.[\w-]{1,2048}|[\w-]+", re.ASCII)
_ISSUED = re.compile(r"(?:AKIA|ASIA)[A-Z0-9]{16}$|AIza.{35}$|eyJ.*\.")
_PREFIXED = re.compile(
    r"(?:[spr]k|gh[pousr]|github_pat|glpat|xox[abprs]|hf|gsk|xai|npm|pypi|whsec|api|key|tok|token|secret)[_-]"
    r".*?([A-Za-z0-9]{16,})"
)
_CLASS_RUN = re.compile("[a-z]+|[A-Z][a-z]+|[A-Z]+|[0-9]+")


def find_keys(text: str) -> Iterator[Span]:
    # Searching a map of the token characters is many times quicker than trying a regex at each letter.
    marks = text.encode("ascii", "replace").translate(_TOKEN_MAP)
    end = 0
    while (start := marks.find(b"\1" * _SHORTEST, end)) >= 0 and (token := _TOKEN.match(text, start)):
        end = token.end()
        if end - start <= _LONGEST and _is_key(token[0], text[max(start - 1, 0) : start] + text[end : end + 1]):
            yield Span("key", start, end, token[0], "reserved" if token[0].endswith("EXAMPLE") else "real")


def _is_key(token: str, neighbours: str) -> bool:
    if _ISSUED.match(token) or _PREFIXED.match(token):
        return True
    # With no known prefix, it has to look random, and be neither a hash nor a piece of a path or of base64.
    if not 32 <= len(token) <= 128 or token.islower() or token.isupper() or "/" in neighbours or "+" in neighbours:
        return False
    return any(map(str.isdigit, token)) and len(_CLASS_RUN.findall(token)) > len(token) / 3


def has_known_prefix(key: str) -> bool:
    """Whether more than its randomness says that it is a key."""
    return bool(_ISSUED.match(key) or _PREFIXED.match(key)) or key.startswith("-----")
