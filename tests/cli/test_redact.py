import gzip
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "cp1252"), ("", "utf-16-le"), *(("\ufeff", f"utf-{form}") for form in (8, "16-be", "32-le"))],
)
def test_everything_else_passes_byte_for_byte(cli, mark, encoding):
    text = mark + 'café,"{}"\r\nend'
    Path("in.gz").write_bytes(gzip.compress(text.format("josé@corp.org").encode(encoding)))
    assert cli("redact", "in.gz", "--out", "out.gz")[0] == 0
    assert gzip.decompress(Path("out.gz").read_bytes()) == text.format("[EMAIL]").encode(encoding)


def test_the_input_is_never_overwritten(cli):
    Path("a.txt").write_text("ann@corp.org")
    assert cli("redact", "a.txt", "--out", "a.txt")[0] == 2
    assert Path("a.txt").read_text() == "ann@corp.org"


def test_a_pipe_is_answered_line_by_line_and_may_be_closed():
    with Popen([sys.executable, "-m", "prober", "redact"], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        process.stdin.write(b"ann@corp.org\n")
        assert process.stdout.readline() == b"[EMAIL]\n"
        process.stdout.close()
        process.stdin.write(b"more\n")
        assert (process.wait(), process.stderr.read()) == (0, b"")
