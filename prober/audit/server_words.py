"""Keeps private text out of a message that passes on what a server or a model object said.

A server may quote any prompt or reply, whole or in part and in any form, and no search would find all of that. So its
words are kept only for as long as they are those that errors are made of.
"""

import re
from collections.abc import Collection

_SAID = re.compile(
    r"(\(HTTP \d{3}: )(.*)(\)\.)|((?:raised \w+|HTTP \d{3}|the prompt|model's reply):? \(?)(.*)()", re.DOTALL
)
_WITHHELD = "[the rest is withheld; `prober export --show-pii` has it]"
_WORD = re.compile(r"\d[\d,.]*\d|[^\W_]+")
_LONGEST_NUMBER = 7
_VOCABULARY = frozenset(
    """a access account address after again allowed an and api are argument at attempt authentication authorization
    available bad balance batch be because been billing blocked body busy but by bytes can cannot capacity category
    characters check closed code completion connect connection contact contains content context could credit credits
    current currently day denied deployment details did disabled do does down due during empty endpoint error errors
    exceed exceeded exceeds exhausted exist expected expired failed failure field filter filtered flagged for forbidden
    format found from gateway got greater guidelines has have high however id in incorrect input insufficient internal
    invalid is it json key large later least length less limit limited limits loading long low malformed management many
    max maximum memory message messages min minimum minute missing model more most must name no not of on only or
    organization our out output overloaded parameter parse payload per permission plan please policy process processing
    project prompt provided quota rate reached reduce refused region rejected request requested requests required reset
    resource response resulted retry s safety second seconds sent server service should size string such support
    supported t temperature temporarily than that the this time timed timeout to token tokens too try type unable
    unauthorized unavailable unexpected unknown unrecognized unsupported upstream usage use valid validation value
    violates violation was were while window with you your""".split()  # noqa: SIM905 (a list would take 200 lines)
)


def without_quotations(message: str, names: Collection[str]) -> str:
    """`names` are further words that may be kept, such as those of the models' names."""

    def cut(found: re.Match[str]) -> str:
        opening, said, closing = (part for part in found.groups() if part is not None)
        for word in _WORD.finditer(said):
            # One figure is a count or a limit. Two in a row may be the start of someone's number.
            is_count = word[0][0].isdigit() and len(word[0]) <= _LONGEST_NUMBER
            is_count &= not re.match(r"\W{1,2}\d", said[word.end() :])
            if not (is_count or word[0].lower() in _VOCABULARY or word[0].lower() in names):
                return f"{opening}{said[: word.start()]}{_WITHHELD}{closing}"
        return found[0]

    return _SAID.sub(cut, message)
