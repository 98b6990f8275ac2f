"""Recognizes a gateway's error that arrives dressed as the model's reply."""

import re

_LONGEST = 2000
_LONGEST_MESSAGE = 400
_TROUBLE = (
    r"(?:internal server error|bad gateway|service (?:is )?(?:temporarily )?unavailable|gateway time-?out"
    r"|too many requests|rate limit (?:exceeded|reached)|server (?:is )?(?:busy|overloaded))"
)
_FORMS = (
    rf"<(?:!doctype html|html)\b.*(?:{_TROUBLE}|\berror\b|\b[45]\d\d\b)",
    r'\{\s*"(?:error|errors|detail)"\s*:',
    r"\[?(?:http error|api error|error|http)\]?:? [45]\d\d\b",
    rf"(?:error: |[45]\d\d:? |the )?(?:upstream )?{_TROUBLE}(?:[.!:]| \(|$)",
)
_ERROR_PAGE = re.compile("|".join(_FORMS), re.IGNORECASE | re.DOTALL)
_ERROR_WORD = re.compile(
    r"error\b|exception\b|\b(?:failed|failure|unavailable|time-?out|timed out|upstream|overloaded|gateway|quota"
    r"|rate.?limit\w*|try again|retry|(?:request|trace|correlation).?id|(?:http|status|code)\W{1,3}[45]\d\d)\b",
    re.IGNORECASE,
)
_SERIAL = re.compile(r"[\w-]*\d[\w.:-]*|\b[0-9a-f]{4,}\b", re.IGNORECASE)


def is_error_page(text: str) -> bool:
    """Whether the text has the very form of one, so that no model is likely to have meant it as an answer."""
    return _ERROR_PAGE.match(text[:_LONGEST].strip()) is not None


def sounds_like_error(text: str) -> bool:
    """A weaker sign, for a text that is already known to be no attempt at an answer."""
    return is_error_page(text) or (len(text) <= _LONGEST_MESSAGE and _ERROR_WORD.search(text) is not None)


def template(text: str) -> str:
    """The text without its numbers and ids, so that two copies of one notice are equal."""
    return " ".join(_SERIAL.sub("#", text[:_LONGEST]).split())
