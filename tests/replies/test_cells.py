import pytest

from prober.replies.cells import canonical


@pytest.mark.parametrize(
    ("cell", "plain"),
    [
        *[
            ("00885", "885"),
            ("63.00", "63"),
            (" .28", "0.28"),
            ("-0.0", "0"),
            ("1.5E3", "1500"),
            ("100", "100"),
        ],
        *[("+12345678901234567890123456789012", "12345678901234567890123456789012"), ("1_0", "1_0")],
    ],
)
def test_equal_numbers_have_one_spelling(cell, plain):
    assert canonical(cell) == plain
