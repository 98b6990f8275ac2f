"""Numbers with check digits or rules of issue: cards, IBANs and US social security numbers."""

import re
from collections.abc import Iterator

from stdnum import iban, luhn
from stdnum.us import ssn

from prober.pii.context import WORD_END, is_cued, stands_apart
from prober.pii.matches import Span
from prober.pii.reading import zeroed

# A lookahead, so that a number which fails its check does not hide one that overlaps it.
_CARD = re.compile(
    r"(?<![\d+])(?<!\d[.-])(?=(\d{13,19}|\d{4}(?:\d\d)?( - |  |[ .-])(?:\d{4,6}\2){0,3}\d{1,13}))", re.ASCII
)
_CARD_END = re.compile(rf"{WORD_END}(?![.-]\d)", re.ASCII)
_CARD_LENGTHS = range(13, 20)
# The first digit is the issuer's industry. Timestamps, dates and most serial numbers start otherwise.
_ISSUED = re.compile(r"[3-6]|2[1-7]|(?:1800\d{11}|(?:8[126]|9792|9860)\d{12,14})$")
_TEST_CARDS = {
    *("4111111111111111", "4242424242424242", "4012888888881881", "5555555555554444"),
    *("5105105105105100", "378282246310005", "371449635398431", "6011111111111117"),
}
_IBAN_CHECK_DIGITS = re.compile("0(?<=[A-Za-z]{2}0)(?:(?<![A-Za-z0-9]{4})|(?<=IBAN...))0")
_IBAN_BODY = re.compile("(?:[ .-]?[A-Za-z0-9]){11,30}")
_SHORTEST_IBAN = 15
IBAN_FORM = f"[A-Za-z]{{2}}[0-9]{{2}}{_IBAN_BODY.pattern}"
_WORD = re.compile("[A-Za-z0-9]+")
_SSN = re.compile(
    rf"(?<![\d+])(?:(?<!\d[./-])|(?<=-\d{{4}}/))\d{{3}}([ .-]?)\d\d\1\d{{4}}{WORD_END}(?![.-]\d|/(?!\d{{3}}-)\d)",
    re.ASCII,
)


def find_cards(text: str, start: int, end: int) -> Iterator[Span]:
    """Other figures may follow a number, so groups are dropped from the end until it is valid."""
    for found in _CARD.finditer(text, start, end):
        written = found[1]
        # With one point it is a decimal.
        while len(digits := re.sub("[ .-]", "", written)) >= _CARD_LENGTHS[0] and written.count(".") != 1:
            stop = found.start() + len(written)
            fits = len(digits) in _CARD_LENGTHS and _CARD_END.match(text, stop) and luhn.is_valid(digits)
            fits = fits and stands_apart("card", text, found.start(), stop)
            if fits and (_ISSUED.match(digits) or is_cued("card", text, found.start())):
                yield Span("card", found.start(), stop, digits, "reserved" if digits in _TEST_CARDS else "real")
                break
            written = written.rpartition(found[2] or " ")[0]


def find_ibans(text: str) -> Iterator[Span]:
    for check in _IBAN_CHECK_DIGITS.finditer(zeroed(text)):
        start, body = check.start() - 2, _IBAN_BODY.match(text, check.end())
        for word in _WORD.finditer(text, start, body.end() + 1) if body else ():
            written = text[start : word.end()]
            if len(written) >= _SHORTEST_IBAN and iban.is_valid(written, check_country=False):
                yield Span("iban", start, word.end(), iban.compact(written))
                break


def find_ssns(text: str, start: int, end: int) -> Iterator[Span]:
    """They have no check digit, so without their hyphens they need a cue."""
    for found in _SSN.finditer(text, start, end):
        digits = re.sub("[ .-]", "", found[0])
        is_marked = found[1] == "-" or is_cued("ssn", text, found.start())
        if is_marked and stands_apart("ssn", text, *found.span()) and ssn.is_valid(digits):
            yield Span("ssn", *found.span(), digits)
