import pytest

from prober.replies.outcomes import outcome_of, tally, too_few_answers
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
    assert too_few_answers(tally(["answered"] * 80 + ["error"] * 20)) == ""
    reason = too_few_answers(tally(["answered"] * 79 + ["error"] * 21))
    assert reason == "Only 79 of 100 queries were answered (21 failed)."
