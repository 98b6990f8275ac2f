"""Telling a page that a server gave in the place of the data, such as one to sign in on."""

import re
from pathlib import Path

from prober.errors import UsageError
from prober.files.formats import DataFile
from prober.files.limits import Unreadable

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_PROLOGUE = re.compile(r"(?:[\s\ufeff]++|<!--.*?(?:-->|\Z)|<\?.*?>)*+", re.DOTALL)
_TAG = re.compile(
    r"<(?:!doctype\s+html|/?(?:html|head|body|meta|title|link|base|script|noscript|style|iframe|frameset|form|input"
    r"|div|span|main|section|header|nav|center|table|h[1-6]|font|img|br|[abp]))[\s/>]",
    re.IGNORECASE,
)
_WHOLE_PAGE = re.compile(r"^[ \t]*<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE | re.MULTILINE)
_SIGN_IN = re.compile(
    r"(?:\w+[-_])?(?:(?:service)?log[-_]?[io]n|sign[-_]?[io]n|sso|saml2?|o?auth2?|authori[sz]e|authenticate)"
    r"(?:\.(?:html?|php|aspx?|jsp|do|action))?",
    re.IGNORECASE,
)


def is_sign_in(path: str) -> bool:
    """Whether the path at which redirects ended is one to sign in at."""
    return _SIGN_IN.fullmatch(path.rstrip("/").rpartition("/")[2]) is not None


def check_not_a_page(file: Path, content_type: str) -> None:
    """Servers call plain data HTML, and data may hold HTML in its cells, so neither the type nor a tag is enough."""
    try:
        opened = DataFile(file, keep_bytes=True)
    except UsageError:  # It is no text, or reading it will say what is wrong.
        return
    if opened.format not in ("json", "jsonl") and _is_page(opened.head, content_type in _HTML_TYPES):
        raise Unreadable(
            "it is a web page, not the data. Give the address of the raw file. To audit a page, save it first."
        )


def _is_page(text: str, is_declared: bool) -> bool:
    body = _PROLOGUE.sub("", text, count=1)
    if _TAG.match(body) or (text.strip() and not body):
        return True
    if is_declared:
        return body.startswith("<") or _TAG.search(body) is not None
    # A server may print a warning before its page.
    return _WHOLE_PAGE.search(body) is not None and body.rstrip().lower().endswith("</html>")
