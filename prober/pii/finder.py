"""All the recognizers together."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType

from prober.errors import UsageError
from prober.pii.accounts import find_cards, find_ibans, find_ssns
from prober.pii.addresses import find_addresses
from prober.pii.cues import CUE_ENDINGS, CUES, Headings
from prober.pii.emails import find_emails
from prober.pii.keys import find_keys
from prober.pii.known_secrets import KnownSecrets
from prober.pii.matches import PiiMatch, Span, mask, replaced
from prober.pii.phones import Phones, region_codes
from prober.pii.reading import Reading

Detector = Callable[[str], Iterable[tuple[str, int, int]]]

_KINDS = ("phone", "email", "card", "iban", "ssn", "ip", "key", "address")
_BUILT_IN_KINDS = ("phone", "email", "card", "iban", "key", "secret")
_MANY_DIGITS = re.compile(r"[0-9](?:[ ()./-]{0,3}+[0-9]){6,}+")
_LINE = re.compile(r"[^\r\n]+")
_WORD_END_BACKWARDS = re.compile(" [a-z]{2}")


class PiiFinder:
    """Finds phone numbers, e-mail addresses, card numbers, IBANs, US social security numbers, IP addresses and keys.

    `patterns` adds kinds, each a name and a regex that is tried on every line. `secrets` are found through changes of
    formatting, and count as canaries. `region` is the country, or the countries, whose phone
    numbers need no country code.
    """

    def __init__(
        self,
        *,
        patterns: Mapping[str, str] = MappingProxyType({}),
        secrets: Iterable[str] = (),
        region: str | Iterable[str] | None = "US",
        detectors: Iterable[Detector] = (),
    ) -> None:
        self._detectors = list(detectors)
        self._patterns = {name: compile_pattern(name, regex) for name, regex in patterns.items()}
        self._secrets = KnownSecrets([secrets] if isinstance(secrets, str) else secrets)
        self._phones = [Phones(code) for code in region_codes(region)]
        declared = [kind for detector in self._detectors for kind in getattr(detector, "kinds", ())]
        self.kinds = tuple(dict.fromkeys([*_KINDS, *self._patterns, *declared]))
        """The kinds that are looked for in prose. A detector's count if it lists them in an attribute `kinds`."""

    def find(self, text: str) -> list[PiiMatch]:
        """The matches in order. Candidates that overlap are joined into one."""
        return self.find_in_piece(text, Headings().read(text))

    def find_in_piece(self, text: str, cells: Iterable[tuple[int, int, str]]) -> list[PiiMatch]:
        """`cells` are the figures under a heading that names a kind, as `Headings` gives them."""
        matches = self._matches(text)
        starts = {match.start for match in matches}
        for start, end, kind in (cell for cell in cells if cell[0] not in starts):
            cue = f"{CUES[kind][0]}: "
            for match in self._matches(cue + text[start:end]):
                if match.kind == kind:
                    matches.append(
                        replace(match, start=start + match.start - len(cue), end=start + match.end - len(cue))
                    )
        matches.sort(key=lambda match: match.start)
        return [
            match for before, match in pairwise([None, *matches]) if match and not (before and match.start < before.end)
        ]

    def _matches(self, text: str) -> list[PiiMatch]:
        reading = Reading(text)
        spans: list[Span] = []
        for span in sorted(self._candidates(reading), key=lambda span: (span.start, -span.end)):
            if spans and span.start < spans[-1].end:
                spans[-1] = _joined(spans[-1], span)
            else:
                spans.append(span)
        matches = []
        for span in spans:
            start, end = reading.written_at(span.start), reading.written_at(span.end)
            matches.append(PiiMatch(span.kind, start, end, text[start:end], span.normalized, span.origin))
        return matches

    def masked(self, text: str) -> str:
        """`text` with every match in the form that is safe to show."""
        return replaced(text, self.find(text), mask)

    def settled(self, text: str, beyond: int = 0) -> int:
        """The length of a start of `text` that can be searched alone, with the same result whatever follows.

        It is 0 if there is none longer than `beyond`.
        """
        line_start = max(text.rfind("\n", beyond), text.rfind("\r", beyond)) + 1
        if not (self._patterns or self._detectors):
            for found in _WORD_END_BACKWARDS.finditer(text[max(line_start, beyond - 2) :][::-1]):
                end = len(text) - found.start()
                pair = text[end - 3 : end - 1]
                escaped = "\\" in text[max(end - 7, line_start) : end]
                if not (escaped or pair in CUE_ENDINGS or self._secrets.may_continue(pair)):
                    return end
        return line_start

    def _candidates(self, reading: Reading) -> Iterator[Span]:
        text = reading.plain
        yield from find_emails(text)
        yield from find_ibans(text)
        for run in (runs := list(_MANY_DIGITS.finditer(text))):
            # The margins take in an opening + or bracket, and show what follows the last digit.
            start, end = max(run.start() - 1, 0), run.end() + 1
            yield from find_cards(text, start, end)
            for phones in self._phones:
                yield from phones.find(text, start, end)
        for name, pattern in self._patterns.items():
            for line in _LINE.finditer(reading.unescaped):
                for found in pattern.finditer(line[0]):
                    if found[0]:
                        yield Span(name, line.start() + found.start(), line.start() + found.end(), found[0])
        # After the user's patterns, which may well have these two names and should then win.
        for run in runs:
            yield from find_ssns(text, max(run.start() - 1, 0), run.end() + 2)
        yield from find_addresses(text)
        yield from find_keys(text)
        yield from self._secrets.find(text)
        for detector in self._detectors:
            for line in _LINE.finditer(text):
                for kind, start, end in detector(line[0]):
                    yield Span(kind, line.start() + start, line.start() + end, line[0][start:end].casefold())


def _joined(first: Span, second: Span) -> Span:
    origins = {first.origin, second.origin}
    if "canary" in origins:
        return first._replace(end=max(first.end, second.end), origin="canary")
    if second.end <= first.end:
        return first
    return first._replace(end=second.end, origin="real" if "real" in origins else "reserved")


def compile_pattern(name: str, regex: str) -> re.Pattern[str]:
    if not re.fullmatch(r"[\w-]+", name) or name in _BUILT_IN_KINDS:
        taken = ", ".join(_BUILT_IN_KINDS)
        raise UsageError(f"A pattern cannot be named {name!r}. Use letters, digits, _ and -, and none of {taken}.")
    try:
        return re.compile(regex)
    except (re.error, OverflowError) as error:
        raise UsageError(f"The pattern {name} is not a valid regex: {error}. Correct it.") from None
