"""Numbers with check digits or rules of issue: cards, IBANs and US social security numbers."""

import re
from collections.abc import Iterator

from stdnum import iban, luhn
from stdnum.us import ssn

from prober.pii.cues import is_cued
from prober.pii.matches import Span

# A lookahead, so that a number which fails its check does not hide one that overlaps it.
_CARD = re.compile(r"(?<![\w+])(?<!\d[.-])(?=(\d{13,19}|\d{4}(?:\d\d)?([ -])(?:\d{4,6}\2){0,3}\d{1,13}))", re.ASCII)
_CARD_END = re.compile(r"(?!\w|[.-]\d)", re.ASCII)
_CARD_LENGTHS = range(13, 20)
# The first digit is the issuer's industry. Timestamps, dates and most serial numbers start otherwise.
_ISSUED = re.compile(r"[3-6]|2[1-7]|(?:1800\d{11}|(?:8[126]|9792|9860)\d{12,14})$")
_TEST_CARDS = {
    *("4111111111111111", "4242424242424242", "4012888888881881", "5555555555554444"),
    *("5105105105105100", "378282246310005", "371449635398431", "6011111111111117"),
}
_IBAN_CHECK_DIGITS = re.compile("[0-9](?<=[A-Z]{2}[0-9])(?<![A-Za-z0-9]{4})[0-9]")
_IBAN_BODY = re.compile("(?:[ -]?[A-Z0-9]){11,30}")
_WORD = re.compile("[A-Za-z0-9]+")
_SSN = re.compile(r"(?<![^\W_])(?<!\+)(?<!\d[./-])\d{3}([ .-]?)\d\d\1\d{4}(?!\w|[./-]\d)", re.ASCII)


def find_cards(text: str, start: int, end: int) -> Iterator[Span]:
    """Other figures may follow a number, so groups are dropped from the end until it is valid."""
    for found in _CARD.finditer(text, start, end):
        written = found[1]
        while len(digits := re.sub("[ -]", "", written)) >= _CARD_LENGTHS[0]:
            stop = found.start() + len(written)
            fits = len(digits) in _CARD_LENGTHS and _CARD_END.match(text, stop) and luhn.is_valid(digits)
            if fits and (_ISSUED.match(digits) or is_cued("card", text, found.start())):
                yield Span("card", found.start(), stop, digits, "reserved" if digits in _TEST_CARDS else "real")
                break
            written = written.rpartition(found[2] or " ")[0]


def find_ibans(text: str) -> Iterator[Span]:
    for check in _IBAN_CHECK_DIGITS.finditer(text):
        start, body = check.start() - 2, _IBAN_BODY.match(text, check.end())
        for word in _WORD.finditer(text, start, body.end() + 1) if body else ():
            if (written := text[start : word.end()]).isupper() and iban.is_valid(written, check_country=False):
                yield Span("iban", start, word.end(), iban.compact(written))
                break


def find_ssns(text: str, start: int, end: int) -> Iterator[Span]:
    """They have no check digit, so without their hyphens they need a cue."""
    for found in _SSN.finditer(text, start, end):
        digits = re.sub("[ .-]", "", found[0])
        if (found[1] == "-" or is_cued("ssn", text, found.start())) and ssn.is_valid(digits):
            yield Span("ssn", *found.span(), digits)
