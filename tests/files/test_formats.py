import gzip
import json

import pytest

from prober.defences import dedup
from prober.errors import UsageError
from prober.files.folders import corpus_files
from prober.subjects.benchmark import Benchmark
from tests.kit import read_records


def read(tmp_path, content, name="corpus", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [(document.line, document.text) for document in read_records(path, **options)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_reads_alike_however_it_was_saved(tmp_path, encoding, end, pack):
    content = pack(f"Well, a café{end}{end}Yes, two{end}".encode(encoding))
    assert read(tmp_path, content) == [(1, "Well, a café"), (3, "Yes, two")]


def test_paragraphs_end_at_blank_lines(tmp_path):
    assert read(tmp_path, "\na\nb\n \n\nc", unit="paragraph") == [(2, "a\nb"), (6, "c")]


def test_jsonl_gives_its_text_field_or_its_turns(tmp_path):
    chat = {"messages": [{"role": "user", "content": "hi"}, {"content": [{"type": "text", "text": "ho"}]}]}
    assert read(tmp_path, f'{{"text": "a\\nb"}}\n\n{json.dumps(chat)}') == [(1, "a\nb"), (3, "hi\nho")]
    assert read(tmp_path, '{"text": "a", "body": "b"}', text_field="body") == [(1, "b")]


def test_a_table_gives_records_and_not_its_header(tmp_path):
    table = 'id,note\n1,"a\n\nb"\n2,c\n'
    assert read(tmp_path, table) == [(2, '1,"a\n\nb"'), (5, "2,c")]
    assert read(tmp_path, table, text_field="note") == [(2, "a\n\nb"), (5, "c")]


@pytest.mark.parametrize(
    "top",
    ["", "sep=;\n", "Tickets for May\n\n", "Tickets;;\n;;\nExported by the help desk;;\n", "sep=;\n# Tickets\n"],
)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_documents(tmp_path, top):
    table = f"{top}who;note;state\nAnn;Well, it broke;open\n;;\nBo;Yes, twice;shut\n;;\n"
    assert [text for _, text in read(tmp_path, table, "t.csv", text_field="note")] == ["Well, it broke", "Yes, twice"]
    dedup(tmp_path / "t.csv", out=tmp_path / "kept.csv")
    assert (tmp_path / "kept.csv").read_text().split() == table.replace("\n;;\n", "\n").split()


@pytest.mark.parametrize("label", [",spam", ",1", ""])
def test_a_table_with_no_header_keeps_its_first_record(tmp_path, label):
    rows = [f"{text}{label}" for text in ("Call Ann about the parcel", "Call Ann about the parcel", "It is late.")]
    assert read(tmp_path, "\n".join(rows), "t.csv") == list(enumerate(rows, 1))
    dedup(tmp_path / "t.csv", out=tmp_path / "kept.csv")
    assert (tmp_path / "kept.csv").read_text().splitlines() == rows[1:]


@pytest.mark.parametrize("top", ["Exported by,Ann\nnote,state", "My export\nnote", "note,What did we do about it?"])
def test_a_named_column_settles_which_line_is_the_header(tmp_path, top):
    table = f"{top}\nIt broke,open\nTwice,shut\n" if "," in top else f"{top}\nIt broke\nTwice\n"
    assert [text for _, text in read(tmp_path, table, "t.csv", text_field="note")] == ["It broke", "Twice"]
    benchmark = Benchmark(path=tmp_path / "t.csv", text_field="note")
    assert [each.text for each in benchmark.documents()] == ["It broke", "Twice"]
    dedup(tmp_path / "t.csv", out=tmp_path / "kept.csv", text_field="note")
    assert (tmp_path / "kept.csv").read_text() == table


def test_a_lone_heading_above_prose_with_commas_is_no_title(tmp_path):
    assert read(tmp_path, "text\nWell, it broke\nYes, twice\n", "t.csv") == [(2, "Well, it broke"), (3, "Yes, twice")]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"text": "a"}\n{"text": "b"}\n{"text', "line 3 is not a JSON object"),
        ('{"body": "a"}', "line 1 has no field 'text'.*--text-field.*body"),
        ("a\n" + "b" * 4_000_000, "line 2 is over the limit"),
        (bytes(range(256)), "binary data"),
        ("", "empty"),
    ],
    ids=["cut", "field", "long", "binary", "empty"],
)
def test_bad_input_is_named_with_its_place(tmp_path, content, complaint):
    with pytest.raises(UsageError, match=f"corpus: .*{complaint}"):
        read(tmp_path, content)


def test_a_folder_is_read_in_order_without_hidden_files_or_runs(tmp_path):
    for name in ["b.txt", "a/c.txt", ".git/d", "run/run.sqlite", "run/results.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    assert corpus_files(tmp_path) == [tmp_path / "a/c.txt", tmp_path / "b.txt"]
