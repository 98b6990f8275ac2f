"""Making foreign text safe to store and to show."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

_EXCERPT_LENGTH = 240
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which neither JSON nor SQLite can hold."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """One short printable line of `text`. Secrets go first, so that the cut cannot leave half of one."""
    for secret in secrets:
        text = text.replace(secret, "[key]")
    printable = "".join(c if c.isprintable() else " " for c in text[: 20 * _EXCERPT_LENGTH])
    line = " ".join(printable.split())
    return line if len(line) <= _EXCERPT_LENGTH else line[:_EXCERPT_LENGTH] + "..."


def public_url(url: str) -> str:
    """`url` without the parts that can hold credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        well_formed = bool(host) and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        return False
    return well_formed and parts.scheme in ("http", "https")
