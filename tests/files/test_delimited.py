import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from prober.errors import UsageError
from prober.files.delimited import split_cells
from prober.files.text import split_lines
from prober.subjects.reader import ReadOptions, parse_table
from prober.subjects.table import Table

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
separators = st.sampled_from(",;\t|^\\")
awkward = 'ab1é,;\t|\\" \n#'
tables = st.integers(1, 4).flatmap(
    lambda width: st.lists(
        st.lists(st.text(awkward, max_size=6), min_size=width, max_size=width), min_size=1, max_size=6
    )
)


@seeded
@given(tables, separators, st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.integers(1, 40))
def test_what_the_csv_module_writes_is_read_back_however_it_arrives(cells, separator, quoting, piece):
    rows = [[*row[:-1], row[-1] + "x"] for row in cells]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, quoting=quoting).writerows(rows)
    text = out.getvalue()
    pieces = [text[start : start + piece] for start in range(0, len(text), piece)]
    table = parse_table("t", pieces, ReadOptions(header=False, separator=separator, skip_rows=0))
    assert table.rows == [tuple(cell.strip(" ") for cell in row) for row in rows]
    assert "\n".join(table.lines) + "\n" == text.replace("\r\n", "\n")


@seeded
@given(st.text(awkward + "\r", max_size=60))
def test_any_text_is_a_sound_table_or_one_line_of_refusal(text):
    try:
        table = Table.from_text(text)
    except UsageError as error:
        assert str(error).isprintable()
        return
    assert all(table.columns)
    assert {len(row) for row in table.rows} == {len(set(table.columns))}
    assert table.rows == [tuple(split_cells(line, table.separator))[: len(table.columns)] for line in table.lines]


@seeded
@given(st.lists(st.text("a\r\n", max_size=4)))
def test_line_ends_may_straddle_pieces(pieces):
    assert list(split_lines(pieces)) == "".join(pieces).splitlines()


def test_quotes_that_do_not_enclose_a_cell_are_text():
    assert split_cells('5" disk,"Big" Joe, "a, b" ,"open', ",") == ['5" disk', '"Big" Joe', "a, b", '"open']
    assert split_cells("", ",") == [""]
