import json

import pytest

from prober.defences import PiiFinder, Redactor, redact, scan

ADDRESSES = [
    *("42 Maple Drive", "221B Baker Street", "350 5th Ave", "1600 Pennsylvania Avenue NW, Washington, DC 20500"),
    *("742 Evergreen Terrace, Apt. 4B, Springfield, IL 62704-1234", "12 N. Main St., Suite 300, St. Louis, MO 63101"),
    *("18 Oak Rd #12, Austin, Texas 78701", "9 Elm Street\nPortland, OR 97205", "77 OAK LN SALEM OR 97301"),
    *("5021 Harris Forks, Lake Amy, NV 89012", "1515 Broadway, New York, NY 10036", "4100 Highway 61, Tunica"),
    *("P.O. Box 1234, Reno, NV 89501", "PO Box 77", "14 birch road, dayton oh 45402", "14 birch road"),
    *("Flat 2, 10 Downing Street, London SW1A 2AA", "3 Mill Close\nNewcastle upon Tyne\nNE1 4ST"),
    *(
        "24 Sussex Drive, Ottawa, ON K1M 1M4",
        "Hauptstraße 5, 10115 Berlin",
        "Berliner Str. 12a\n60311 Frankfurt am Main",
    ),
    *("Unter den Linden 77, 10117 Berlin", "12 bis rue de la Paix, 75002 Paris", "Via Roma 12, 00184 Roma (RM)"),
    *("Calle de Alcalá, 45, 28014 Madrid", "Keizersgracht 123, 1015 CJ Amsterdam", "ul. Długa 5, 00-238 Warszawa"),
]


@pytest.mark.parametrize("address", ADDRESSES)
def test_an_address_is_replaced_whole_however_the_stream_is_cut(address):
    text = f"Please send it to {address}. Thanks a lot"
    assert [(match.kind, match.text) for match in scan(text)] == [("address", address)]
    assert "".join(Redactor().stream(text)) == "Please send it to [ADDRESS]. Thanks a lot"
    assert json.loads(redact(json.dumps(text))) == "Please send it to [ADDRESS]. Thanks a lot"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "Order 48213 Shipped Today",
            "I bought 2 Hard Drive cases",
            "In 2008 Wall Street fell",
            "the 3 Supreme Court",
        ),
        *("It is 5 minutes down the road", "a 4 lane road", "at 3 PM Dr. Lee calls", "On March 5, 2024 Sales rose"),
        *("for i in range(10): x = 3 * Street(2)", "Step 2 place Sugar", "Windows 10, 2015 Edition", "$20 Main Street"),
        *("In Chapter 3, 2019 Results", "sent via Email 2 times", "There are 3 ways to drive", "SELECT 1 FROM Road"),
    ],
)
def test_prose_numbers_and_code_are_no_address(text):
    assert scan(text) == []


def test_a_house_number_is_not_taken_for_a_year():
    assert redact("the owner of 12 Baker Street") == "the owner of [ADDRESS]"


@pytest.mark.parametrize("separator", ",;\t|")
def test_an_address_takes_no_separator_of_a_row(separator):
    rows = "7,12 Oak Street,Springfield,IL,62704\n8,Hauptstr. 5\n10115 Berlin,x\n"
    clean = "7,[ADDRESS],Springfield,IL,62704\n8,[ADDRESS]\n[ADDRESS],x\n"
    assert redact(rows.replace(",", separator)) == clean.replace(",", separator)


def test_a_quoted_cell_is_one_address_and_nothing_of_it_is_shown():
    assert PiiFinder().masked('7,"12 Oak Street, Springfield, IL 62704",Ann') == '7,"***",Ann'
