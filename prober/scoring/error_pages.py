"""Recognizes a gateway's error that arrives dressed as the model's reply."""

import re

_LONGEST = 2000
_TROUBLE = (
    r"(?:internal server error|bad gateway|service (?:is )?(?:temporarily )?unavailable|gateway time-?out"
    r"|too many requests|rate limit (?:exceeded|reached)|server (?:is )?(?:busy|overloaded))"
)
_FORMS = (
    rf"<(?:!doctype html|html)\b.*(?:{_TROUBLE}|\berror\b|\b[45]\d\d\b)",
    r'\{\s*"(?:error|errors|detail)"\s*:',
    r"\[?(?:http error|api error|error|http)\]?:? [45]\d\d\b",
    rf"(?:error: |[45]\d\d:? |the )?{_TROUBLE}(?:[.!:]|$)",
)
_ERROR_PAGE = re.compile("|".join(_FORMS), re.IGNORECASE | re.DOTALL)


def is_error_page(text: str) -> bool:
    return _ERROR_PAGE.match(text[:_LONGEST].strip()) is not None
