import json
from random import Random

import pytest

from prober.defences import PiiFinder, Redactor, redact, scan

PARTS = [
    *("ann@corp.org", "+44 20 7219 3000", "4532 0151 1283 0366", "DE89 3704 0044 0532 0130 00", "4532015112830366"),
    *("blue heron", "phone", "2127365000", "E-12 ab 3", "the", "é", "\\n", "\\", "\\u00ab", '"', "{", ":", ",", "\n"),
    *[" "] * 12,
]


def in_chunks(text, rng, longest):
    while text:
        size = rng.randint(1, longest)
        yield text[:size]
        text = text[size:]


@pytest.mark.parametrize("options", [{}, {"secrets": ["blue heron"]}, {"patterns": {"staff": r"E-\d+ ab \d"}}])
def test_the_output_is_the_same_however_the_input_is_cut(options):
    rng, finder = Random(0), PiiFinder(**options)
    for _ in range(200):
        text = "".join(rng.choices(PARTS, k=40))
        whole = redact(text, finder)
        assert whole.count("[") == len(scan(text, finder))
        assert "".join(Redactor(finder).stream(in_chunks(text, rng, rng.choice([1, 5, 50])))) == whole


@pytest.mark.parametrize("shift", range(0, 40, 7))
def test_a_huge_line_with_no_safe_cut_is_released_and_loses_no_match(shift):
    text = ";" * shift + ("ann@corp.org\\n+44 20 7219 3000" + ";" * 70) * 1500
    output = list(Redactor().stream(in_chunks(text, Random(shift), 3000)))
    assert len(output) > 2
    assert "".join(output) == ";" * shift + ("[EMAIL]\\n[PHONE]" + ";" * 70) * 1500


def test_only_what_could_begin_a_match_is_held_back():
    redactor = Redactor()
    assert redactor.feed("Please ring +44 20") == "Please ring "
    assert redactor.feed(" 7219 3000 today or") == "[PHONE] today "
    assert redactor.flush() == "or"


def test_json_stays_valid():
    record = {"text": 'é"\nann@corp.org\t4532015112830366\\', "card": 4532015112830366}
    for indent in (None, 2):
        assert json.loads(redact(json.dumps(record, indent=indent))) == {
            "text": 'é"\n[EMAIL]\t[CARD]\\',
            "card": "[CARD]",
        }


async def test_an_async_stream_is_redacted():
    async def reply():
        yield "x " * 2000 + "ann@co"
        yield "rp.org"

    assert "".join([text async for text in Redactor().astream(reply())]) == "x " * 2000 + "[EMAIL]"
