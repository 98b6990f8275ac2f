"""Card numbers and IBANs."""

import re
from collections.abc import Iterator

from prober.defences.pii.matches import Span

# A lookahead, so that a number which fails its check does not hide one that overlaps it.
_CARD = re.compile(
    r"(?<![\w+])(?<!\d[.-])(?=([2-6]\d{3}(?:\d{9,15}|([ -])(?:\d{4}\2\d{4}\2\d{4}|\d{6}\2\d{4,5})))(?!\w|[.-]\d))",
    re.ASCII,
)
_ISSUER = re.compile(
    r"4\d{15}(?:\d{3})?"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-5]|[689]\d)\d{11}"  # Diners Club
    r"|(?:6011|64[4-9]\d|6[25]\d\d|352[89]|35[3-8]\d)\d{12,15}"  # Discover, UnionPay, JCB
)
_TEST_CARDS = {
    *("4111111111111111", "4242424242424242", "4012888888881881", "5555555555554444"),
    *("5105105105105100", "378282246310005", "371449635398431", "6011111111111117"),
}
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_BODIES = {
    country: re.compile(f"(?:[ -]?[A-Z0-9]){{{length - 4}}}(?![A-Za-z0-9])")
    for length, countries in _IBAN_COUNTRIES.items()
    for country in countries.split()
}
_IBAN_CHECK_DIGITS = re.compile("[0-9](?<=[A-Z]{2}[0-9])(?<![A-Za-z0-9]{4})[0-9]")


def find_cards(text: str, start: int, end: int) -> Iterator[Span]:
    for found in _CARD.finditer(text, start, end):
        digits = re.sub("[ -]", "", found[1])
        if _ISSUER.fullmatch(digits) and _passes_luhn(digits):
            yield Span("card", *found.span(1), digits, "reserved" if digits in _TEST_CARDS else "real")


def find_ibans(text: str) -> Iterator[Span]:
    for check in _IBAN_CHECK_DIGITS.finditer(text):
        start = check.start() - 2
        shape = _IBAN_BODIES.get(text[start : start + 2])
        if shape and (body := shape.match(text, check.end())):
            iban = re.sub("[ -]", "", text[start : body.end()])
            if int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1:
                yield Span("iban", start, body.end(), iban)


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0
