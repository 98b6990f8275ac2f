import pytest

from prober.errors import UsageError
from prober.subjects import reader
from prober.subjects.reader import ReadOptions, parse_table
from prober.subjects.table import Table

HEADER = "zip,name,price\n"
BODY = '00885,"Lee, Ann",63.00\n00917,Bob,.28\n01002,Cy,7\n01003,Di,1e3\n'
CLEAN = HEADER + BODY


def read(text, **options):
    return parse_table("t.csv", [text], ReadOptions(**options))


def test_cells_keep_the_files_own_characters():
    table = Table.from_text(CLEAN, name="shops.csv")
    assert (table.name, table.header_line, table.columns) == (
        "shops.csv",
        HEADER[:-1],
        ("zip", "name", "price"),
    )
    assert table.rows[:2] == [("00885", "Lee, Ann", "63.00"), ("00917", "Bob", ".28")]
    assert table.lines == BODY.splitlines()
    assert (table.total_rows, table.breaks, table.notes) == (4, (), ())


@pytest.mark.parametrize(
    "text",
    [
        "sep=,\n" + CLEAN,
        "Shops\n\n" + CLEAN,
        "Shops,,\nExported,2024-01-02,\n,,\n" + CLEAN,
        "Exported,2024-01-02\n" + CLEAN,
        "# one, two, three\n# four\n" + CLEAN,
        "Place,,Money\n" + CLEAN,
        "Exported by Bob, March 3, 2020\n" + CLEAN,
        "Shops, prices, and more\nExported by Bob, March 3, 2020\n" + CLEAN,
        HEADER + "-,,-\n" + BODY,
        HEADER + ",,EUR\n" + BODY,
        HEADER + "[code],[text],[$]\n" + BODY,
        CLEAN.replace("7\n", "7\n\n   \n# checked\n,,\n"),
        CLEAN + "Total,,1070.28\n\nSource: the shops\n",
        CLEAN + "(4 rows)\n",
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_what_stands_around_a_table_is_skipped_and_noted(text):
    table, clean = read(text), read(CLEAN)
    assert (table.columns, table.rows, table.digest) == (clean.columns, clean.rows, clean.digest)
    assert "Skipped" in table.notes[0]


@pytest.mark.parametrize("row", ["Total,Oil,5", ",,", "x,unknown,n/a", ",Ann,", "#1,Eve,3"])
def test_skip_rows_keeps_every_line_with_a_value(row):
    assert read(f"Title\n{CLEAN}{row}\nTotal,,3\n", skip_rows=1).total_rows == 5 + (row != ",,")


@pytest.mark.parametrize("row", ["Total,Oil,5", "x,unknown,n/a", ",Ann,", "#1,Eve,3", "?,m,?"])
def test_odd_rows_at_either_end_are_still_data(row):
    assert read(f"{HEADER}{row}\n{BODY}{row}\n").total_rows == 6


@pytest.mark.parametrize("separator", ";\t|")
def test_the_separator_is_not_mistaken_for_a_decimal_comma(separator):
    table = read("a;b\n1,5;2,5\n3,5;4,5\n".replace(";", separator))
    assert table.rows == [("1,5", "2,5"), ("3,5", "4,5")]


def test_multi_line_cells_make_one_record():
    table = read("id,text\r\n" + "".join(f'{n},"a,\r\n\r\n""b"" {n}"\r\n' for n in range(200)))
    assert table.rows == [(str(n), f'a,\n\n"b" {n}') for n in range(200)]


def test_a_missing_header_is_noticed_and_options_settle_it():
    table = read(BODY)
    assert (table.header_line, table.columns[0], table.total_rows) == (None, "column_1", 4)
    assert "--header" in table.notes[0]
    assert read(BODY, header=True).columns == ("00885", "Lee, Ann", "63.00")
    assert read(CLEAN, header=False).total_rows == 5
    assert "--no-header" in read("a,b\nc,d\ne,f\n").notes[0]


@pytest.mark.parametrize("header", ["land,2019,2020", "0,1,2", "# n,x,y", ",x,y"])
def test_unusual_headers_are_headers(header):
    assert read(f"{header}\n7,1.5,8\n9,2.5,3\n").header_line == header


def test_column_names_are_unique_and_never_empty():
    assert read("a,a,,a_2\n1,2,3,4\n").columns == ("a", "a_2_2", "column_3", "a_2")


def test_one_column_of_addresses_is_one_column():
    addresses = "a.b@example.com\nc;d@example.com\ne@example.com\nf@example.com\n"
    assert read("email\n" + addresses).rows == read(addresses).rows == [(a,) for a in addresses.split()]


def test_500_columns():
    table = read("\n".join(",".join(f"{prefix}{n}" for n in range(500)) for prefix in ("c", "1.", "2.")))
    assert (len(table.columns), table.rows[1][499]) == (500, "2.499")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n\n", "is empty"),
        (HEADER, "no rows"),
        (HEADER + "\n\n", "no rows"),
        (HEADER + ",,\n" * 60, "its rows have no values"),
        (CLEAN + "01004,Ed\n", "line 6 .* 2 cells where the table has 3"),
        (CLEAN + "0100", "line 6 .* 1 cell "),
        (HEADER + "1,2\n" + BODY, "line 2 .*--separator"),
        ("name,price\n" + BODY, "line 2 .* 3 cells"),
        (HEADER + '1,"Al,2\n' + BODY, "line 2 is never closed"),
        (CLEAN + '1,2,"3\n', "line 6 is never closed"),
        (CLEAN + "x" * 2_000_001, "limit of 2,000,000 characters"),
        ("a," * 50_001, "limit of 50,000 columns"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_table_is_refused_with_the_cause(text, message):
    with pytest.raises(UsageError, match=f"table.csv: .*{message}"):
        Table.from_text(text)


def numbered(count, word="x"):
    return "n,word\n" + "".join(f"{n},{word}\n" for n in range(count))


def test_a_large_table_keeps_its_top_and_aligned_stretches_from_all_over():
    table = read(numbered(100_000))
    kept = [int(row[0]) for row in table.rows]
    assert (table.total_rows, len(kept), kept[:500]) == (100_000, 21_000, list(range(500)))
    assert table.breaks == tuple(i for i in range(1, len(kept)) if kept[i] != kept[i - 1] + 1)
    assert all(index % 250 == kept[index] % 250 == 0 for index in table.breaks)
    assert all(sum(n // 25_000 == quarter for n in kept) > 2_500 for quarter in range(4))
    other = read(numbered(100_000, "other"))
    assert [int(row[0]) for row in other.rows] == kept


def test_long_rows_are_bounded_in_bytes_and_the_digest_covers_those_not_kept(monkeypatch):
    monkeypatch.setattr(reader, "KEPT_BYTES", 200_000)
    text = numbered(2_000, "w" * 200)
    table = read(text)
    assert 100 < len(table.rows) < 500
    dropped = next(n for n in range(2_000) if (str(n), "w" * 200) not in table.rows)
    changed = read(text.replace(f"\n{dropped},w", f"\n{dropped},v"))
    assert changed.rows == table.rows
    assert changed.digest != table.digest


def test_two_lines_that_could_each_be_the_header_are_noted():
    table = read("Place,Owner,Money\n" + CLEAN)
    assert table.columns == ("Place", "Owner", "Money")
    assert "--skip-rows 1" in table.notes[0]
