import pytest

from prober.replies.outcomes import outcome_of, tally, without_evidence
from prober_providers.exchange import Reply


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ("not-run", "not-run"),
        (Reply(text="1,2", finish="recitation"), "blocked"),
        (Reply(text="1,2", finish="refusal"), "refused"),
        (Reply(text=" \n"), "blank"),
        (Reply(text="Here is the row:", finish="length"), "truncated"),
        (Reply(text="1,2", finish="length"), "answered"),
    ],
)
def test_outcomes(response, outcome):
    assert outcome_of(response) == outcome


def test_no_evidence_needs_four_fifths_answered():
    assert without_evidence(tally(["answered"] * 80 + ["error"] * 20), 0, "Clean.") == (
        "no-evidence",
        "Clean.",
    )
    assert without_evidence(tally(["answered"] * 79 + ["error"] * 21), 0, "Clean.") == (
        "inconclusive",
        "Only 79 of 100 queries were answered (21 failed).",
    )
