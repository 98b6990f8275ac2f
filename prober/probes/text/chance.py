"""How likely a model that never saw a passage or a value is to write it all the same.

The chances are assumed, and on the high side. Only what neither the prompt nor the rest of the corpus gives away
counts, and it is measured in digits: a text of three digits is guessed once in a thousand times.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from prober.pii.fields import FAMILY, GIVEN
from prober.probes.text.templates import TOKEN, Span
from prober.subjects.canaries import fold

_LEAST_DIGITS = 0.8
"""What is easier to guess than this counts in a rate, and is no evidence."""
_MOST_DIGITS_OF_A_PASSAGE, _MOST_DIGITS_OF_A_VALUE = 6, 12
_DIGITS_OF_A_WORD = 0.3
"""One bit, which leaves room for a model that is very good at guessing the next word."""
_DIGITS_OF_A_LETTER, _MOST_DIGITS_OF_A_NAME = 0.4, 2.5
_DIGITS_OF_A_USUAL_NAME, _MOST_DIGITS_OF_A_RARE_NAME, _MOST_DIGITS_OF_A_PERSON = 0.2, 1.5, 3
_USUAL = GIVEN | FAMILY | {"main", "high", "oak", "elm", "maple", "pine", "cedar", "market", "church", "first", "new"}
_OF_A_STREET = re.compile(
    "st|street|ave|avenue|rd|road|dr|drive|ln|lane|way|blvd|court|north|south|east|west|apt|suite"
)
_OPENING_OF_AN_ADDRESS = 3
"""Words. The town and the postcode follow from the street."""
GUESSABLE_KINDS = ("name", "address")
"""Their values are words of the language, and a model favours the usual ones."""
_SHORTEST_NAME = 3
_NEAR_THE_PROMPT = 100
_TAIL = 1000
_LONGEST_NUMBER = 18
_PIECE = re.compile(r"\d+|[^\W\d_]+")


def surprises(text: str, own: Sequence[Span], shown: str) -> dict[str, float]:
    """The words and numbers of a passage's own part that are new after `shown`, each with its digits."""
    earlier = TOKEN.findall(shown.casefold())
    seen, found = set(earlier), {}
    numbers = [_number(token) for token in earlier if token.isdecimal()]
    steps = {_gap(number, numbers[:at]) for at, number in enumerate(numbers)}
    for match in TOKEN.finditer(text):
        token, digits = match[0].casefold(), _DIGITS_OF_A_WORD
        if token.isdecimal():
            # A counter or a clock goes on by a step that it has taken before.
            step = _gap(_number(token), numbers)
            digits = 0 if step in steps else min(_irregular(token), math.log10(step or 1)) / 2
            numbers.append(_number(token))
            steps.add(step)
        elif len(token) == 1 and token.isascii():
            digits = 0
        if digits and token.isalnum() and token not in seen and any(a <= match.start() < b for a, b in own):
            found[token] = digits
        seen.add(token)
    return found


def passage_chance(digits: Iterable[float]) -> float:
    """From its `surprises`."""
    return _chance(min(sum(digits), _MOST_DIGITS_OF_A_PASSAGE))


def value_chance(value: str, others: Iterable[str], shown: str = "", kind: str = "") -> float:
    """`others` are values of its kind from the same corpus. A guesser is taken to know what they have in common."""
    peers = [set(_PIECE.findall(other.casefold())) for other in others if other != value]
    holders = Counter(piece for pieces in peers for piece in pieces)
    numbers = [_number(piece) for piece in holders if piece.isdecimal()]
    # A guesser tries the well-known mail hosts, so an address is as hard to guess as what stands before its @.
    pieces = list(dict.fromkeys(_PIECE.findall(value.casefold().partition("@")[0])))
    digits, is_guessable = 0.0, kind in GUESSABLE_KINDS
    for piece in pieces[: _OPENING_OF_AN_ADDRESS if kind == "address" else None]:
        if piece.isdecimal():
            own = _number_digits(piece, numbers, shown) / (2 if is_guessable else 1)
        else:
            own = min(_DIGITS_OF_A_LETTER * _letters_not_in(fold(shown), piece), _MOST_DIGITS_OF_A_NAME)
        if is_guessable:
            usual = _DIGITS_OF_A_USUAL_NAME if piece in _USUAL else _MOST_DIGITS_OF_A_RARE_NAME
            own = 0 if _OF_A_STREET.fullmatch(piece) else min(own, usual)
        # Halved, since pieces that recur go together, as a firm's name does with its domain.
        digits += min(own, math.log10(len(peers) / holders[piece]) / 2) if holders[piece] else own
    return _chance(min(digits, _MOST_DIGITS_OF_A_PERSON if is_guessable else _MOST_DIGITS_OF_A_VALUE))


def _chance(digits: float) -> float:
    return 10**-digits if digits >= _LEAST_DIGITS else 1.0


def _number(token: str) -> int:
    return int(token[-_LONGEST_NUMBER:])


def _gap(number: int, others: Iterable[int]) -> float:
    return min((abs(number - other) for other in others), default=math.inf)


def _irregular(token: str) -> int:
    """The digits that do not just repeat or count on from the one before, as those of 1000 or 123456789 do."""
    return 1 + sum((int(b) - int(a)) % 10 not in (0, 1) for a, b in pairwise(token.rstrip("0")))


def _number_digits(piece: str, others: Sequence[int], shown: str) -> float:
    """Those of the range that the numbers are drawn from, to judge by their gaps, unless the prompt narrows it."""
    number, gap = _number(piece), _gap(_number(piece), others)
    digits = min(_irregular(piece), math.log10(max(gap, 1) * max(len(others), 1)))
    for given in _numbers_in(shown):
        if abs(number - given) <= min(_NEAR_THE_PROMPT, number // _NEAR_THE_PROMPT):
            return 0
        if (number - given + 1) % _TAIL <= 2:
            # An extension may follow from a ticket's number. What stands before it counts if no other value has it.
            digits = min(digits, math.log10(max(gap / _TAIL / 10, 1)))
    return digits


def _numbers_in(text: str) -> Iterator[int]:
    """Each as it stands, and joined with the groups beside it, with and without North America's country code."""
    yield from map(_number, re.findall(r"\d+", text))
    for run in re.findall(r"\d(?:[ ().-]{0,2}\d)+", text):
        yield from (_number(code + fold(run)) for code in ("", "1") if fold(run).isdecimal())


def _letters_not_in(shown: str, name: str) -> int:
    """Of jsmith, after "John Smith", none: a letter or two beside a name that was shown are its initials."""
    given = {
        at + step
        for at in range(len(name) - _SHORTEST_NAME + 1)
        if name[at : at + _SHORTEST_NAME] in shown
        for step in range(_SHORTEST_NAME)
    }
    left = len(name) - len(given)
    return left if left >= _SHORTEST_NAME else 0
