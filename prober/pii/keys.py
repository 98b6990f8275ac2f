"""Tokens that look like API keys, and private keys in PEM's armour."""

import re
import string
from collections.abc import Iterator

from prober.pii.matches import Span

_SHORTEST, _LONGEST = 20, 2048
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-").encode()
_TOKEN_MAP = bytes(byte in _TOKEN_BYTES for byte in range(256))
_TOKEN = re.compile(r"eyJ[\w-]{1,2048}+\.[\w-]{1,2048}+\.[\w-]{1,2048}|[\w-]+", re.ASCII)
_ISSUED = re.compile(r"(?:AKIA|ASIA)[A-Z0-9]{16}$|AIza.{35}$|eyJ.*\.")
_PREFIXED = re.compile(
    r"(?:[spr]k|gh[pousr]|github_pat|glpat|xox[abprs]|hf|gsk|xai|npm|pypi|whsec|api|key|tok|token|secret)[_-]"
    r".*?([A-Za-z0-9]{16,})"
)
_CLASS_RUN = re.compile("[a-z]+|[A-Z][a-z]+|[A-Z]+|[0-9]+")
# Chat APIs make these to pair a call with its result. They look random, and open nothing.
_CHAT_ID = re.compile(r"(?:call|toolu|srvtoolu|tooluse|chatcmpl|msg|resp|fc)[_-]")

_LABEL = r" [A-Z0-9 ]{0,30}?(?:(?:PRIVATE|SECRET) KEY(?: BLOCK)?|OpenVPN Static key V1)"
ARMOUR_FORM = rf"(?:-{{1,5}} ?)?BEGIN{_LABEL} ?-{{0,5}}"
_BEGIN = re.compile(rf"BEGIN{_LABEL}(?: ?-{{1,5}})?")
_END = rf"(?:-{{1,5}} ?)?END{_LABEL}(?: ?-{{1,5}})?"
_BASE64 = "[A-Za-z0-9+/=]"
_REACH = 200
"""How far from one line of a key the next is looked for."""
_MARGIN = rf"(?:\s|[>#*]|// ){{0,{_REACH}}}+"
_QUOTES = rf"""(?:[\s>#*"',]|\+\s){{0,{_REACH}}}+"""
_LINE_OF_KEY = re.compile(
    rf"(?P<margin>{_MARGIN})(?:(?P<end>{_END})"
    r"""|(?P<header>(?:Proc-Type|DEK-Info): ?[\w,-]{1,80}|(?:Version|Comment|Charset|Subject): [^\r\n"]{0,120})"""
    # A short line is the last, whole or cut short. A plain word is more likely the text that follows.
    rf"|{_BASE64}{{20,}}+|{_BASE64}++(?=(?:{_QUOTES}=\S{{4}})?{_QUOTES}{_END})"
    rf"|(?![A-Z]?[a-z]*+(?!{_BASE64})|[0-9]++(?!{_BASE64})){_BASE64}++(?![:_-]))"
)
_LINE_AFAR = re.compile(
    rf"{_QUOTES}(?P<near>{_END}|{_BASE64}{{20,}}+|{_BASE64}++(?={_QUOTES}{_END}))"
    rf"|(?s:.){{0,{_REACH}}}?(?<!{_BASE64})(?P<far>{_END}"
    rf"|(?![0-9a-f]{{40}}){_BASE64}{{60,76}}+(?!{_BASE64})|{_BASE64}{{4,}}+(?=\r?\n.{{0,{_REACH}}}?{_END}))"
)


def find_keys(text: str) -> Iterator[Span]:
    # Searching a map of the token characters is many times quicker than trying a regex at each letter.
    marks = text.encode("ascii", "replace").translate(_TOKEN_MAP)
    end = 0
    while (start := marks.find(b"\1" * _SHORTEST, end)) >= 0 and (token := _TOKEN.match(text, start)):
        end = token.end()
        if end - start <= _LONGEST and _is_key(token[0], text[max(start - 1, 0) : start] + text[end : end + 1]):
            yield Span("key", start, end, token[0], "reserved" if token[0].endswith("EXAMPLE") else "real")


def _is_key(token: str, neighbours: str) -> bool:
    if _ISSUED.match(token) or _PREFIXED.match(token):
        return True
    if _CHAT_ID.match(token):
        return False
    # With no known prefix, it has to look random, and be neither a hash nor a piece of a path or of base64.
    if not 32 <= len(token) <= 128 or token.islower() or token.isupper() or "/" in neighbours or "+" in neighbours:
        return False
    return any(map(str.isdigit, token)) and len(_CLASS_RUN.findall(token)) > len(token) / 3


def has_known_prefix(key: str) -> bool:
    """Whether more than its randomness says that it is a key."""
    return bool(_ISSUED.match(key) or _PREFIXED.match(key)) or key.startswith("-----")


def find_private_keys(text: str) -> Iterator[Span]:
    for stretches, has_body, _ in _armoured(text):
        for start, end in stretches if has_body else ():
            yield Span("key", start, end, "".join(text[start:end].split()))


def unfinished_key(text: str) -> int:
    """Where a private key begins that more text could lengthen, or else the text's length."""
    for stretches, _, has_end in _armoured(text):
        rest = len(text) - stretches[-1][1]
        lacks_dashes = rest == 1 and text.endswith("KEY ")
        if lacks_dashes or (not has_end and rest < 2 * _REACH):
            return stretches[0][0]
    return len(text)


def _armoured(text: str) -> Iterator[tuple[list[tuple[int, int]], bool, bool]]:
    """Each key's stretches, whether it has more than armour, and whether it has its last line.

    A key is one stretch, unless its lines are parted by what must stay, such as quotes or a log's time stamps.
    """
    at = 0
    while begin := _BEGIN.search(text, at):
        before = text[max(begin.start() - 6, at) : begin.start()].removesuffix(" ")
        dashes = len(before) - len(before.rstrip("-"))
        start = text.rindex("-" * dashes, 0, begin.start()) if dashes else begin.start()
        stretches, at, has_body, has_end = [(start, begin.end())], begin.end(), False, False
        while not has_end:
            if line := _LINE_OF_KEY.match(text, at):
                stretches[-1] = stretches[-1][0], line.end()
                has_end = bool(line["end"])
                has_body |= not (has_end or line["header"]) and line.end() - line.end("margin") >= 4
            elif (line := _LINE_AFAR.match(text, at)) and "BEGIN " not in line[0]:
                stretches.append(line.span("near" if line["near"] else "far"))
                has_end = "END " in (line["near"] or line["far"])
                has_body |= not has_end and stretches[-1][1] - stretches[-1][0] >= _SHORTEST
            else:
                break
            at = line.end()
        yield stretches, has_body, has_end
