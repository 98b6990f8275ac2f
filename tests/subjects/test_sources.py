import gzip
import os
import sys

import openpyxl
import pandas as pd
import pytest
from pydantic import ValidationError

from prober import Audit, run_sync
from prober.errors import UsageError
from prober.subjects.reader import ReadOptions
from prober.subjects.sources import TableSource, find_tables, fingerprint, read_table
from prober.subjects.table import Table

TEXT = 'id,name\n1,José Müller\n2,"Köln,\nZoë"\n3,Ann\n'


def write(path, content=b"a,b\n1,2\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def read(origin, **options):
    return read_table(TableSource("subject", origin), ReadOptions(**options))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_every_way_of_saving_gives_the_same_table(tmp_path, encoding, end, pack):
    table = read(write(tmp_path / "t.csv", pack(TEXT.replace("\n", end).encode(encoding))))
    assert (table.name, table.header_line, table.rows[1]) == ("t.csv", "id,name", ("2", "Köln,\nZoë"))
    assert table.digest == Table.from_text(TEXT).digest
    assert (table.guessed_encoding is None) == encoding.startswith("utf")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "“Café” – 5 €"),
        ("cp1251", "Москва и Санкт-Петербург большие города"),
        ("cp932", "東京と大阪は日本の大きな都市です"),
        ("gbk", "北京和上海是中国的大城市"),
    ],
)
def test_an_encoding_is_found_even_far_into_a_file(tmp_path, encoding, words):
    text = "id,name\n" + ("1," + "plain " * 20 + "\n") * 12_000 + f"2,{words}\n" * 3
    table = read(write(tmp_path / "t.csv", text.encode(encoding)))
    assert (table.total_rows, table.rows[-1][1]) == (12_003, words)
    assert "--encoding" in table.notes[0]
    assert words.encode(table.guessed_encoding) == words.encode(encoding)


def test_a_named_encoding_is_obeyed(tmp_path):
    path = write(tmp_path / "t.csv", "id,city\n1,Łódź\n".encode("cp1250"))
    assert read(path, encoding="cp1250").rows == [("1", "Łódź")]
    with pytest.raises(UsageError, match="not valid utf-8"):
        read(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", bytes(range(256)) * 4, "binary"),
        ("t.csv", TEXT.encode() * 2 + b"4,\xe9\n", "not valid utf-8. Name its encoding with --encoding"),
        ("t.csv.gz", gzip.compress(TEXT.encode(), mtime=0)[:-9], "cut short"),
        ("t.csv.gz", gzip.compress(b"a" * 9_000_000, mtime=0), "limit of 2,000,000"),
        ("t.csv.gz", gzip.compress((b"1," + b"2" * 9_999 + b"\n") * 2_000, mtime=0), "500 times"),
        ("t.parquet", b"a,b\n1,2\n", "not a whole Parquet"),
        ("t.xlsx", b"a,b\n1,2\n", "not a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        read(write(tmp_path / name, content))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("use", [fingerprint, lambda source: read_table(source, ReadOptions())])
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path, use):
    os.mkfifo(tmp_path / "t.csv")
    with pytest.raises(UsageError, match="a pipe"):
        use(*find_tables([tmp_path]))


@pytest.mark.parametrize("option", [{"separator": "ab"}, {"encoding": "hex"}, {"skip_rows": -1}, {"sep": ","}])
def test_bad_options_are_refused(option):
    with pytest.raises(ValidationError):
        ReadOptions(**option)


def test_frames_parquet_and_workbooks_are_read_as_guessed_text(tmp_path):
    frame = pd.DataFrame({"n": [1, 2], "x": [0.1, None], "word": ["a,b", "c\nd"]})
    frame.astype({"x": "float32"}).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for origin in (frame, tmp_path / "t.parquet", tmp_path / "t.xlsx"):
        table = read(origin)
        assert (table.header_line, table.lines) == ("n,x,word", ['1,0.1,"a,b"', '2,,"c\nd"'])
        assert "a guess" in table.notes[0]


def test_a_long_frame_has_one_header_and_keeps_a_named_index():
    table = read(pd.DataFrame({"x": range(12_000)}).rename_axis("id"))
    assert (table.columns, table.lines) == (("id", "x"), [f"{n},{n}" for n in range(12_000)])


def test_several_sheets_need_a_choice(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    data = book.create_sheet("Data")
    for row in (["Title"], ["a", "b"], [1, 2.5]):
        data.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert read(path, sheet="Data").lines == ["1,2.5"]
    for sheet in (None, "data"):
        with pytest.raises(UsageError, match="--sheet with one of: 'Sheet', 'Data'"):
            read(path, sheet=sheet)
    data["XFD1000000"] = "stray"
    book.save(path)
    with pytest.raises(UsageError, match="spans over"):
        read(path, sheet="Data")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UsageError, match=r"pip install .+\[formats\]"):
        read(write(tmp_path / "t.xlsx"))


def test_folders_give_their_tables_once_with_names_that_tell_them_apart(tmp_path):
    ignored = [".hidden.csv", ".git/x.csv", "~$open.xlsx", "notes.txt", "out/run.sqlite", "out/results.csv"]
    for name in ["b/train.csv", "a/train.csv", "IRIS.CSV", "c/d/big.tsv.gz", *ignored]:
        write(tmp_path / name)
    sources = find_tables([tmp_path, f"{tmp_path}/a/../b/train.csv", pd.DataFrame({"a": [1]})])
    assert [(source.name, source.found_in_folder) for source in sources] == [
        ("IRIS.CSV", True),
        ("a/train.csv", True),
        ("b/train.csv", False),
        ("big.tsv.gz", True),
        ("dataframe-1", False),
    ]
    named = find_tables({"one": tmp_path / "IRIS.CSV", "many": tmp_path / "c"})
    assert [source.name for source in named] == ["one", "many/d/big.tsv.gz"]


def test_a_path_without_tables_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"gone\.csv: no such file"):
        find_tables([tmp_path / "gone.csv"])
    with pytest.raises(UsageError, match="No tables in the folder"):
        find_tables([tmp_path])


def test_a_fingerprint_follows_the_content(tmp_path):
    origins = [write(tmp_path / "a.csv"), write(tmp_path / "b.csv"), write(tmp_path / "c.csv", b'"')]
    frames = [pd.DataFrame({"a": [n]}) for n in (1, 1, 2)]
    for given in (origins, frames):
        first, same, other = map(fingerprint, find_tables(given))
        assert first == same != other


def test_a_manifest_is_not_taken_for_a_table(tmp_path):
    (path := tmp_path / "m.json").write_text('{"canaries": [{"prefix": "The key is", "secret": "plum-4471"}]}')
    with pytest.raises(UsageError, match="Give it as --canaries"):
        run_sync(Audit(tables=path, models=f"ngram/{path}"))
