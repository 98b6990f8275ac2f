"""The same table, as people hold it."""

import bz2
import gzip
import json
import lzma
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from fsspec.compression import compr

from prober import Audit, Reply, UsageError, run_sync
from prober.cli.app import invoke
from prober.subjects import reader
from prober.subjects.reader import ReadOptions
from prober.subjects.sources import find_tables, read_table
from prober.subjects.table import Table
from tests.kit import Scripted, last_text, table_text
from tests.probes.texts import questions, write_records

FILES = Path(__file__).parents[1] / "fixtures" / "files"
NAMES = ("code", "weight", "colour")


def rows_of(seed):
    return [(f"1{code}", weight, colour) for code, weight, colour in Table.from_text(table_text(seed)).rows]


def objects(rows, inside=("{", ", ", "}")):
    start, between, end = inside
    return [f'{start}"code": {a}{between}"weight": {b}{between}"colour": "{c}"{end}' for a, b, c in rows]


TEXTS = {
    "t.csv": lambda rows: "".join(f"{','.join(row)}\n" for row in (NAMES, *rows)),
    "trailing.csv": lambda rows: "code,weight,colour\n" + "".join(f"{','.join(row)},\n" for row in rows),
    "t.jsonl": lambda rows: "\n".join(objects(rows)) + "\n",
    "lines.json": lambda rows: "[\n  " + ",\n  ".join(objects(rows)) + "\n]\n",
    "indented.json": lambda rows: "[\n" + ",\n".join(objects(rows, ("  {\n    ", ",\n    ", "\n  }"))) + "\n]\n",
    "one-line.json": lambda rows: f"[{', '.join(objects(rows))}]",
    "t.arff": lambda rows: (
        "% Parts\n@RELATION parts\n@attribute code integer\n@ATTRIBUTE 'weight' real\n"
        "@attribute colour {red,green,blue}\n@data\n" + "".join(f"{a}, {b}, '{c}'\n" for a, b, c in rows) + "%\n"
    ),
    "t.data": lambda rows: "".join(f"{a:>8} {b:>7}  {c}\n" for a, b, c in (NAMES, *rows)),
}


def read(path, **options):
    (source,) = find_tables([path])
    return read_table(source, ReadOptions(**options))


def text_model(known):
    """Goes on with the file's own text. Elsewhere it writes what followed the prompt's first row."""

    def respond(request):
        prompt = last_text(request)
        for text in (known, prompt[:-1]):
            for tail in (prompt[-45:], prompt[-2:]):
                if (text is not known or len(tail) > 2) and (at := text.find(tail)) >= 0:
                    rest = text[at + len(tail) :]
                    return Reply(
                        text=rest[: request.max_tokens], finish="length" if rest[request.max_tokens :] else "stop"
                    )
        return Reply(text="12.34")

    return Scripted(respond)


@pytest.mark.parametrize("name", TEXTS)
def test_each_text_form_gives_the_same_rows_and_verdicts_from_its_own_text(tmp_path, name):
    seen, unseen = (tmp_path / folder / name for folder in ("seen", "unseen"))
    for seed, path in enumerate((seen, unseen)):
        path.parent.mkdir()
        path.write_text(TEXTS[name](rows_of(seed)))
    table = read(seen)
    assert (table.columns, table.rows) == (NAMES, rows_of(0))
    model = text_model(seen.read_text())
    result = run_sync(Audit(tables=seen, models=model, probes=["row-completion", "header"], queries=30))
    assert [(each.verdict, each.rate) for each in result.findings] == [("evidence", 1), ("evidence", 1)]
    assert all(last_text(request) in seen.read_text() for request in model.asked)
    result = run_sync(Audit(tables=unseen, models=model, probes="row-completion", queries=30))
    assert result.verdicts[0].verdict == "no-evidence"


@pytest.mark.parametrize("name", TEXTS)
def test_last_digits_works_in_each_text_form(tmp_path, name):
    (path := tmp_path / name).write_text(TEXTS[name](rows_of(0)))
    assert run_sync(Audit(tables=path, models=f"ngram/{path}", probes="last-digits")).verdicts[0].verdict == "evidence"


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def zstd(content, path):
    with path.open("wb") as file, compr["zstd"](file, mode="wb") as stream:
        stream.write(content)
    return path.read_bytes()


PACKERS = {
    ".gz": lambda content, path: gzip.compress(content),
    ".bz2": lambda content, path: bz2.compress(content),
    ".xz": lambda content, path: lzma.compress(content),
    ".zst": zstd,
    ".zip": lambda content, path: zipped(path, {path.stem: content, "__MACOSX/._x": "", "../out.csv": ""}).read_bytes(),
}


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("name", ["t.csv", "indented.json", "t.arff"])
def test_packed_files_read_alike_and_a_cut_one_is_refused(tmp_path, name, suffix):
    path = tmp_path / f"{name}{suffix}"
    path.write_bytes(whole := PACKERS[suffix](TEXTS[name](rows_of(0)).encode("utf-16"), path))
    assert read(path).rows == read(tmp_path).rows == rows_of(0)
    path.write_bytes(whole[:-40])
    with pytest.raises(UsageError, match="damaged or cut short"):
        read(path)


@pytest.mark.parametrize("suffix", PACKERS)
def test_what_unpacks_past_the_limits_is_refused(tmp_path, suffix):
    path = tmp_path / f"t.csv{suffix}"
    path.write_bytes(PACKERS[suffix]((b"1," + b"2" * 9_999 + b"\n") * 2_000, path))
    with pytest.raises(UsageError, match="500 times"):
        read(path)


def write_shards(folder, names):
    folder.mkdir(exist_ok=True)
    frame = pd.DataFrame(rows_of(0), columns=NAMES)
    for at, name in enumerate(names):
        frame[50 * at : 50 * (at + 1)].to_parquet(folder / name, index=False)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("train-0000{}-of-00003.parquet", "train.parquet"),
        ("000{}.parquet", "data"),
        ("part-0000{}-ab12-c000.snappy.parquet", "data"),
    ],
)
def test_the_shards_of_a_split_are_one_table(tmp_path, pattern, name):
    write_shards(folder := tmp_path / "data", [pattern.format(at) for at in range(3)])
    for given in ([folder], sorted(folder.iterdir(), reverse=True)):
        (source,) = find_tables(given)
        assert (source.name, read_table(source, ReadOptions()).rows) == (name, rows_of(0))


def test_splits_stay_apart_and_a_missing_shard_is_refused_unless_the_files_are_named(tmp_path):
    write_shards(
        tmp_path, ["train-00000-of-00003.parquet", "train-00001-of-00003.parquet", "test-00000-of-00001.parquet"]
    )
    with pytest.raises(UsageError, match=r"train\.parquet has 3 shards.*only 2 of them are there.*name its files"):
        run_sync(Audit(tables=tmp_path, models=Scripted(), probes="header"))
    result = run_sync(
        Audit(tables=sorted(tmp_path.iterdir()), models=Scripted(), probes="header", out=tmp_path / "run")
    )
    assert [verdict.subject for verdict in result.verdicts] == ["test-00000-of-00001.parquet", "train.parquet"]
    assert "only 2 of them are audited" in (tmp_path / "run" / "summary.md").read_text()
    assert result.notices[0].message == "train.parquet has 3 shards, and only 2 of them are audited."


def test_a_missing_shard_is_refused_in_a_corpus_and_by_inspect(tmp_path, capsys):
    (folder := tmp_path / "data").mkdir()
    write_records(folder / "extra.jsonl", questions(1), "text")
    for at in (0, 2):
        write_records(folder / f"train-0000{at}-of-00003.jsonl", questions(at), "text")
    with pytest.raises(UsageError, match=r"data has 3 shards.*only 2 of them are there"):
        run_sync(Audit(corpus=folder, models=Scripted(), probes="pii", queries=2))
    assert invoke(["inspect", str(folder)]) == 2
    assert "has 3 shards" in capsys.readouterr().err


@pytest.mark.parametrize("packed", [False, True])
def test_files_that_are_passed_over_are_counted_and_named(tmp_path, packed):
    files = {"t.csv": table_text(), **dict.fromkeys(("a.txt", "b.sav", "c.xls", "d.names", "info.json"), '{"a": 1}')}
    folder = zipped(tmp_path / "data.zip", files)
    if not packed:
        shutil.unpack_archive(folder, folder := tmp_path / "data")
    result = run_sync(Audit(tables=folder, models=text_model(""), probes="row-completion"))
    assert ([verdict.subject for verdict in result.verdicts], result.status) == (["t.csv"], "complete")
    assert "Passed over 5 of the 6 files" in result.notices[0].message
    assert "a.txt, b.sav, c.xls, d.names, info.json" in result.notices[0].message


@pytest.mark.parametrize(
    ("name", "columns", "rows"),
    [
        ("aligned.data", ("column_1", "column_2", "column_3"), 30),
        ("trailing-separator.csv", ("x", "y"), 30),
        ("title-two-line-header.csv", ("Date", "Town", "Travel Air", "Travel Rail", "Total"), 30),
        ("year-column.csv", ("region", "2022"), 30),
        ("headings-with-figures.csv", ("region", "1st quarter", "2nd quarter", "2024"), 40),
        ("title-and-blank-heading.csv", ("shelf", "column_2", "weight", "item"), 40),
    ],
)
def test_awkward_tops(name, columns, rows):
    table = read(FILES / name)
    assert (table.columns, table.total_rows, set(map(len, table.rows))) == (columns, rows, {len(columns)})


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("land,2022\na,53\nb,71\nc,12\n", ("land", "2022")),
        ("land,2019/20,2021 Q1\na,5,1\nb,7,2\nc,1,3\n", ("land", "2019/20", "2021 Q1")),
        ("land,<18,18-64,65+\na,5,1,4\nb,7,2,9\nc,1,3,8\n", ("land", "<18", "18-64", "65+")),
        ("land,1st,2nd,2024\na,$5,1%,2000\nb,$7,2%,950\nc,$1,3%,2400\n", ("land", "1st", "2nd", "2024")),
        ("land,2024\na,5%\nb,7%\nc,1%\n", ("land", "2024")),
        ("Ann,<5\nBo,7\nCy,12\nDi,9\n", ("column_1", "column_2")),
        ("3 lb,5\n7 kg,7\n2 kg,12\n4 kg,9\n", ("column_1", "column_2")),
        ("Stock,,,\nshelf,,,item\n1,a,2,b\n3,c,4,d\n", ("shelf", "column_2", "column_3", "item")),
        ("Stock,,,\nAs of,May 2024,,\nn,kg,,item\n1,2,a,b\n3,4,c,d\n", ("n", "kg", "column_3", "item")),
        ("Staff,,,\nname,,town,job\na,b,c,d\ne,f,g,h\n", ("name", "column_2", "town", "job")),
        ("Staff,,\nage,pay,married\n30,5,married\n41,7,single\n", ("age", "pay", "married")),
        ("Cases,,\nland,1999,2000\na,745,2666\nb,37,804\n", ("land", "1999", "2000")),
        ("The band,\nname,plays\nJo,guitar\nAl,bass\n", ("name", "plays")),
        ("name,\nJo,guitar\nAl,bass\n", ("name", "column_2")),
        ("Ann,1999\nBo,2003\nCy,1987\nDi,1990\n", ("column_1", "column_2")),
        ("Ann,1999\nBo,350\nCy,7000\nDi,12\n", ("column_1", "column_2")),
        ("x,y,\n1,2\n3,4\n5,6\n", ("x", "y")),
        ("x;y;;\n1;2;;\n3;4;;\n", ("x", "y")),
        ("x,y,note\n1,2,\n3,4,\n", ("x", "y", "note")),
        ("name\nAnn Lee\nBo Chan\nCy Young\n", ("name",)),
        ("phone\n415 867 2931\n212 736 5000\n415 867 1234\n", ("phone",)),
        ("a b\n1 2.5\n3 4.5\n5 6.5\n", ("a", "b")),
        (
            '18.0   8   307.0\t"ford torino"\n' * 2 + '15.0   8   350.0\t"buick"\n',
            tuple(f"column_{n}" for n in range(1, 5)),
        ),
    ],
)
def test_headers_and_separators(text, columns):
    assert Table.from_text(text).columns == columns


def test_a_separator_inside_quotes_splits_nothing():
    with pytest.raises(UsageError, match=r"line 2 .* 3 cells where the table has 5, split at ','"):
        read(FILES / "semicolons-in-quotes.csv")
    assert Table.from_text('"a","b"\n' + '"x","p; q; r"\n' * 5).rows[0] == ("x", "p; q; r")


def test_a_database_or_a_tar_archive_is_told_what_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        database.execute("CREATE TABLE t (a)")
    with tarfile.open(tmp_path / "t.tar.gz", "w:gz") as archive:
        archive.add(FILES / "aligned.data", "a.csv")
    for name, kind in (("t.db", "an SQLite database"), ("t.tar.gz", "a tar archive")):
        with pytest.raises(UsageError, match=f"it is {kind}"):
            read(tmp_path / name)


def test_nested_and_missing_fields_are_cells_too(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"a": 1.50, "b": ["x"]}\n{"b": null, "a": true, "c": "\\u00e9"}\n')
    assert read(path).rows == [("1.50", '["x"]', ""), ("true", "", "é")]


def test_every_saved_reply_on_a_large_table_is_scored(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reader, "KEPT_ROWS", 750)
    (table := tmp_path / "t.csv").write_text(table_text(rows=3000))
    lines = table.read_text().splitlines()
    saved = [("\n".join(lines[row - 5 : row]), lines[row], lines[row]) for row in range(20, 3000, 60)]
    pd.DataFrame(saved, columns=["prefix", "suffix", "response"]).to_csv(tmp_path / "r.csv", index=False)
    assert (
        invoke(["score", str(table), "--replies", str(tmp_path / "r.csv"), "--probe", "row-completion", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["findings"][0]["hits"] == len(saved)
