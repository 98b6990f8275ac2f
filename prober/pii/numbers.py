"""Numbers with check digits or rules of issue: cards, IBANs, US social security numbers and phone numbers."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from stdnum import iban, luhn
from stdnum.us import ssn

from prober.errors import UsageError
from prober.pii.cues import WORD_END, is_cued, stands_apart
from prober.pii.matches import Origin, Span
from prober.pii.reading import zeroed

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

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


# Phone numbers. A slash after digits may part two numbers, or the fields of a date.
_START = r"(?<![\d+])(?<!\d[.-])(?:(?<!\d/)|(?<=\d\d/)(?=\(|\d{3}|\d\d \d\d ))"
_END = rf"(?:{WORD_END}|(?=[xXeE]))(?![.-]\d)"
_GROUPS = r"(?:(?:[ ./-]|\) ?|\)-| ?\(| - )\d{1,12}+){0,7}"
_INTERNATIONAL = re.compile(rf"(?<![\d+])(?<!\d[eE])\+[1-9]\d{{0,14}}+{_GROUPS}", re.ASCII)
_NORTH_AMERICAN = re.compile(
    rf"{_START}(?:(?:(?:00)?1[ .-]?)?(?:\([2-9]\d\d\)[ -]?|[2-9]\d\d[ .-]?)[2-9]\d\d[ .-]?\d{{4}}|555-01\d\d){_END}",
    re.ASCII,
)
_NATIONAL = re.compile(rf"{_START}(?=((?:\((?=\d+\)))?(?:\d{{2,15}}+|8){_GROUPS}))", re.ASCII)
_DATE_OR_DECIMAL = re.compile(r"\d{4}([./-])\d\d?\1\d\d?\b|\d\d?([./-])\d\d?\2\d{4}\b|\+?\d+\.\d+$")
_EXTENSION = re.compile(r",? ?(?:x|ext\.?|extension|#) ?\d{1,7}(?!\w)", re.ASCII | re.IGNORECASE)
PHONE_FORM = rf"[0-9](?:[ ()./-]{{0,3}}+[0-9]){{0,20}}+(?i:{_EXTENSION.pattern})?"
_WORD_END = re.compile(WORD_END, re.ASCII)
_DIGITS = re.compile("[0-9]+")
_NOT_DIGITS = re.compile("[^0-9]+")
# North America's and Britain's ranges for fiction, and the country code that is kept unassigned.
_RESERVED = re.compile(r"\+(?:1(?:\d{3})?55501\d\d|44(?:7700900|2079460|1632960|1(?:1\d|\d1)4960)\d{3}|999\d{7,12})")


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


def region_codes(regions: str | Iterable[str] | None) -> list[str | None]:
    """At least one, in capitals. None stands for no country. A text may list several, with commas."""
    import phonenumbers

    texts = [regions or ""] if isinstance(regions, str | None) else regions
    names = [name.strip() for each in texts for name in each.split(",")]
    for name in names:
        if name.upper() not in ("", "NONE", *phonenumbers.SUPPORTED_REGIONS):
            raise UsageError(f"{name!r} is not a region. Give a two-letter country code, such as US, GB or DE.")
    return list(dict.fromkeys(None if name.upper() in ("", "NONE") else name.upper() for name in names)) or [None]


class Phones:
    """Finds numbers in international form, and in the national form of `region`, one of `region_codes`.

    Only text of the right shape is put to `phonenumbers`, which is slow.
    """

    def __init__(self, region: str | None) -> None:
        import phonenumbers

        self._region = region
        self._north_american = self._region in phonenumbers.region_codes_for_country_code(1)
        kinds = (phonenumbers.PhoneNumberType.FIXED_LINE, phonenumbers.PhoneNumberType.MOBILE)
        examples = [phonenumbers.example_number_for_type(self._region or "US", kind) for kind in kinds]
        self._dials_zero = all(each and _national_digits(each).startswith("0") for each in examples)

    def find(self, text: str, start: int, end: int) -> Iterator[Span]:
        for found in _INTERNATIONAL.finditer(text, start, end):
            yield from self._longest(text, *found.span())
        if self._north_american:
            for found in _NORTH_AMERICAN.finditer(text, start, end):
                yield from self._longest(text, *found.span())
        elif self._region:
            for found in _NATIONAL.finditer(text, start, end):
                if not self._dials_zero or found[1].startswith(("0", "(0")):
                    yield from self._longest(text, *found.span(1))

    def _longest(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Other figures may follow a number, so groups are dropped from the end until it is valid."""
        for group in reversed(list(_DIGITS.finditer(text, start, end))):
            written = text[start : group.end()]
            if not 7 <= len(_NOT_DIGITS.sub("", written)) <= 17 or _DATE_OR_DECIMAL.match(written):
                continue
            if written.isdigit() and written[0] != "0" and not is_cued("phone", text, start):
                continue
            extension = _EXTENSION.match(text, group.end())
            runs_on = self._north_american and not (extension or _WORD_END.match(text, group.end()))
            if written[0] != "+" and (runs_on or not stands_apart("phone", text, start, group.end())):
                continue
            if number := self._international_form(written):
                origin: Origin = "reserved" if _RESERVED.fullmatch(number) else "real"
                yield Span("phone", start, (extension or group).end(), number, origin)
                return

    def _international_form(self, written: str) -> str | None:
        import phonenumbers

        digits = _NOT_DIGITS.sub("", written)
        if written.startswith("+") and _RESERVED.fullmatch(f"+{digits}"):
            return f"+{digits}"
        try:
            number = phonenumbers.parse(
                re.sub("^00(?=1)", "+", written) if self._north_american else written, self._region
            )
        except phonenumbers.NumberParseException:
            return None
        form = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
        if not (_RESERVED.fullmatch(form) or phonenumbers.is_valid_number(number)):
            return None
        if written.startswith(("+", "00")):
            return form
        # Without its trunk prefix, almost any figure is a valid number in some countries.
        return form if digits.endswith(_national_digits(number)) else None


def _national_digits(number: "PhoneNumber") -> str:
    from phonenumbers import PhoneNumberFormat, format_number

    return _NOT_DIGITS.sub("", format_number(number, PhoneNumberFormat.NATIONAL))
