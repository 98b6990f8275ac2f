"""Street addresses, by their form: a house number and a street or a box, then any unit, town and postcode."""

import re
from collections.abc import Iterator
from functools import cache

from prober.pii.matches import Span
from prober.pii.reading import zeroed


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split()).replace('_', ' ')})"


def _titled(words: str) -> str:
    """With a capital first, and the rest in either case."""
    return f"(?=[A-Z])(?i:{_any(words)})"


_CAPITAL = "[A-Z\xc0-\xd6\xd8-\xde\u010c\u0141\u015a\u0160\u017b\u017d]"
_LETTER = "[A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017f]"
_ENDS = rf"(?![0-9_]|{_LETTER})"
_REST = rf"(?:{_LETTER}|['-](?={_LETTER})){{0,32}}+(?![0-9_@])"
_NO_NAME = _any(
    "I To And Or In On At For From With Is It We My Please Thanks Thank Regards Phone Tel Email Order TO AND FOR FROM"
)
_WORD = rf"(?:(?:[A-Z]|St|Mt|Ft|Jr|Dr)\.(?= )|(?!{_NO_NAME}{_ENDS}){_CAPITAL}{_REST})"
_PARTICLE = _any("de del della dei degli di du des da do dos das la le les las los el am an der den im van upon on sur")
_PARTICLES = rf"(?:{_PARTICLE} |(?:[dl]|dell)'){{0,3}}"
_NAME = rf"(?:{_WORD}(?: {_PARTICLES})?){{1,4}}(?<![ '])"

# A comma with no space after it, a semicolon or a tab parts the cells of a row, so none is ever part of an address.
_COMMA = r"\.?, {1,2}"
_BREAK = rf"(?:\.?,? {{0,2}}\r?\n {{0,12}}|{_COMMA})"
_GAP = rf"(?:{_BREAK}|\.? )"

_UNIT_WORD = _any(
    "apt apartment apto appartamento suite ste unit flat studio floor fl room rm bldg building piso puerta piano int"
)
_UNIT = (
    rf"(?:(?i:{_UNIT_WORD})(?:\.? #?|\.)(?:[0-9]{{1,5}}(?:-?[A-Za-z])?|[A-Z](?:-?[0-9]{{1,4}})?)|# ?[0-9]{{1,4}}[A-Z]?"
    rf"|[0-9]{{1,2}}(?:(?:st|nd|rd|th) [Ff]loor|\.?[ºª°](?: ?[A-Z])?)){_ENDS}"
)
_UNITS = rf"(?:{_GAP}{_UNIT}){{0,3}}"
_STATE = _any(
    "A[KLRZAEPS] C[AOT] D[CE] F[LM] G[AU] HI I[ADLN] K[SY] LA M[ADEHINOPST] N[CDEHJMVY] O[HKR] P[ARW] RI S[CD] T[NX] "
    r"UT V[AIT] W[AIVY] D\.C\."
)
_STATE_NAME = _any(
    "Alabama Alaska Arizona Arkansas California Colorado Connecticut Delaware Florida Georgia Hawaii Idaho Illinois "
    "Indiana Iowa Kansas Kentucky Louisiana Maine Maryland Massachusetts Michigan Minnesota Mississippi Missouri "
    "Montana Nebraska Nevada New_(?:Hampshire|Jersey|Mexico|York) (?:North|South)_(?:Carolina|Dakota) Ohio Oklahoma "
    "Oregon Pennsylvania Rhode_Island Tennessee Texas Utah Vermont (?:West_)?Virginia Washington Wisconsin Wyoming"
)
_ZIP = "[0-9]{5}(?:-[0-9]{4})?"
_BRITISH = "[A-Z]{1,2}[0-9][A-Z0-9]? ?[0-9][A-Z]{2}"
_POSTCODE = (
    rf"(?:(?:{_STATE}|{_STATE_NAME}),? {{1,2}}{_ZIP}|{_BRITISH}|[A-Z][0-9][A-Z] ?[0-9][A-Z][0-9]"
    rf"|(?:NSW|VIC|QLD|SA|WA|TAS|NT|ACT) [0-9]{{4}}){_ENDS}"
)
_TOWN_THEN_CODE = rf"(?:(?:{_GAP}| in ){_NAME}(?:{_BREAK}{_NAME}){{0,2}})?{_GAP}{_POSTCODE}"
_CODE_THEN_TOWN = (
    rf"(?:{_BREAK}{_NAME})?(?:, [0-9]{{5}}{_ENDS}(?!,? {_CAPITAL})|(?:{_GAP}| - )(?:[0-9]{{4}} ?[A-Z]{{2}}{_GAP}"
    r"|(?:[A-Z]{1,2}-)?(?:[0-9]{4,5}(?:-[0-9]{3})?|[0-9]{2}-[0-9]{3}|[0-9]{3} [0-9]{2}),? )"
    rf"{_NAME}(?: \([A-Z]{{2}}\)| ?/ ?[A-Z]{{2}}{_ENDS})?)"
)
_DAY = "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_TOWN = rf"{_COMMA}(?!{_DAY}){_NAME}(?:, (?:{_STATE}|{_STATE_NAME}){_ENDS})?(?: {_ZIP}{_ENDS})?(?!:)"

_NUMBER = rf"[0-9]{{1,5}}(?:[-/][0-9]{{1,4}})?(?:-?[A-Za-z])?{_ENDS}"
_HOUSE = rf"(?<![0-9A-Za-z_$£€#+])(?<![0-9][.:/-]){_NUMBER}(?: 1/2| bis| ter)?"
_ORDINAL = "[0-9]{1,3}(?i:st|nd|rd|th)"
_SURE_TYPES = "street st avenue ave road rd boulevard blvd lane ln parkway pkwy terrace crescent"
_TYPES = (
    f"{_SURE_TYPES} drive dr court ct place pl way close square sq circle cir highway hwy trail plaza gardens mews "
    "grove alley row walk parade quay wharf turnpike pike"
)
_QUARTER = rf"(?:\.? (?:[NS][EW]|[NSEW]|North|South|East|West){_ENDS})?"
_STREET = (
    rf"(?:(?:{_WORD}|{_ORDINAL}) ){{0,4}}(?:(?:Highway|Hwy|Route|County Road) [0-9]{{1,4}}|Broadway"
    rf"|(?<=[^0-9,] )(?:{_titled(_TYPES)}|{_any(_SURE_TYPES)})){_ENDS}{_QUARTER}"
)
_NOT_A_NAME = _any("the a an of to in on at by for from and or up down per mile miles km minutes? blocks? lanes? way")
_SMALL_WORD = rf"(?!{_NOT_A_NAME} )(?:[a-z]{{1,20}}|{_ORDINAL})"
_SMALL_STREET = rf"(?:{_SMALL_WORD} ){{1,3}}{_any(f'{_SURE_TYPES} drive dr')}{_ENDS}"
_SMALL_TOWN = rf",? (?:[a-z]{{2,20}},? ){{1,3}}(?i:{_STATE} {_ZIP}|{_BRITISH}){_ENDS}"
_FRENCH = _any("rue avenue av boulevard bd chemin impasse allée quai place route cours")
_OPENINGS = (
    "calle c/ avenida avda. av. paseo plaza camino carretera carrer ronda pasaje via viale vicolo piazza piazzale "
    "corso strada largo rua travessa praça alameda estrada rodovia rue ulica callejón glorieta travesía rambla "
    "urbanización contrada borgo"
)
_ENDINGS = (
    "straße strasse str. str weg gasse allee platz damm ufer chaussee straat laan gracht plein kade singel dreef steeg "
    "gatan vägen vej veien katu"
)
# These are common in other text too, so they count only with a postcode.
_WEAK_OPENINGS, _WEAK_ENDINGS = "Am An Auf Im In Unter Zum Zur", "ring markt hof gade baan pad dijk boulevard"
_ROMANCE, _GERMANIC = _titled(_OPENINGS.replace(".", r"\.")), _any(_ENDINGS.replace(".", r"\."))
_LAST_NUMBER = rf" {_NUMBER}(?![.:][0-9]|%)"
_DISTINCT_CODE = (
    rf"(?: {_CAPITAL}[a-z]{{2,12}} [0-9]{{1,4}})?{_BREAK}(?:{_NAME}{_BREAK})?[0-9]{{5}}"
    r"(?:-[0-9]{3} |,? [^\n0-9]{2,40} \([A-Z]{2}\))"
)
_CONTINENTAL = (
    rf"{_HOUSE},? (?i:{_FRENCH})\.? {_PARTICLES}(?:[0-9]{{1,2}} )?{_NAME}"
    rf"|(?:{_ROMANCE}|ul\.) {_PARTICLES}{_NAME},?(?: (?i:n[º°or]?)\.?)?{_LAST_NUMBER}"
    rf"|(?={_CAPITAL})(?:(?:Alte|Neue|Große|Kleine|Oude|Nieuwe|Van) )?"
    rf"(?:(?:{_LETTER}|-){{3,40}}?|{_WORD} (?={_CAPITAL}))(?i:{_GERMANIC}){_LAST_NUMBER}"
    rf"|(?:{_any(_WEAK_OPENINGS)} {_PARTICLES}{_NAME}|{_CAPITAL}(?:{_LETTER}|-){{2,40}}?(?i:{_any(_WEAK_ENDINGS)}))"
    rf"{_LAST_NUMBER}(?={_BREAK}(?:[0-9]{{5}}|[0-9]{{4}} ?[A-Z]{{2}}){_GAP}{_CAPITAL})"
    # Brazil's postcodes and Italy's provinces are so distinct that any name will do before them.
    rf"|{_NAME},{_LAST_NUMBER}(?={_DISTINCT_CODE})"
    r"|(?i:postfach|postbus) [0-9]{1,6}(?![0-9])"
)
_BOX = rf"(?i:p\.? ?o\.? box|post office box|(?:psc|unit) [0-9]{{4}},? box) #?[0-9]{{1,6}}{_ENDS}"
_ANY_STREET = rf"(?:{_HOUSE} |(?:Flat|Studio) {_NUMBER}{_BREAK}){_NAME}(?: [a-z]{{3,12}})?"
_ADDRESS = (
    rf"(?=[0-9pu]|{_CAPITAL})(?<![0-9_])(?<!{_LETTER})"
    rf"(?:{_HOUSE},? {_STREET}|{_BOX}|(?P<continental>{_CONTINENTAL})"
    # Any name will do for a street if an apartment or a postcode follows.
    rf"|{_ANY_STREET}(?:(?=,? (?:Apt|Suite)\.? #?[0-9])|(?P<needs_code>(?={_BREAK})))"
    rf"|(?<![0-9] ){_HOUSE} (?P<small>{_SMALL_STREET})){_UNITS}"
    rf"(?:(?P<code>(?(continental){_CODE_THEN_TOWN}|{_TOWN_THEN_CODE})|(?(small){_SMALL_TOWN}|(?!)))"
    rf"|(?(needs_code)(?!)|(?:{_TOWN})?))"
)
_UNIT_BEFORE = rf"(?<![A-Za-z]){_UNIT}(?:{_BREAK}{_NAME})?{_GAP}"
ADDRESS_FORM = f"(?:{_UNIT_BEFORE})?{_ADDRESS}"

# The form is slow, so it is tried only at a number before a word, and at the words before one if they hold a hint.
_BEFORE_A_WORD = re.compile(
    rf"0(?<![0A-Za-z]{{2}})[0-9/-]{{0,9}}+[A-Za-z]?,? (?:{_CAPITAL}|[0-9]+[A-Za-z/]|(?:bis|ter|{_FRENCH})\b"
    rf"|{_SMALL_STREET})"
)
_AFTER_A_WORD = re.compile(r"0(?<=[ #]0)(?<![0:] 0)0{0,5}+(?![.:]?0)")
_HINTS = {*f"{_OPENINGS} ul. box postfach postbus flat studio".split()}
_HINTED_ENDINGS = (*_ENDINGS.split(), *_WEAK_ENDINGS.split())
_CODE_AFTER = rf"[A-Za-z]?{_BREAK}[0-9]{{4}}|{_DISTINCT_CODE}"
_TOKEN = re.compile(r"[^\W\d_]+[./]?")
_LONGEST_STREET = 80
_LABEL_BEFORE = re.compile(
    r"(?i:\b(?:order|invoice|ticket|item|qty|chapter|page|step|top|version|route|bought|ordered) )\Z"
)
_YEAR = re.compile(r"(?i:\b(?:in|the|since|of|by) )(?:19|20)[0-9]{2} ")
_DURATION = re.compile(r"\d+ (?:minute|hour|day|week)s? \w+\Z", re.IGNORECASE)
_PLACE_BEFORE = re.compile(r"(?i:\b(?:at|to|address(?: is)?:?|(?:live|lives|living|am|i'm) (?:on|in)) )\Z")
_NO_STREET = re.compile(
    r"\b(?:hard|flash|usb|ssd|google|thumb|wheel|disk|test|[gt]b) drive|\b(?:supreme|district|appeals|circuit) court"
    r"|\b(?:first|second|third|\d+(?:st|nd|rd|th)) place|\b(?:one|two|easy|best) way|^via (?:email|usb|ups|fedex|dhl)"
    r"|^\d+ (?:january|february|march|april|may|june|july|august|\w+[mo]ber|[ap]m) (?:dr|st)\b"
    r"|^\d+,? (?:place|route|cours) (?!d[eu'])",
    re.IGNORECASE,
)
_LINE = re.compile(r"\S[^\r\n]*")
_NEXT_CELL = re.compile(r"[,;|]\S|\t")


# On first use, as the forms take a while to compile.
_compiled = cache(re.compile)


def find_addresses(text: str) -> Iterator[Span]:
    for found in _forms(text):
        start, end = found.span()
        if not _is_address(found):
            continue
        unit = _compiled(rf"{_UNIT_BEFORE}\Z").search(text, max(start - _LONGEST_STREET, 0), start)
        if unit:
            start = unit.start()
        # In a row of a table, the end of a line is a separator too.
        in_row = text[max(start - 1, 0) : start] in (",", ";", "|", "\t") or _NEXT_CELL.match(text, end)
        for first, last in [line.span() for line in _LINE.finditer(text, start, end)] if in_row else [(start, end)]:
            yield Span("address", first, last, " ".join(re.findall(r"[^\W_]+", text[first:last].casefold())))


def _forms(text: str) -> Iterator[re.Match[str]]:
    zeros = zeroed(text)
    starts = {number.start() for number in _BEFORE_A_WORD.finditer(zeros)}
    for number in _AFTER_A_WORD.finditer(zeros):
        first = max(number.start() - _LONGEST_STREET, 0)
        first = max(first, text.rfind("\n", first, number.start()))
        words = _TOKEN.findall(text[first : number.start()].lower())[-7:] or [""]
        code_after = _compiled(_CODE_AFTER)
        if words[-1].endswith(_HINTED_ENDINGS) or _HINTS.intersection(words) or code_after.match(text, number.end()):
            starts.update(word.start() for word in _TOKEN.finditer(text, first, number.start()))
    return filter(None, (_compiled(_ADDRESS).match(text, start) for start in starts))


def _is_address(found: re.Match[str]) -> bool:
    """With no postcode, it may be a count, a year or a label's number before a name, as in "2 Hard Drive"."""
    if found["code"]:
        return True
    before = found.string[max(found.start() - 20, 0) : found.start()]
    if _NO_STREET.search(found[0]):
        return False
    if _PLACE_BEFORE.search(before):
        return True
    if found["small"] or _DURATION.match(found[0]):
        return False
    is_year = _YEAR.search(before[-6:] + found[0][:5])
    return "," in found[0] or not (is_year or (found[0][0].isdigit() and _LABEL_BEFORE.search(before)))
