"""Text as a reader sees it, with the way back to where each character was written."""

import re
from bisect import bisect_left

_ESCAPE = re.compile(r'\\(?:[nrtbf"/\\]|u[0-9a-fA-F]{4})|\x1b\[[0-9;]{0,20}m|%(?:25)?(?:2[0-9a-fA-F]|3[a-fA-F]|40)')
_ESCAPED = dict(zip("nrtbf", "\n\r\t\b\f", strict=True))
_DIGIT_ZEROS = (0x660, 0x6F0, 0x966)
_PLAIN = {
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{chr(zero + digit): str(digit) for zero in _DIGIT_ZEROS for digit in range(10)},
    **dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
}
_FANCY = re.compile(f"[{''.join(_PLAIN)}]")


class Reading:
    """`unescaped` has JSON's escapes and a URL's encoded punctuation undone, and spaces for a terminal's colour codes.

    `plain` is as long, with ASCII for wide letters, digits and dashes.
    """

    def __init__(self, written: str) -> None:
        self._escapes: list[int] = []
        self._shifts = [0]
        has_escapes = "\\" in written or "\x1b" in written or "%" in written
        self.unescaped = text = _ESCAPE.sub(self._unescape, written) if has_escapes else written
        self.plain = text if text.isascii() else _FANCY.sub(lambda fancy: _PLAIN[fancy[0]], text)

    def written_at(self, position: int) -> int:
        return position + self._shifts[bisect_left(self._escapes, position)]

    def _unescape(self, escape: re.Match[str]) -> str:
        code = escape[0][1:]
        self._escapes.append(escape.start() - self._shifts[-1])
        self._shifts.append(self._shifts[-1] + len(code))
        if escape[0].startswith("%"):
            return chr(int(code[-2:], 16))
        if code.startswith("["):
            return " "
        return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, code)
