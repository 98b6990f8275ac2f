"""PII in running text, where a value may wrap from one line to the next."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import replace

from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch
from prober.pii.reading import Reading

_GAP = re.compile(r"(?P<after_hyphen>(?<=\d-)\s+(?=\d))|\s{2,}|[^\S ]")


def find_wrapped(text: str, finder: PiiFinder) -> list[PiiMatch]:
    """The finder's matches, and those that appear once white space is collapsed, in order and without overlaps."""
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


def _find_collapsed(text: str, finder: PiiFinder) -> list[PiiMatch]:
    written = Reading(text)
    collapsed = written.sub(_GAP, lambda gap: "" if gap["after_hyphen"] else " ")
    matches = []
    for match in finder.find(collapsed.text) if collapsed is not written else ():
        start, end = collapsed.written(match.start, match.end)
        matches.append(replace(match, start=start, end=end, text=text[start:end]))
    return matches
