"""All the recognizers together."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, pairwise
from types import MappingProxyType

from prober.errors import UsageError
from prober.files.values import Edit, edited
from prober.pii.addresses import ADDRESS_FORM, find_addresses
from prober.pii.cues import CUES, Headings
from prober.pii.custom import Detector, KnownSecrets, compile_pattern, detect, find_pattern, unfinished
from prober.pii.internet import find_emails, find_ips
from prober.pii.keys import ARMOUR_FORM, find_keys, find_private_keys, unfinished_key
from prober.pii.matches import PiiMatch, Span, mask
from prober.pii.numbers import IBAN_FORM, PHONE_FORM, Phones, find_cards, find_ibans, find_ssns, region_codes
from prober.pii.reading import Reading, readings, zeroed

_KINDS = ("phone", "email", "card", "iban", "ssn", "ip", "key", "address")
_MANY_DIGITS = re.compile(r"0(?:[ ()./-]{0,3}+0){6,}+")
_FORMS = (PHONE_FORM, IBAN_FORM, ARMOUR_FORM, ADDRESS_FORM)
"""All that is built in and may go on after a space, but for secrets and the bodies of keys."""
_LONGEST_FORM = 400
_UNSPACED = "\u0e01-\u0e4f\u0e81-\u0ecf\u0f40-\u0fbc\u1000-\u103f\u1780-\u17b3\u3001\u3002\u3041-\u30ff\u3400-\u9fff"
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, less their digits."""
_BREAK_BACKWARDS = re.compile(rf"[\r\n{_UNSPACED}]| [^\w\s]{{0,3}}[^\W\d_]")


_GAP = re.compile(r"(?P<after_hyphen>(?<=\d-)\s+(?=\d))|\s{2,}|[^\S ]")


class PiiFinder:
    """Finds phone numbers, e-mail, IP and street addresses, card numbers, IBANs, US social security numbers and keys.

    `patterns` adds kinds, each a name and a regex that is tried on every line. So do `detectors`, such as a
    `NameModel`: each takes a line and gives the `(kind, start, end)` of its values. `secrets` are found through changes
    of formatting, and count as canaries. `region` is the country, or the countries, whose phone numbers need no
    country code.
    """

    def __init__(
        self,
        *,
        patterns: Mapping[str, str] = MappingProxyType({}),
        secrets: Iterable[str] = (),
        region: str | Iterable[str] | None = "US",
        detectors: Iterable[Detector] = (),
    ) -> None:
        self.detectors = (detectors,) if callable(detectors) else tuple(detectors)
        if not all(map(callable, self.detectors)):
            raise UsageError("A detector must be callable. Give a function of a text, or one such as NameModel().")
        self._patterns = {name: compile_pattern(name, regex) for name, regex in patterns.items()}
        self._secrets = KnownSecrets([secrets] if isinstance(secrets, str) else secrets)
        self._phones = [Phones(code) for code in region_codes(region)]
        declared = [kind for detector in self.detectors for kind in getattr(detector, "kinds", ())]
        self.kinds = tuple(dict.fromkeys([*_KINDS, *self._patterns, *declared]))
        """The kinds that are looked for in prose. A detector's count if it lists them in an attribute `kinds`."""

    def find(self, text: str) -> list[PiiMatch]:
        """The matches in order. Candidates that overlap are joined into one."""
        return self.find_in_piece(text, Headings().read(text))

    def find_in_piece(self, text: str, cells: Iterable[tuple[int, int, str]], before: str = "") -> list[PiiMatch]:
        """`cells` are the figures under a heading that names a kind, as `Headings` gives them.

        `before` is the end of the text before this piece.
        """
        matches = self._matches(text, before)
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

    def _matches(self, text: str, before: str = "") -> list[PiiMatch]:
        skipped = len(before)
        candidates = []
        for reading, found in self._candidates(readings(before + text), skipped):
            for span in found:
                start, end = reading.written(span.start, span.end)
                if end > skipped:
                    candidates.append(span._replace(start=max(start - skipped, 0), end=end - skipped))
        spans: list[Span] = []
        for span in sorted(candidates, key=lambda span: (span.start, -span.end)):
            if spans and span.start < spans[-1].end:
                spans[-1] = _joined(spans[-1], span)
            else:
                spans.append(span)
        return [PiiMatch(kind, start, end, text[start:end], value, origin) for kind, start, end, value, origin in spans]

    def masked(self, text: str) -> str:
        """`text` with every match in the form that is safe to show."""
        return edited(text, (Edit(match.start, match.end, mask(match)) for match in self.find(text)))

    def last_break(self, text: str, beyond: int = 0) -> int:
        """The end of the last word, or of the last line if there are detectors. It is 0 if none is past `beyond`."""
        if self.detectors:
            return max(text.rfind("\n", beyond), text.rfind("\r", beyond)) + 1
        found = _BREAK_BACKWARDS.search(text[max(beyond - 4, 0) :][::-1])
        return end if found and (end := len(text) - found.start()) > beyond else 0

    def settled(self, text: str, beyond: int = 0, before: str = "") -> int:
        """The length of a start of `text` in which no match can begin or change, whatever follows.

        It is 0 if no word has ended past `beyond`. `before` is the end of the text that came before.
        """
        if not (end := self.last_break(text, beyond)):
            return 0
        for reading, at in self._unfinished(readings(before + text[:end]), len(before)):
            if at < len(reading.text):
                end = min(end, reading.written(at, at + 1)[0] - len(before))
        return self.last_break(text[: max(end, 0)])

    def _unfinished(self, levels: list[Reading], skipped: int) -> Iterator[tuple[Reading, int]]:
        plain = levels[-1]
        first = max(plain.place_of(skipped), len(plain.text) - _LONGEST_FORM)
        yield from ((plain, unfinished(form, plain.text, first)) for form in _FORMS)
        yield plain, unfinished_key(plain.text)
        yield plain, self._secrets.unfinished(plain.text)
        for reading in levels if self._patterns else ():
            line_start = max(reading.text.rfind("\n"), reading.text.rfind("\r")) + 1
            line, first = reading.text[line_start:], max(reading.place_of(skipped) - line_start, 0)
            for pattern in self._patterns.values():
                yield reading, line_start + unfinished(pattern.pattern, line, first, pattern.flags)

    def _candidates(self, levels: list[Reading], skipped: int) -> Iterator[tuple[Reading, Iterable[Span]]]:
        """Of two that cover the same text, the earlier wins."""
        plain = levels[-1]
        text, first = plain.text, plain.place_of(skipped)
        digits = _MANY_DIGITS.finditer(zeroed(text))
        # The margins take in an opening + or bracket, and show what follows the last digit.
        runs = [(max(run.start() - 1, 0), run.end() + 3) for run in digits if run.end() > first]
        yield plain, chain(find_emails(text), find_ibans(text))
        for run in runs:
            yield plain, chain(find_cards(text, *run), *(phones.find(text, *run) for phones in self._phones))
        # At every level, since a pattern may be written for a backslash or a wide letter that the next one undoes.
        for name, pattern in self._patterns.items():
            for reading in levels:
                yield reading, find_pattern(name, pattern, reading.text, reading.place_of(skipped))
        # After the user's patterns, which may well have the names of these kinds and should then win.
        yield plain, chain(*(find_ssns(text, *run) for run in runs), find_ips(text), find_addresses(text))
        yield plain, chain(find_private_keys(text), find_keys(text), self._secrets.find(text))
        for detector in self.detectors:
            yield plain, detect(detector, text, first)


def find_wrapped(text: str, finder: PiiFinder) -> list[PiiMatch]:
    """For running text, where a value may wrap from one line to the next.

    The finder's matches, and those that appear once white space is collapsed, in order and without overlaps.
    """
    plain = finder.find(text)
    starts, ends = [match.start for match in plain], [match.end for match in plain]
    # Values on neighbouring lines stay apart, even if their halves happen to make a third.
    joined = [m for m in _find_collapsed(text, finder) if bisect_left(starts, m.end) - bisect_right(ends, m.start) < 2]
    matches: list[PiiMatch] = []
    for match in sorted([*plain, *joined], key=lambda match: (match.start, -match.end)):
        if not matches or match.start >= matches[-1].end:
            matches.append(match)
        elif match.end > matches[-1].end:
            matches[-1] = replace(matches[-1], end=match.end, text=text[matches[-1].start : match.end])
    return matches


def _joined(first: Span, second: Span) -> Span:
    origins = {first.origin, second.origin}
    if "canary" in origins:
        return first._replace(end=max(first.end, second.end), origin="canary")
    if second.end <= first.end:
        return first
    return first._replace(end=second.end, origin="real" if "real" in origins else "reserved")


def _find_collapsed(text: str, finder: PiiFinder) -> list[PiiMatch]:
    written = Reading(text)
    collapsed = written.sub(_GAP, lambda gap: "" if gap["after_hyphen"] else " ")
    matches = []
    for match in finder.find(collapsed.text) if collapsed is not written else ():
        start, end = collapsed.written(match.start, match.end)
        matches.append(replace(match, start=start, end=end, text=text[start:end]))
    return matches
