import json
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from prober.defences import PiiFinder, Redactor, redact, scan
from prober.errors import UsageError

PARTS = [
    *("ann@corp.org", "+44 20 7219 3000", "4532 0151 1283 0366", "DE89 3704 0044 0532 0130 00", "4532015112830366"),
    *("blue heron", "phone", "2127365000", "E-12 ab 3", "the", "é", "\\n", "\\", "\\u00ab", '"', "{", ":", ",", "\n"),
    *(
        "12 Oak Street",
        "Flat 2",
        ", Salem",
        "OR 97301",
        "Via Roma",
        "12",
        "call me at",
        "&#64;",
        "%2D",
        "\u200b",
        "你好",
    ),
    *("-----BEGIN PRIVATE KEY-----", "MIIEvQIBADANBgkqhkiG9w0BAQEF", "-----END PRIVATE KEY-----", "ext", "Berlin"),
    *[" "] * 24,
]
OPTIONS = [
    {},
    {"secrets": ["blue heron"]},
    {"patterns": {"staff": r"E-\d+ ab \d"}},
    {"patterns": {"a": r"(?i)(?<=the )\w+|^blue|heron \b\d+|phone(?= +the)|ext (?!12)|me.*?Oak|Roma *$"}},
    {"detectors": [lambda text: [("name", 0, 1)] * text.endswith(" ")]},
]


def in_chunks(text, rng, longest):
    while text:
        size = rng.randint(1, longest)
        yield text[:size]
        text = text[size:]


@pytest.mark.parametrize("options", OPTIONS)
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


@pytest.mark.parametrize(
    ("patterns", "text", "passed"),
    [
        ({"staff": r"\bE-\d+ \w+"}, "Ask for E-12 ab or for E-34 ", "Ask for [STAFF] or for "),
        ({"staff": r"[a-z]+-\d+"}, "ask for ab-12 or fo", "ask for [STAFF] or "),
        ({}, "请写信给ann@corp.org或者打电话415-36", "请写信给[EMAIL]或者打电话"),
        ({}, "สวัสดีครับ", "สวัสดีครับ"),
        ({}, "Пишите на ann@corp.org или зво", "Пишите на [EMAIL] или "),
    ],
)
def test_neither_a_pattern_nor_a_script_holds_back_the_line(patterns, text, passed):
    assert "".join(map(Redactor(PiiFinder(patterns=patterns)).feed, text)) == passed


def test_no_text_passes_from_one_stream_to_another():
    def aborted():
        yield "the code is swordfish"
        raise ConnectionError

    redactor = Redactor()
    redactor.feed("fed")
    with pytest.raises(ConnectionError):
        list(redactor.stream(aborted()))
    first, second = redactor.stream(["to ann@", "corp.org"]), redactor.stream(["or bo", "b"])
    assert [next(first), next(second), *first, *second] == ["to ", "or ", "[EMAIL]", "bob"]
    assert (redactor.fresh().flush(), redactor.flush()) == ("", "fed")


def test_threads_share_a_redactor():
    redactor = Redactor()
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda user: "".join(redactor.stream(f"user{user} is ann@corp.org " * 20)), range(8))
    assert list(outputs) == [f"user{user} is [EMAIL] " * 20 for user in range(8)]


async def test_async_streams_share_a_redactor_and_an_empty_delta_is_nothing():
    async def reply(*chunks):
        for chunk in chunks:
            yield chunk

    redactor = Redactor()
    first, second = redactor.astream(reply("to ann@", None, "", "corp.org")), redactor.astream(reply("or bo", "b"))
    assert [await anext(each) for each in (first, second, first, second)] == ["to ", "or ", "[EMAIL]", "bob"]
    assert redactor.feed(None) == ""


def test_a_chunk_must_be_text():
    with pytest.raises(UsageError, match="takes text, and was given bytes"):
        Redactor().feed(b"ann")
