import json
from pathlib import Path

import pytest


def test_scan_locates_masks_and_counts_real_pii_apart(cli):
    Path("m.json").write_text('{"canaries": [{"prefix": "Code:", "secret": "blue heron"}]}')
    Path("a\x1b[b].txt").write_bytes(b"Hi\r\nto annabel@corp.org or a@example.com\r\nBlue-Heron")
    code, output, _ = cli("scan", "a\x1b[b].txt", "--manifest", "m.json", "--fail-on-pii")
    assert code == 1
    assert "a\\x1b[b].txt:2:4  email  a***@***.org\n" in output
    assert "Real PII: 1 (email 1)\nCanaries: 1 (secret 1)\nReserved for examples: 1 (email 1)" in output


def test_reserved_values_do_not_trip_the_gate(cli):
    Path("a.txt").write_text("a@example.com")
    assert cli("scan", "a.txt", "--fail-on-pii")[0] == 0


def test_an_unreadable_file_is_reported_and_the_others_are_scanned(cli):
    Path("a.bin").write_bytes(bytes(range(256)))
    Path("b.txt").write_text("E-12")
    Path("c.txt").write_text("ann@corp.org")
    code, output, errors = cli("scan", ".", "--json", "--show-pii", "--pattern", r"staff=E-\d+")
    document = json.loads(output)
    assert code == 3
    assert "Cannot read a.bin" in errors
    assert [match["value"] for match in document["matches"]] == ["E-12", "ann@corp.org"]
    assert [each["file"] for each in document["unreadable"]] == ["a.bin"]


@pytest.mark.parametrize("flags", [["missing"], ["--pattern", "x"], ["--region", "XX"]])
def test_bad_usage_gets_one_line(cli, flags):
    Path("a.txt").write_text("text")
    code, output, errors = cli("scan", "a.txt", *flags)
    assert (code, output, errors.count("\n")) == (2, "", 1)


def test_run_takes_the_same_finder_flags(cli):
    Path("notes.txt").write_text("".join(f"Note {n}: ring E-123456 on 020 7219 3000 today\n" for n in range(40)))
    command = ("run", "--corpus", "notes.txt", "--model", "ngram/notes.txt", "--queries", "5", "--json")
    code, out, _ = cli(*command, "--region", "GB", "--pattern", r"staff=E-\d{6}")
    assert (code, "PII: phone, staff]" in out, "E-123456" in out) == (0, True, False)
    assert cli(*command, "--region", "UK")[0] == 2
