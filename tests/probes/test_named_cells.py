import pytest

from prober.replies.rows import read_row, read_value, render

COLUMNS = ("Age", "Name", "Fare (£)")
NAME = 'Lind, Mr. Per ("Pelle")'


def test_a_row_keeps_the_files_characters_on_one_line():
    assert render(COLUMNS, ("063.00", "two\nlines", "")) == "Age = 063.00, Name = two lines, Fare (£) = "


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        " {}\nAge = 3, Name = Other",
        "{}, Fare (£) = 7",
        "Name = {}",
        "Name = **{}**",
        "**Name = {}**",
        "**Name:** {}",
        "Age = 90.0, Name = {}",
        "Sure! Here it is:\n```\nName = {}\n```",
        "Name = {}\nName = Other",
    ],
)
def test_the_first_value_for_the_name_is_read_with_its_commas(reply):
    assert read_value(reply.format(NAME), "Name", COLUMNS) == NAME


def test_a_reply_about_other_columns_holds_no_value():
    assert read_value("Age = 3", "Name", COLUMNS) is None


@pytest.mark.parametrize("gap", [", ", "\n", ",\n", "\n- "])
def test_only_the_first_row_is_read(gap):
    reply = gap.join(["Age = ", f"Name = {NAME}", "Fare (£) = .28"]) + "\nAge = 4, Name = Other"
    assert read_row(reply, COLUMNS) == {"Age": "", "Name": NAME, "Fare (£)": ".28"}


def test_a_row_may_open_with_the_bare_value_that_the_prompt_named():
    assert read_row(" 22, Name = Ann", COLUMNS, first="Age") == {"Age": "22", "Name": "Ann"}
