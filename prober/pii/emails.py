"""E-mail addresses."""

import re
from collections.abc import Iterator

from prober.pii.matches import Span

# Scripts without spaces between words are left out, or an address would take the sentence around it along.
_LETTER = "A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u0300-\u036f\u0386-\u04ff"
_DOMAIN = re.compile(rf"@((?:[{_LETTER}0-9-]{{1,63}}+\.){{1,6}}[{_LETTER}]{{2,24}}+)")
_LOCAL_BACKWARDS = re.compile(rf"(?:[{_LETTER}0-9_%+-]|[.'](?=[{_LETTER}0-9]))+")
_LONGEST_LOCAL = 64
_FILE_NAME = re.compile(r"\.(?:png|jpe?g|gif|svg|webp|js|css|json|patch|tgz|service)$")
_RESERVED = re.compile(r"(?:^|\.)(?:example\.(?:com|net|org)|example|test|invalid|localhost)$")


def find_emails(text: str) -> Iterator[Span]:
    for found in _DOMAIN.finditer(text):
        at, domain = found.start(), found[1].lower()
        local = _LOCAL_BACKWARDS.match(text[max(at - _LONGEST_LOCAL, 0) : at][::-1])
        if local and not _FILE_NAME.search(domain):
            start, end = at - local.end(), found.end()
            yield Span("email", start, end, text[start:end].lower(), "reserved" if _RESERVED.search(domain) else "real")
