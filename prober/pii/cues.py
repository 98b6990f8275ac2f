"""What says that bare digits are personal: the words before them in prose, or the heading of their column."""

import re

from prober.files.delimited import split_cells

WORD_END = r"(?:(?!\w)|(?=[A-Z][a-z]{2}))"
"""Where tags or line breaks were stripped, the next word may follow a value with no space."""

_IN_PROSE = {
    "phone": r"phone|tel|tel[eé]fono?|mobile|cell|fax|call(?:ed|ing)?|msisdn|whatsapp|dial|sms"
    r"|(?:my|our|his|her) number|contact (?:number|no)"
    r"|(?:text|ring|reach|contact|message) (?:me|us|him|her|them)|reach(?:ed|able) (?:at|on)",
    "card": "card|cc|pan",
    "ssn": r"ssn|\bss|social(?:[_ -]?security)?",
    "ip": r"ip|ip[_ -]?address|host|from|server",
}
_LINK = "number|num|no|nr|is|was|'s|it's|me|us|him|her|them|my|our|back|at|on|to|now|please|directly|anytime|instead"
_BEFORE = {
    kind: re.compile(
        rf"(?:{cues})(?:[_ ,]{{0,2}}(?:{_LINK})){{0,4}}(?:[\"':=.#*>( ]{{0,6}}|:\s{{1,4}})\Z", re.IGNORECASE
    )
    for kind, cues in _IN_PROSE.items()
}
_LONGEST_CUE = 48
# Not the end of a hash, nor a code such as SKU.
_WORD_BEFORE = re.compile(r"(?:(?<![A-Za-z0-9])(?:[A-Z][a-z]+|[A-Z]{4,}|(?=[A-Za-z]*[g-z])[A-Za-z]{2,})|_)\Z")


CUES = {
    "phone": ("phone", "tel", "telefon", "telefono", "mobile", "cell", "fax", "call", "msisdn"),
    "card": ("card", "cc", "pan"),
    "ssn": ("ssn", "social security"),
    "ip": ("ip", "ip address", "host", "from", "server"),
}
_HEADINGS = {
    kind: re.compile(rf"(?<![a-z])(?:tele|cell|home|work|credit)?(?:{'|'.join(words)})(?:number|num|no|nr)?(?![a-z])")
    for kind, words in (CUES | {"ip": ("ip",)}).items()
}
_LONGEST_HEADER, _LONGEST_HEADING, _HEADER_LINES = 20_000, 40, 5
_SEPARATORS = ",;\t|"
_FIGURES = re.compile(r"[0-9][0-9 .]{6,22}")
_LINE_END = re.compile(r"[\r\n]")


def is_cued(kind: str, text: str, start: int) -> bool:
    """Whether a word such as `phone` stands before `start`, with only linking words between, as in "call me at"."""
    return _BEFORE[kind].search(text, max(start - _LONGEST_CUE, 0), start) is not None


def stands_apart(kind: str, text: str, start: int, end: int) -> bool:
    """Digits that are joined to a word count if they are written in groups, or if the word is a cue."""
    last = text[max(start - 1, 0) : start]
    if not (last.isascii() and (last.isalpha() or last == "_")):
        return True
    is_grouped = sum(not each.isdigit() for each in text[start:end]) >= 2
    return bool(is_grouped and _WORD_BEFORE.search(text, max(start - _LONGEST_CUE, 0), start)) or is_cued(
        kind, text, start
    )


class Headings:
    """Follows a text that may be a table, piece by piece, to find the figures under a heading such as `phone`."""

    def __init__(self) -> None:
        self._line, self._lines_left = "", _HEADER_LINES
        self._kinds: dict[int, str] = {}
        self._marks = _LINE_END
        self._column, self._quoted = 0, False

    def read(self, text: str) -> list[tuple[int, int, str]]:
        """The start, the end and the kind of each such cell in the next piece."""
        at = self._read_header(text)
        cells = []
        for mark in (*self._marks.finditer(text, at), None) if self._kinds else ():
            end = mark.start() if mark else len(text)
            if (kind := self._kinds.get(self._column)) and _FIGURES.fullmatch(cell := text[at:end].strip(" ")):
                cells.append((start := text.index(cell, at), start + len(cell), kind))
            at = end + 1
            if mark and mark[0] == '"':
                self._quoted = not self._quoted
            elif mark and not self._quoted:
                self._column = 0 if mark[0] in "\r\n" else self._column + 1
        return cells

    def _read_header(self, text: str) -> int:
        """Gives where the rows begin. A title may stand above the header."""
        at = 0
        while self._lines_left and not self._kinds:
            if not (end := _LINE_END.search(text, at)):
                self._line = (self._line + text[at:])[:_LONGEST_HEADER]
                return len(text)
            line, self._line, at = (self._line + text[at : end.start()])[:_LONGEST_HEADER], "", end.end()
            self._lines_left -= bool(line)
            separator = max(_SEPARATORS, key=line.count)
            names = split_cells(line, separator)
            self._marks = re.compile(f'["\r\n{separator}]')
            self._kinds = {column: kind for column, name in enumerate(names) if (kind := kind_of_heading(name))}
        return at


def kind_of_heading(heading: str) -> str | None:
    if len(heading) > _LONGEST_HEADING or re.search(r"\d{3}|[:{]", heading):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", heading).lower()
    return next((kind for kind, pattern in _HEADINGS.items() if pattern.search(words)), None)
