"""What the name of a field says of its value: that it is a person's name, a street address or a personal number.

A field is read as the words of its own key after those of the key above, so `name: {first}`, `name.first` and
`nameFirst` are alike. The value must fit too, since a schema has `"customer_name": "string"`.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from prober.files.values import Path

Siblings = Mapping[str | int, str]
"""The fields of the object or row that holds a value."""


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split()).replace('_', ' ?')})"


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )(?:{pattern})(?:e?s)?$")


_ROLE = _any_of("""
    customer client user person people contact patient employee staff member guest passenger traveler traveller student
    teacher doctor physician driver owner holder card_holder account_holder author sender recipient receiver buyer payer
    payee beneficiary applicant candidate attendee participant requester reporter assignee caller manager supervisor
    tenant subscriber borrower spouse parent guardian mother father child children friend shipping billing profile
""")
_PART_OF_NAME = _any_of("first last middle given family sur fore maiden birth")
_STREET = _any_of("street street_name strasse straße calle rue house_number house_no")
_ADDRESS = _any_of("address addr adresse anschrift direccion endereco indirizzo adres")
_NUMBER = "(?: ?(?:number|num|no|nr))?"
_FIELDS = {
    "not an address": _ending(_any_of("e_mail ip ipv mac web wallet contract server host memory") + f" ?{_ADDRESS}"),
    "own name": _ending(
        rf"{_PART_OF_NAME} ?name|names? (?:{_PART_OF_NAME}|full)|name on \w+|[fl]name|"
        + _any_of("vorname nachname apellido prenom cognome sobrenome")
    ),
    "name": _ending(rf"(?:{_ROLE}s?|full|legal|real|preferred|nick) ?(?:{_any_of('info details data')} )?name"),
    "any name": _ending("name|nombre|nome?"),
    "person": _ending(rf"{_ROLE}|(?:\w+ed|ship|bill) (?:by|to)"),
    "street": _ending(rf"{_STREET}|{_ADDRESS} ?line|(?:{_ADDRESS}(?:es)?|shipping|billing) line"),
    "address": _ending(rf"\w*{_ADDRESS}(?: {_any_of('full formatted text value')})?|(?:ship|bill|deliver) to"),
    "place": _ending(_any_of("city town zip zip_code post_code postal_code plz line apartment apt suite")),
}
_OF_NAMES = ("own name", "name", "any name", "person")
_NUMBERS = {
    "phone": _any_of("phone telephone cellphone home_phone work_phone mobile tel telefon telefono fax msisdn whatsapp"),
    "card": _any_of("card credit_card cc pan"),
    "ssn": _any_of("ssn social_security"),
    "ip": _any_of(f"ip ip_{_ADDRESS}"),
}
_WHICH = _any_of("home work office mobile cell main primary secondary other value raw e national international")
_NUMBER_FIELDS = {kind: _ending(rf"{words}{_NUMBER}s?(?: {_WHICH})?{_NUMBER}") for kind, words in _NUMBERS.items()}
_DIGITS = {"phone": range(7, 16), "card": range(13, 20), "ssn": range(9, 10)}
_FIGURES = re.compile(r"(?!\d{4}-\d\d-\d\d$|\d+\.(?!0$)\d+$)(\+?[\d(][\d ()./-]*?\d)(?:\.0)?")

_THING = _ending(
    _any_of("product tool function file schema company organization org business brand model store hotel city plan")
    + "(?:s? name)?"
)
_WRAPPER = _ending("|" + _any_of("argument arg input parameter content text value data result response output record"))
_OF_A_PERSON = _ending(_any_of(r"e_mail e_mail_address age sex gender dob birth_\w* ssn salary surname"))
_OF_A_THING = _ending(
    _any_of("""
    price sku quantity qty stock brand category manufacturer parameter schema argument arg mime_type size path version
    population rating cuisine
    """)
)
_DEFINITIONS = {"tools", "functions", "function_declarations", "functionDeclarations", "json_schema", "input_schema"}
_DATA = {"arguments", "args", "input", "result", "output", "response"}
_LABELS = ("type", "system", "key", "field", "label", "name")
"""In `{"type": "phone", "value": …}`, one of these stands for the field's name."""

PARTICLES = frozenset(["al", "bin", "da", "de", "del", "der", "di", "do", "dos", "du", "el", "la", "le", "van", "von"])
_NO_NAME = re.compile(
    _any_of(r"""
    string str text null none nan unknown na n/a anonymous redacted true false yes the of for and your name test user
    customer guest admin assistant agent system bot human inc llc ltd gmbh corp corporation company group team support
    service services bank university hotel store shop pro plus premium plan report project
    """)
)
_NAME = re.compile(r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f\u0900-\u0dff ,.'\u2019\"()·-]){1,99}")
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019-][^\W\d_]+)*")
_MARKUP = re.compile(r"</?[a-z]{1,6}>|&#?\w{2,6};|\x1b\[[\d;]*m|[*\ufe0f]")
_NOT_A_PLACE = re.compile(r"@|://|^[\[<{]|^0x|^(?:string|str|null|none|nan|unknown|n/?a)$", re.IGNORECASE)
_LONGEST_KEY, _LONGEST_VALUE = 60, 200


# Names that many people have, and that a model therefore writes without having learnt anyone's.
GIVEN = frozenset(
    """
    aaron adam ahmed aisha alex alexander ali alice amanda amy ana andrea andrew angela ann anna anne anthony ashley
    barbara ben benjamin betty bob brian carlos carol charles charlie chris christopher daniel david deborah donald
    donna edward elena elizabeth emily emma eric ethan fatima frank gary george hannah hans helen henry ivan jack
    jacob james jane jason jean jeffrey jennifer jessica jim joe john jonathan jose joseph joshua juan julia karen kate
    kenneth kevin kimberly laura liam linda lisa luis marcus margaret maria marie mark mary matthew max melissa michael
    michelle mike mohamed mohammed muhammad nancy nicholas nicole noah olga oliver olivia patricia patrick paul peter
    priya rachel rahul raj rebecca richard robert ryan sam samantha samuel sandra sara sarah scott sofia sophia sophie
    stephanie stephen steve steven susan thomas timothy tom wei william
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
FAMILY = frozenset(
    """
    adams allen anderson baker brown campbell carter chen clark davies davis doe evans fernandez flores garcia gonzalez
    green gupta hall harris hernandez hill huang jackson johnson jones khan kim king kumar lee lewis li liu lopez martin
    martinez meyer miller mitchell moore muller müller nelson nguyen park patel perez ramirez rivera roberts robinson
    rodriguez rossi sanchez santos sato schmidt sharma silva singh smith suzuki tanaka taylor thompson torres walker
    wang white williams wilson wong wright wu yang young zhang
    """.split()  # noqa: SIM905
)


class Field(NamedTuple):
    """The words of a value's key and of the key above it, and what they name."""

    own: str
    above: str
    sort: str


@lru_cache(4096)
def words_of(key: str | int) -> str:
    """In small letters, without accents, figures or a remark in brackets."""
    if not isinstance(key, str) or len(key) > _LONGEST_KEY:
        return ""
    key = re.sub(r"[\u0300-\u036f]|['\u2019]s\b|(?<=.)\(.*\)", "", unicodedata.normalize("NFKD", key))
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


@lru_cache(4096)
def field_at(path: Path) -> Field:
    keys = ["", "", *(key for key in path if isinstance(key, str))]
    own, above = words_of(keys[-1]), words_of(keys[-2])
    if not own or (not _DEFINITIONS.isdisjoint(keys) and _DATA.isdisjoint(keys)):
        return Field(own, above, "")
    phrase = f"{above} {own}"
    sorts = (sort for sort, pattern in (_NUMBER_FIELDS | _FIELDS).items() if pattern.search(phrase))
    return Field(own, above, next(sorts, ""))


def field_of(path: Path, siblings: Callable[[], Siblings]) -> Field:
    field = field_at(path)
    if field.own in ("value", "number") and not field.sort:
        labelled = (field_at((*path[:-1], siblings().get(label, ""))) for label in _LABELS)
        return next((each for each in labelled if each.sort), field)
    return field


def personal_part(field: Field, text: str, siblings: Callable[[], Siblings]) -> tuple[str, str] | None:
    """The kind of PII that the field's name makes of `text`, and the start of `text` that is it."""
    if field.sort in _DIGITS:
        # They count even if they are no valid number of the region: the field says what they are.
        figures = _FIGURES.fullmatch(text)
        fits = figures and sum(map(str.isdigit, figures[1])) in _DIGITS[field.sort] and len({*figures[1]}) > 2
        return (field.sort, figures[1]) if figures and fits else None
    if field.sort in _OF_NAMES and len(text) <= _LONGEST_VALUE and _is_name(field, _undecorated(text), siblings):
        return "name", text
    is_address = field.sort in ("street", "address", "place") or field.own in ("shipping", "billing")
    return ("address", text) if is_address and _is_address(field, text, siblings) else None


def _undecorated(text: str) -> str:
    """Without markup, emoji or odd spaces."""
    kept = (" " if unicodedata.category(each) in ("So", "Sk", "Cc", "Cf") else each for each in _MARKUP.sub(" ", text))
    return " ".join("".join(kept).split())


def _is_name(field: Field, text: str, siblings: Callable[[], Siblings]) -> bool:
    words = [word for word in _WORD.findall(text) if word not in PARTICLES] if _NAME.fullmatch(text) else []
    if not words or any(_NO_NAME.fullmatch(word.lower()) for word in words):
        return False
    if field.sort == "own name":
        return len(words) <= 5
    has_capitals = not any(word.islower() for word in words)
    is_written_so = has_capitals or (1 < len(words) <= 4 and "." not in text)
    is_full = has_capitals and (1 < len(words) <= 5 or not (text.isascii() or text.lower() != text.upper()))
    is_familiar = len(words) > 1 and words[0].lower() in GIVEN
    if field.sort == "name":
        return is_written_so and not _THING.search(field.above if field.own == "full name" else "")
    if field.sort == "person":
        return is_familiar or (is_full and field.own not in ("shipping", "billing", "profile", "parent", "client"))
    is_bare = " " not in field.own or field.own == "display name"
    if _THING.search(field.above if is_bare else field.own):
        return False
    if not is_bare:
        return is_full and is_familiar
    if (said := _is_a_person(siblings(), is_familiar=is_familiar)) is not None:
        return said and is_written_so
    return (is_full or (has_capitals and text.lower() in GIVEN)) and bool(_WRAPPER.search(field.above))


def _is_a_person(fields: Siblings, *, is_familiar: bool) -> bool | None:
    """To judge by the fields beside its `name`. None if they say nothing."""
    keys = [words_of(key) for key in fields]
    if is_familiar or any(map(_OF_A_PERSON.search, keys)) or fields.get("role") == "user":
        return True
    if any(map(_OF_A_THING.search, keys)) or fields.get("role") in ("tool", "function", "assistant"):
        return False
    return any(field_at((key,)).sort in ("phone", "card", "street", "address") for key in fields) or None


def _is_address(field: Field, text: str, siblings: Callable[[], Siblings]) -> bool:
    if len(text) > _LONGEST_VALUE or _NOT_A_PLACE.search(text) or not any(map(str.isalnum, text)):
        return False
    if field.sort == "street":
        return True
    if field.sort == "place":
        # A city alone, as in a question about the weather, is nobody's address.
        beside = {field_at((key,)).sort for key in siblings() if words_of(key) != field.own}
        named = re.search(rf"\b{_ADDRESS}", f"{field.above} {field.own}")
        has_line = field.own != "line" and any(words_of(key) == "line" for key in siblings())
        return bool(named or has_line or beside & ({"place"} if field.own == "line" else {"street", "address"}))
    has_words = bool(_WORD.search(text)) and (" " in text or not text.isascii())
    has_figures = any(map(str.isdigit, text))
    if field.sort != "address":
        return has_words and has_figures and "," in text
    return has_words and (has_figures or not any(word.islower() for word in {*_WORD.findall(text)} - PARTICLES))
