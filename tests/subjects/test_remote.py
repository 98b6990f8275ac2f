import asyncio
import gzip
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from prober import Audit, Prober, UsageError, run_sync
from prober.cli.app import invoke
from prober.subjects import limits
from tests.kit import Scripted, memorizer, table_text
from tests.probes.texts import questions, write_records


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = server.files.get(self.path.partition("?")[0])
            self.send_response(404 if body is None else 403 if body == "private" else 200)
            if isinstance(body, tuple):
                self.send_header("Content-Length", body[1])
                body = body[0]
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {"/parts.csv.gz": gzip.compress(table_text().encode())}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def audit_of(url, **settings):
    return Audit(
        tables=url, models=Scripted(memorizer(table_text()), revision="1"), probes="row-completion", **settings
    )


def test_a_url_is_fetched_once_and_a_run_resumes_on_the_same_bytes(web, tmp_path):
    url, out = f"{web.url}/parts.csv.gz?signature=hunter2", tmp_path / "run"
    first = run_sync(audit_of(url, out=out))
    web.files["/parts.csv.gz"] = table_text(seed=1).encode()
    asyncio.run(Prober().estimate(audit_of(url, out=out)))
    again = run_sync(audit_of(url, out=out))
    assert (first.verdicts[0].subject, first.verdicts[0].verdict) == ("parts.csv.gz", "evidence")
    assert (again.verdicts, again.spend, len(web.asked)) == (first.verdicts, first.spend, 1)
    assert not any(b"hunter2" in file.read_bytes() for file in out.rglob("*") if file.is_file())

    next(out.rglob("parts.csv.gz")).write_text("spoiled")
    with pytest.raises(UsageError, match=r"has changed since.*--fresh"):
        run_sync(audit_of(url, out=out))
    assert run_sync(audit_of(url, out=out, fresh=True)).verdicts[0].verdict == "no-evidence"


def test_a_dry_run_keeps_nothing(web, tmp_path):
    assert asyncio.run(Prober().estimate(audit_of(f"{web.url}/parts.csv.gz", out=tmp_path / "run"))).requests
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "no such file"),
        ("private", "HTTP 403"),
        (b"\n<!DOCTYPE html><p>Sign in", "a web page"),
        ((b"a,b\n", "9999"), "could not be fetched"),
        ((b"a,b\n", "99999"), "over the limit"),
        (b"1,2\n" * 9999, "over the limit"),
    ],
    ids=["missing", "private", "page", "cut", "stated-too-large", "too-large"],
)
def test_what_cannot_be_fetched_is_named_without_its_credentials(web, tmp_path, monkeypatch, body, message):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20_000)
    web.files["/t.csv"] = body
    with pytest.raises(UsageError, match=f"{web.url}/t.csv: .*{message}") as caught:
        run_sync(audit_of(f"{web.url}/t.csv?token=hunter2", out=tmp_path / "run"))
    assert "hunter2" not in str(caught.value)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


def test_a_folder_or_a_pattern_in_an_object_store(tmp_path):
    store, root = fsspec.filesystem("memory"), f"/{tmp_path.name}/data"
    store.pipe(
        {f"{root}/a.csv": table_text().encode(), f"{root}/more/b.csv": table_text(1).encode(), f"{root}/.x": b""}
    )
    assert [each.subject for each in run_sync(audit_of(f"memory:/{root}")).verdicts] == ["a.csv", "b.csv"]
    assert [each.subject for each in run_sync(audit_of(f"memory:/{root}/*.csv")).verdicts] == ["a.csv"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[s3\]'"):
        run_sync(audit_of("s3://bucket/t.csv"))


def test_every_command_takes_a_url(web, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    web.files["/b.jsonl"] = write_records(
        tmp_path / "own", [*questions(0), "Write to ann@corp.org"], "text"
    ).read_bytes()
    shutil.copy("own", "known.txt")
    url = f"{web.url}/b.jsonl"
    (tmp_path / "audit.toml").write_text(f'benchmarks = "{url}"\ncorpus = "{url}"')
    for command, said in {
        f"inspect {web.url}/parts.csv.gz": "150 rows",
        f"scan {url}": "email 1",
        f"redact {url}": "[EMAIL]",
        f"dedup {url}": "121  kept",
        f"plant {url} --out planted.jsonl --copies 1": "20 canary lines",
        "run --config audit.toml --model ngram/known.txt --queries 30 --mode base": (
            "b.jsonl, ngram/known.txt: evidence"
        ),
    }.items():
        assert (invoke(command.split()), said in capsys.readouterr().out) == (0, True), command
    assert web.asked.count("/b.jsonl") == 5
