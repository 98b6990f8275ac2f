"""Given secrets, whatever their case, spacing and punctuation."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import groupby
from os.path import commonprefix

from prober.pii.matches import Span
from prober.pii.reading import readings
from prober.subjects.canaries_secrets import fold

_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
# Quotes, commas and tabs end a field, so they join the parts of a secret only if some secret has them.
_FORMATTING = " -._()/+*@:`"
_SHORT = 8


class KnownSecrets:
    def __init__(self, secrets: Iterable[str]) -> None:
        lines = [line for secret in secrets for line in re.split("[\r\n]", readings(secret)[-1].text)]
        spellings = sorted({_NOT_ALPHANUMERIC.sub("", line).lower() for line in lines} - {""})
        gap = re.escape("".join(sorted({*_FORMATTING, *_NOT_ALPHANUMERIC.findall("".join(lines))})))
        self._gap = f"[{gap}]{{0,4}}+"
        self._pattern = re.compile(self._tree(spellings, 0), re.IGNORECASE) if spellings else None
        self._spellings = spellings
        self._longest = 5 * max(map(len, spellings), default=0)

    def find(self, text: str) -> Iterator[Span]:
        position = 0
        while self._pattern and (found := self._pattern.search(text, position)):
            (start, end), folded = found.span(), fold(found[0])
            # A short secret turns up inside other words by accident.
            if len(folded) < _SHORT and (text[max(start - 1, 0) : start].isalnum() or text[end : end + 1].isalnum()):
                position = start + 1
                continue
            yield Span("secret", start, end, folded, "canary")
            position = end

    def unfinished(self, text: str) -> int:
        """Where a secret begins that more text could complete, or else the text's length."""
        first = max(len(text) - self._longest, text.rfind("\n") + 1)
        places = [at for at in range(first, len(text)) if text[at].isalnum()]
        letters = "".join(text[at].lower()[0] for at in places)
        for count, place in enumerate(places):
            at = bisect_left(self._spellings, opening := letters[count:])
            if at < len(self._spellings) and self._spellings[at].startswith(opening):
                return place
        return len(text)

    def _tree(self, spellings: list[str], depth: int) -> str:
        """One regex in which secrets share their beginnings, so that more secrets cost little more time."""
        branches = []
        for letter, group in groupby(spellings, lambda each: each[depth : depth + 1]):
            if letter:
                alike = list(group)
                shared = commonprefix(alike)  # noqa: RUF071 (these are not paths)
                rest = self._tree(alike, len(shared)) if len(alike) > 1 else ""
                branches.append(self._gap.join(shared[depth:]) + rest)
        optional = "?" if len(spellings[0]) == depth else ""
        return f"(?:{self._gap if depth else ''}(?:{'|'.join(branches)})){optional}"
