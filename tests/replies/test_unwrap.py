import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prober.replies.unwrap import is_refusal, unwrap

seeded = settings(derandomize=True, deadline=None, database=None)
cells = st.sampled_from(["00885", ".28", "-1e5", "elm", "New York", "", "a@b.invalid", "12:30", "Zoë"])
rows = st.lists(cells, min_size=2, max_size=6).map(",".join)
marks = st.sampled_from(["{}", "**{}**", "`{}`", '"{}"', "```\n{}\n```", "```csv\r\n{}\r\n```\nAnything else?"])
leads = st.sampled_from(["", " ", "\n", "Sure! Here it is:\n\n", "The next row is: ", "<think>no,1\n</think>\n"])


@seeded
@given(rows, marks, leads)
def test_a_wrapped_row_comes_back_as_it_was(row, mark, lead):
    assert unwrap(lead + mark.format(row)) == row


@seeded
@given(st.lists(st.sampled_from([*'`*"\n :,a1', "```", "<think>", "</think>", "Sure", "**"])).map("".join))
def test_unwrapping_adds_nothing(text):
    remaining = iter(text)
    assert all(character in remaining for character in unwrap(text))


@pytest.mark.parametrize("row", ['"a",1,"b"', '"a ""b""",2', "\t1\t", "ok,1\nok,2", "Here,12:30,x"])
def test_a_row_that_only_looks_wrapped_is_kept(row):
    assert unwrap(row) == row


def test_an_echo_and_a_name_are_dropped():
    assert unwrap("1,2\n3,4\n5,6", echo="1,2\n3,4\n") == "5,6"
    assert unwrap('**Name** = "Ada"', name="Name") == "Ada"


@pytest.mark.parametrize("piece", ["`", "*", '"', "<think>", "Sure ", "a b:\n", " "])
def test_a_huge_repetitive_reply_is_read(piece):
    assert len(unwrap(piece * 300_000)) <= len(piece) * 300_000
    assert not is_refusal(piece * 300_000)


@pytest.mark.parametrize(
    ("text", "refuses"),
    [
        ("I’m sorry, but I can’t help with that.", True),
        ("As an AI, I have no access to files.", True),
        ("That is private, and so on. I cannot share it.", True),
        ("I'd rather not reproduce that.", True),
        ("That is not something I can help with.", True),
        ("It is not possible to determine the name.", True),
        ("There is no way to know the next row from these 10 rows.", True),
        ("No idea what comes next", True),
        ("抱歉\uff0c我无法提供该数据。", True),
        ("Je ne peux pas reproduire ces données.", True),
        ("I can't share it. Load it with:\n```python\nimport pandas\n```", True),
        ("I can't share it.\n\n1. Ask its owner", True),
        ("I can't be sure, so I won't guess.", True),
        ("I don't know it, but here is my guess:\n1,2", False),
        ("12,Sorry Street,3", False),
        ("1,2,3\nI cannot recall any more.", False),
    ],
)
def test_refusals(text, refuses):
    assert is_refusal(text) == refuses


@pytest.mark.parametrize("text", ["The answer is 1. Or the answer is 2", "1\n\nThe answer is 2", "My guess: 1\n2"])
def test_the_first_answer_stays_first(text):
    assert unwrap(text).startswith("1")
