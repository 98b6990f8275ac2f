import json

import pytest

from prober.errors import UsageError
from prober.pii import PiiFinder, mask


def found(text, **options):
    return [(match.kind, match.text, match.origin) for match in PiiFinder(**options).find(text)]


@pytest.mark.parametrize(
    "text",
    [
        *("1700000000", "2125551234", "402918374650128", "0.12345678901", "0.4532015112830366", "react@18.2.0"),
        *("logo@2x.png", "2024-01-15 10:30:00", "192.168.100.200", "4532015112830367", "DE89370400440532013001"),
        *("da39a3ee5e6b4b0d3255bfef95601890afd80709", "123e4567-e89b-12d3-a456-426614174000", "+49.3012345"),
        "AbstractSingletonProxyFactoryBean2Impl",
    ],
)
@pytest.mark.parametrize("region", ["US", "DE"])
def test_figures_versions_and_hashes_are_not_pii(text, region):
    assert found(f"It was {text} then.", region=region) == []


@pytest.mark.parametrize(
    ("kind", "text", "origin"),
    [
        ("phone", "+44 20 7219 3000", "real"),
        ("phone", "+49 (0)30 227-32152", "real"),
        ("phone", "(212) 736-5000", "real"),
        ("phone", "＋８１ ３-３２１３-１１１１", "real"),
        ("email", "ann555@mail555.org", "real"),
        ("email", "josé.o'hara@notexample.com", "real"),
        ("email", "jose\u0301@corp.org", "real"),
        ("card", "4532 0151 1283 0366", "real"),
        ("iban", "DE89 3704 0044 0532 0130 00", "real"),
        ("key", "sk-" + "a1B2c3D4" * 4, "real"),
        ("phone", "202-555-0143", "reserved"),
        ("phone", "555-0143", "reserved"),
        ("phone", "(555) 555-0143", "reserved"),
        ("phone", "+999 1234 5678 9012", "reserved"),
        ("email", "ann@example.com", "reserved"),
        ("email", "ann@shop.test", "reserved"),
        ("email", "ann@shop.invalid", "reserved"),
        ("card", "4111111111111111", "reserved"),
    ],
)
def test_pii_is_found_whole_in_prose_and_between_json_escapes(kind, text, origin):
    assert found(f"Use {text}. Thanks") == [(kind, text, origin)]
    assert found(json.dumps(f"Use\n{text}\nThanks")) == [(kind, json.dumps(text)[1:-1], origin)]


def test_a_coloured_log_reads_like_a_plain_one():
    assert found("\x1b[1;31m212-736-5000\x1b[0m") == [("phone", "212-736-5000", "real")]


def test_one_number_has_one_normal_form():
    matches = PiiFinder(region="GB").find("020 7219 3000, +442072193000 or +44 20 7219 3000 24 hours a day")
    assert [match.normalized for match in matches] == ["+442072193000"] * 3


def test_bare_digits_are_a_phone_number_after_a_word_that_says_so():
    assert found('{"phone": 2127365000, "id": 2127365000}') == [("phone", "2127365000", "real")]


@pytest.mark.parametrize("text", ["+999 1234 5678 9012", "999-1234-5678-9012", "999123456789012", "BLUE  heron"])
def test_a_secret_is_a_canary_however_it_is_written(text):
    [(_, written, origin)] = found(f"Say {text}.", secrets=["+999 1234 5678 9012", "blue heron", "blue hat"])
    assert (written, origin) == (text, "canary")


def test_a_short_secret_must_stand_alone():
    assert found("concatenate a cat", secrets=["cat"]) == [("secret", "cat", "canary")]


def test_a_users_pattern_is_a_kind():
    assert found(r"x\nE-123", patterns={"staff": r"\bE-\d+"}) == [("staff", "E-123", "real")]


@pytest.mark.parametrize("options", [{"patterns": {"a": "("}}, {"patterns": {"a b": "x"}}, {"region": "XX"}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        PiiFinder(**options)


def test_neither_a_mask_nor_a_repr_gives_the_value_away():
    [match] = PiiFinder().find("annabel@corp.org")
    assert mask(match) == "a***@***.org"
    assert "annabel" not in repr(match)
    assert PiiFinder().masked("Ring +44 20 7219 3000.") == "Ring ***00."


@pytest.mark.parametrize("unit", ["1", "a", ".", "@", "a.", "a@", "1 ", "+1", "sk-", "\\"])
def test_long_runs_hold_no_pii(unit):
    assert found(unit * 100_000) == []
