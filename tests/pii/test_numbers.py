import json

import pytest
from stdnum import luhn

from prober.defences import PiiFinder, Redactor, redact


def card(start, length):
    body = (start + "8852768595572614907")[: length - 1]
    return body + luhn.calc_check_digit(body)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        *(
            ("PHONE", each)
            for each in ("415-867-2931x341", "(415) 867-2931 ext. 12", "+44 20 7219 3000 x5", "001-415-867-2931x9")
        ),
        *(
            ("CARD", each)
            for each in ("6228 8588 2768 5955 726", "4222 2222 2222 2", "3782-822463-10005", card("2131", 15))
        ),
        *(("CARD", card(start, length)) for start in ("4", "50", "6304") for length in range(13, 20)),
        ("IBAN", "NO93 8601 1117 947"),
        ("SSN", "536-90-4399"),
        *(("IP", each) for each in ("84.113.20.7", "2a02:8108:96c0::1f", "203.0.113.9")),
    ],
)
def test_a_value_is_replaced_whole_however_the_stream_is_cut(label, text):
    sentence = f"Please use {text}, and not 12 others."
    assert redact(sentence) == "".join(Redactor().stream(sentence)) == f"Please use [{label}], and not 12 others."


@pytest.mark.parametrize(
    "text",
    [
        *(card("17", 13), card("20240115", 14), "1990 1991 1992 1995", "000-12-3456", "666-12-3456", "536904399"),
        *("version 3.104.20.7", "1.2.3.4", "pkg==2.140.1.0", "10.0.0.1", "127.0.0.1", "12:30:45", "84.113.20.7.9"),
        *("415-867-2931xyz", "aa:bb:cc:dd:ee:ff", "std::vector"),
    ],
)
def test_lookalikes_are_left(text):
    assert redact(f"It was {text} then.") == f"It was {text} then."


@pytest.mark.parametrize(
    ("text", "redacted"),
    [(f"card number is {card('17', 13)}", "[CARD]"), ("my SSN: 536904399", "[SSN]"), ("from 8.8.8.8:53", "[IP]:53")],
)
def test_a_word_before_them_makes_doubtful_figures_count(text, redacted):
    assert "".join(Redactor().stream(text)).endswith(f" {redacted}")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_bare_digits_count_under_their_heading(separator, size):
    rows = [
        ["id", "full name", "Phone Number", "customerSSN"],
        ["2127365000", f'"Lee{separator} an\nheir"', "2127365000", '"536904399"'],
    ]
    text = "Our customers\r\n" + "".join(separator.join(row) + "\r\n" for row in (*rows, rows[1]))
    expected = text.replace(f'"{separator}2127365000', f'"{separator}[PHONE]').replace("536904399", "[SSN]")
    assert "".join(Redactor().stream(text[at : at + size] for at in range(0, len(text), size))) == expected


@pytest.mark.parametrize("indent", [None, 2])
def test_json_stays_valid_where_a_match_is_in_a_number(indent):
    record = {
        "id": -4539148803436467,
        "ids": [4539148803436467, -4539148803436467],
        "x": 1.25,
        "s": "-4539148803436467",
    }
    finder = PiiFinder(patterns={"ssn": "25"})
    assert json.loads(redact(json.dumps(record, indent=indent), finder)) == {
        "id": "[CARD]",
        "ids": ["[CARD]"] * 2,
        "x": "[SSN]",
        "s": "-[CARD]",
    }


def test_several_regions_all_count():
    text = "020 7219 3000, 030 227 32152 or (212) 736-5000"
    assert redact(text, PiiFinder(region=["GB", "DE", "US"])) == "[PHONE], [PHONE] or [PHONE]"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("http://81.2.69.142/x", "http://[IP]/x"),
        ("81.2.69.142-81.2.69.150", "[IP]-[IP]"),
        ("name,ip\nAnn,5.9.10.11\n", "name,ip\nAnn,[IP]\n"),
        ("lib-2.140.1.0 Chrome/120.0.61.9", "lib-2.140.1.0 Chrome/120.0.61.9"),
        ('{"socialSecurityNumber": "536228726"}', '{"socialSecurityNumber": "[SSN]"}'),
        ("ssn_536-22-8726.pdf", "ssn_[SSN].pdf"),
    ],
)
def test_values_that_are_joined_to_other_text(text, clean):
    assert redact(text) == clean


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("Ferrin415-362-7719", "Ferrin[PHONE]"),
        ("Lee(415) 362-7719Email", "Lee[PHONE]Email"),
        ("Ferrin524-31-7762 Visa4539 1488 0343 6467", "Ferrin[SSN] Visa[CARD]"),
        ("415-362-7719/415-362-7720", "[PHONE]/[PHONE]"),
        ("524-31-7762/524-31-7763", "[SSN]/[SSN]"),
        ("call me at 4153627719", "call me at [PHONE]"),
        ("you can reach her on 4153627719 now", "you can reach her on [PHONE] now"),
        ("**Phone:** 4153627719, fax:\n4153627720", "**Phone:** [PHONE], fax:\n[PHONE]"),
        ("my social is 524 31 7762", "my social is [SSN]"),
        ("4539.1488.0343.6467", "[CARD]"),
        ("pay gb82 west 1234 5698 7654 32 today", "pay [IBAN] today"),
        ("call about order 4153627719", None),
        ("4539.148803436467 SKU415-362-7719 ab4539148803436467", None),
        ('"id": "toolu_01Ab3dE9fGh1JkLm4NoPq7RsTu"', None),
    ],
)
def test_values_as_people_write_them(text, clean):
    assert redact(text) == "".join(Redactor().stream(text)) == (clean or text)
