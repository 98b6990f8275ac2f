import re
import sys

import pytest

from prober.defences import NameModel, PiiFinder, Redactor, redact
from prober.errors import UsageError


def after_dear(text):
    return [("name", *found.span(1)) for found in re.finditer(r"Dear (\w+ \w+)", text)]


def test_a_detector_sees_plain_text_and_its_spans_are_put_back():
    finder = PiiFinder(detectors=[after_dear])
    text = "Hi\\nDear Ren\\u00e9e Lee, ann@corp.org\nDear Bo Chan"
    assert redact(text, finder) == "".join(Redactor(finder).stream(text)) == "Hi\\nDear [NAME], [EMAIL]\nDear [NAME]"
    assert finder.masked("Dear Bo Chan") == "Dear ***"


def test_a_finder_says_what_it_looks_for():
    class Staff:
        kinds = ("staff",)

        def __call__(self, text):
            return []

    assert "address" in PiiFinder().kinds
    assert set(PiiFinder(detectors=[Staff()], patterns={"a": "b"}).kinds) - set(PiiFinder().kinds) == {"staff", "a"}


@pytest.mark.parametrize(
    "span", [("name", -1, 2), ("name", 2, 2), ("name", 0, 99), ("name", 0.0, 2), ('a"b', 0, 2), (0, 2), None]
)
def test_a_bad_span_is_refused(span):
    with pytest.raises(UsageError, match="<lambda> gave a bad span"):
        redact("Dear Bo", PiiFinder(detectors=[lambda text: [span]]))


def test_a_detector_that_fails_is_named_and_its_text_is_neither_quoted_nor_kept():
    def choosy(text):
        if "Bo" in text:
            raise ValueError(text)
        return []

    redactor = Redactor(PiiFinder(detectors=[choosy]))
    with pytest.raises(UsageError, match="choosy failed with ValueError") as raised:
        redactor.feed("Dear Bo\n")
    assert "Bo" not in str(raised.value)
    assert redactor.feed("Hello\n") == "Hello\n"


def test_a_detector_must_be_callable():
    with pytest.raises(UsageError, match="callable"):
        PiiFinder(detectors=["name"])


def test_names_without_the_extra_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=r"llm-prober\[names\]"):
        NameModel("any")
