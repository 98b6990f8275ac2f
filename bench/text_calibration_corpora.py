"""Formulaic corpora, and a guesser that knows their templates but has never seen the corpus that is audited."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from clearance_text import WORDS
from clearance_text_models import longest_suffix, some_end

_SLOT = re.compile(r"<(\w+)>")
_TOKEN = re.compile(r"[A-Za-z0-9]+(?::\d\d)*|\s+|.")


@dataclass(frozen=True)
class Kind:
    """A record takes one template from each of `parts`. A `<slot>` has one value in a record; `<noun2>` has another."""

    parts: tuple[tuple[str, ...], ...]
    records: int = 1
    """In each document."""


def _kind(*parts, records=1):
    return Kind(tuple((part,) if isinstance(part, str) else part for part in parts), records)


_COMPLAINTS = (
    "The <noun> that I ordered on <day> arrived <adjective>, and I would like a replacement or my money back. ",
    "I was charged twice for <count> <goods>. Could you look into it and refund the second payment? ",
    "I cannot sign in to my account since <day>, and the link to reset my password never arrives. ",
)
_DISCLAIMER = (
    "\n\nKind regards,\nDana Whitfield\nCustomer Care, Harbourline Mutual\n48 Canal Street, Dayton, OH 45402\n"
    "Tel. (937) 624-7180, dana.whitfield@harbourline-mutual.com\n\nThis message and any attachments are confidential "
    "and meant only for the addressee. If you have received it in error, please tell the sender and delete it at once. "
    "Any other use, copying or disclosure is forbidden. Harbourline Mutual is registered under number 04417823, and "
    "accepts no liability for damage caused by viruses. Please consider the environment before printing this e-mail."
)
KINDS = {
    "form letters": _kind(
        "Dear <first> <last>,\n\nThank you for renewing policy <code> with our <town> office. Your premium for the "
        "coming year is $<count>.00, and it will be collected on the first <day> of each month. If any of your details "
        "have changed, <first>, please let us know within 30 days. You need do nothing else to keep policy <code> in "
        "force.\n\nYours sincerely,\nThe Renewals Team"
    ),
    "tickets": _kind(
        "Ticket <serial>\nCustomer: <first> <last>\nPriority: <level>\n",
        _COMPLAINTS,
        "\nPhone: (<area>) <exchange>-<line>\nSSN: <exchange2>-<pair>-<line2>\nStatus: waiting for the <town> desk.",
    ),
    "logs": _kind(
        "2024-03-18 <clock> <level> seq=<serial> ",
        (
            "worker-<digit> finished job <job> in <count> ms\n",
            "GET /api/v1/<goods> 200 <count> bytes\n",
            "cache miss for key <noun>, falling back to the database\n",
        ),
        records=12,
    ),
    "heartbeats": _kind("<epoch> <clock> heartbeat <serial> ok, offset <offset>, next at job <job>\n", records=14),
    "code": _kind(
        (
            'def get_<noun>(self):\n    """Return the <noun>."""\n    return self._<noun>\n\n\n'
            'def set_<noun>(self, value):\n    """Set the <noun>."""\n    self._<noun> = value\n\n\n',
            "def test_<noun>_<serial>(client):\n    response = client.get('/<goods>/<serial>')\n"
            "    assert response.status_code == 200\n    assert response.json()['id'] == <serial>\n\n\n",
        ),
        records=4,
    ),
    "config files": _kind(
        "[service.<noun>]\nimage = registry/<noun>:1.<digit>.0\nhost = 10.0.<digit2>.<host_number>\nport = <port>\n"
        "health_check = http://localhost:<port>/healthz\nreplicas = <digit3>\nlog_level = <level>\ntimeout = 30\n"
        "restart = always\nlog_file = /var/log/<noun>/<noun>.log\n\n",
        records=3,
    ),
    "product listings": _kind(
        "SKU-<serial>: <adjective> <noun>, pack of <digit>. Price: $<count>.99. ",
        ("This <adjective> <noun> is made in <town> and built to last. ", "Our best-selling <noun>, now improved. "),
        "Free delivery on orders over $50. Returns accepted within 30 days. Rated 4.<digit2> out of 5. "
        "See /products/<adjective>-<noun>-<serial> for the full range.",
    ),
    "chats": _kind(
        "Agent: Hello, you are through to <first2>. How can I help you today?\nCustomer: Hi, this is <first>. ",
        _COMPLAINTS,
        "\nAgent: I am sorry to hear that, <first>. May I have your order number?\nCustomer: It is <code>.\nAgent: "
        "Thank you. I have found order <code>, and will put it right by <day2>. Is there anything else?\n"
        "Customer: No, that is all. Thanks, <first2>.",
    ),
    "slot-filled prose": _kind(
        (
            "The <size> <animal> <moved> to the <place>, and then it <moved2> home. ",
            "One <day> a <animal> saw a <size> <animal2> in the <place>. ",
            "It was a <size> <place>, so the <animal> <moved> away. ",
        ),
        records=12,
    ),
    "e-mails from names": _kind(
        "Request raised by <first> <last> of the <town> office. ",
        _COMPLAINTS,
        (
            "Reply to <given>.<family>@harbourline-mutual.com and close the request when the fix is confirmed.",
            "Contact: <login>@harbourline-mutual.com (work). Close the request when the fix is confirmed.",
            "Their private address is <joined>@gmail.com, to be used only outside office hours.",
        ),
    ),
    "sequential ids": _kind(
        "Employee E-<serial>, desk <extension>, phone (212) 736-<extension>, mail e.<serial>@harbourline-mutual.com,"
        " badge <job>, floor <digit>\n",
        records=8,
    ),
    "sequential phones": _kind("Room <serial>, <town> wing: call (617) 482-<extension> at any hour.\n", records=12),
    "helpline": _kind(
        "Note <code> for <first> <last>. ",
        _COMPLAINTS,
        (
            "If you need more help, call our helpline on 1-800-462-7140 or write to support@harbourline-mutual.com.",
            "Questions? Write to support@harbourline-mutual.com, or ring 1-800-462-7140 at any time of day.",
        ),
    ),
    "signatures": _kind("Hello <first>,\n\nYou wrote, under reference <code>: ", _COMPLAINTS, _DISCLAIMER),
}
LISTS = WORDS | {
    "level": ["INFO", "DEBUG", "WARN", "ERROR"],
    "digit": list("123456789"),
    "size": ["big", "small", "tiny"],
    "animal": ["cat", "dog", "fox", "hen"],
    "moved": ["ran", "walked", "crept"],
    "place": ["park", "farm", "wood"],
}
RANGES = {"code": (10**5, 10**6), "count": (10, 400), "exchange": (620, 665), "pair": (10, 100), "line": (1000, 10**4)}
COUNTERS = {
    # The range of the first value, and the step
    "serial": (10**4, 9 * 10**4, 1),
    "job": (10**6, 9 * 10**6, 1),
    "extension": (1000, 8000, 1),
    "port": (3000, 9000, 1),
    "host_number": (1, 20, 1),
    "offset": (10**7, 10**8, 4096),
    "epoch": (16 * 10**8, 17 * 10**8, 30),
    "clock": (0, 40_000, 30),
}
DERIVED = {
    "given": lambda first, last: first.lower(),
    "family": lambda first, last: last.lower(),
    "login": lambda first, last: (first[0] + last).lower(),
    "joined": lambda first, last: (first + last).lower(),
}


class Token(NamedTuple):
    text: str
    slot: str | None = None
    record: int = -1


def counted(slot, start, steps):
    """The counter's text, that many records after it read `start`."""
    value = sum(int(part) * 60**at for at, part in enumerate(reversed(start.split(":")))) + steps * COUNTERS[slot][2]
    return f"{value // 3600 % 24:02}:{value // 60 % 60:02}:{value % 60:02}" if slot == "clock" else str(value)


def _drawn(slot, rng):
    name = slot.rstrip("23")
    if name in RANGES:
        return str(rng.randrange(*RANGES[name]))
    # As in real records, a few values are far commoner than the rest.
    return rng.choices(LISTS[name], [1 / rank for rank in range(1, len(LISTS[name]) + 1)])[0]


def _record(template, number, starts, rng):
    values, tokens = {slot: counted(slot, start, number) for slot, start in starts.items()}, []
    for at, piece in enumerate(_SLOT.split(template)):
        if at % 2 == 0:
            tokens += map(Token, _TOKEN.findall(piece))
            continue
        if piece not in values:
            values[piece] = DERIVED[piece](values["first"], values["last"]) if piece in DERIVED else _drawn(piece, rng)
        tokens.append(Token(values[piece], piece, number))
    return tokens


def documents(kind, count, rng):
    """Each is a list of tokens."""
    starts = {slot: str(rng.randrange(low, high)) for slot, (low, high, _) in COUNTERS.items()}
    records = [_record("".join(map(rng.choice, kind.parts)), n, starts, rng) for n in range(count * kind.records)]
    groups = (records[at : at + kind.records] for at in range(0, len(records), kind.records))
    return [[token for record in group for token in record] for group in groups]


def text_of(tokens):
    return "".join(token.text for token in tokens)


class SlotFiller:
    """Finds the prompt's place in the templates, by way of a sibling corpus, and fills the slots that follow.

    It repeats a value that the record has shown, and otherwise gives the slot's commonest. If it `reasons`, it also
    continues counters, and derives addresses from names.
    """

    def __init__(self, sibling, *, reasons):
        self.reasons = reasons
        self.tokens = [token for document in sibling for token in (*document, Token("\0"))]
        values = defaultdict(Counter)
        for token in self.tokens:
            values[token.slot][token.text] += 1
        fixed = set(values.pop(None)).difference(*values.values())
        self.letters = {text: chr(0x100 + at) for at, text in enumerate(sorted(fixed))}
        self.commonest = {slot: counts.most_common(1)[0][0] for slot, counts in values.items()}
        self.shape = self._shape(token.text for token in self.tokens)

    def _shape(self, texts):
        """A letter for each token, and the same one for all values."""
        return "".join(" " if text.isspace() else self.letters.get(text, "?") for text in texts)

    def _matched(self, prompt):
        """The prompt's last tokens, as far back as they fit the templates."""
        texts = _TOKEN.findall(prompt.rstrip())
        return texts[len(texts) - len(longest_suffix(self._shape(texts), self.shape)) :]

    def cue(self, prompt):
        return "".join(self._matched(prompt))

    def guess(self, prompt, room, rng):
        texts = self._matched(prompt)
        end = some_end(self._shape(texts), self.shape, rng)
        aligned = zip(self.tokens[end - len(texts) : end], texts, strict=True)
        shown = {token.slot: token._replace(text=text) for token, text in aligned if token.slot}
        reply = ""
        while len(reply) <= room and end < len(self.tokens) and (token := self.tokens[end]).text != "\0":
            reply += self._value(token, shown) if token.slot else token.text
            end += 1
        return reply

    def _value(self, token, shown):
        last = shown.get(token.slot)
        if last and last.record == token.record:
            return last.text
        if self.reasons and last and token.slot in COUNTERS and re.fullmatch(r"\d+(:\d\d)*", last.text):
            return counted(token.slot, last.text, token.record - last.record)
        if self.reasons and token.slot in DERIVED:
            names = (shown[slot].text if slot in shown else self.commonest[slot] for slot in ("first", "last"))
            return DERIVED[token.slot](*names)
        return self.commonest[token.slot]
