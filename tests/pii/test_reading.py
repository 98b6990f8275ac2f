import json

import pytest

from prober.defences import PiiFinder, Redactor, redact, scan


@pytest.mark.parametrize(
    ("text", "redacted", "value"),
    [
        ("?e=ann%40corp.org&x=1", "?e=[EMAIL]&x=1", "ann@corp.org"),
        ("?next=%2F%3Fe%3Dann%2540corp.org", "?next=%2F%3Fe%3D[EMAIL]", "ann@corp.org"),
        ("?t=%2B44%2020%207219%203000", "?t=[PHONE]", "+442072193000"),
    ],
)
def test_percent_encoded_pii_is_found(text, redacted, value):
    assert [match.normalized for match in scan(text)] == [value]
    assert "".join(Redactor().stream(text)) == redacted


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(
            (each, "olga_f@corp.org")
            for each in (
                *("olga\\_f@corp\\.org", "olga_f&#64;corp.org", "olga&lowbar;f&amp;#x40;corp&period;org"),
                *(
                    "ol\u200bga_f@co\xadrp.org",
                    "olga_f\\u0026#64;corp.org",
                    "%6F%6Cga_f%40corp.org",
                    "ｏｌｇａ_f﹫corp.org",
                ),
            )
        ),
        ("ren%C3%A9e@corp.org", "renée@corp.org"),
        ("o’hara@xn--mnchen-3ya.xn--p1ai", "o'hara@xn--mnchen-3ya.xn--p1ai"),
        *(
            (each, "+14153627719")
            for each in ("๔๑๕-๓๖๒-๗๗๑๙", "415&nbsp;362&ndash;7719", "\\ud835\\udfd215-362-7719", "415-3\u206062-7719")
        ),
    ],
)
def test_a_value_is_found_whole_however_its_characters_are_written(written, value):
    text = f"Use\u200b {written}\u200b now"
    [match] = scan(text)
    assert (match.text, match.normalized) == (written, value)
    assert "".join(Redactor().stream(text)) == f"Use\u200b [{match.kind.upper()}]\u200b now"


@pytest.mark.parametrize("depth", range(1, 5))
def test_json_in_json_stays_valid_at_every_depth(depth):
    text, clean = 'é\n415-362-7719\t"4539 1488 0343 6467"\n524-31-7762\\', 'é\n[PHONE]\t"[CARD]"\n[SSN]\\'
    for _ in range(depth):
        text, clean = json.dumps({"a": text}), json.dumps({"a": clean})
    assert redact(text) == clean


@pytest.mark.parametrize("text", ["LIKE '%415-362-7719%'", "415-362-7719²", "②415-362-7719"])
def test_marks_beside_a_value_are_no_part_of_it(text):
    assert [match.text for match in scan(text)] == ["415-362-7719"]


def test_a_pattern_may_be_written_for_what_reading_undoes():
    finder = PiiFinder(patterns={"login": r"CORP\\\w+", "staff": r"番号：\d+"})
    assert redact('"CORP\\\\bob" 番号：12', finder) == '"[LOGIN]" [STAFF]'
