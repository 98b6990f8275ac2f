import pytest

from prober.defences import Redactor, scan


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
