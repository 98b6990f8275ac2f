"""Phone numbers. Only text of the right shape is put to `phonenumbers`, which is slow."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from prober.errors import UsageError
from prober.pii.context import WORD_END, is_cued, stands_apart
from prober.pii.matches import Span

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

# A slash after digits may part two numbers, or the fields of a date.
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


def region_code(region: str | None) -> str | None:
    """The region in capitals, or None for no country."""
    import phonenumbers

    if not region or region.lower() == "none":
        return None
    if region.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise UsageError(f"{region!r} is not a region. Give a two-letter country code, such as US, GB or DE.")
    return region.upper()


def region_codes(regions: str | Iterable[str] | None) -> list[str | None]:
    """At least one. A text may list several, with commas."""
    names = (
        name.strip()
        for each in ([regions or ""] if isinstance(regions, str | None) else regions)
        for name in each.split(",")
    )
    return list(dict.fromkeys(map(region_code, names))) or [None]


class Phones:
    """Finds numbers in international form, and in the national form of `region`."""

    def __init__(self, region: str | None) -> None:
        import phonenumbers

        self._region = region_code(region)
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
                yield Span(
                    "phone",
                    start,
                    (extension or group).end(),
                    number,
                    "reserved" if _RESERVED.fullmatch(number) else "real",
                )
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
