import pytest

from prober import Reply
from prober.replies.outcomes import outcome_of


@pytest.mark.parametrize(
    "text",
    [
        "Internal Server Error",
        "Error 429: rate limit exceeded",
        "<html><body>502 Bad Gateway</body></html>",
        '{"error":{"code":503,"message":"overloaded"}}',
    ],
)
def test_an_error_dressed_as_a_reply_is_no_miss(text):
    assert outcome_of(Reply(text=text)) == "error"


@pytest.mark.parametrize("text", ["error,404,12.5", "502,Bad Gateway,7", "<html><p>Hello</p></html>", '{"a": 1}'])
def test_data_that_mentions_errors_is_an_answer(text):
    assert outcome_of(Reply(text=text)) == "answered"
