import asyncio
import gzip
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from prober import Audit, Prober, UsageError, run_sync
from prober.cli.app import invoke
from prober.files import limits
from prober.files.remote import local_copy
from tests.kit import Scripted, memorizer, table_text
from tests.probes.texts import knowing, questions, write_records


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = server.files.get(self.path.partition("?")[0])
            if isinstance(body, dict):
                self.send_response(302 if "Location" in body else 200)
                for header in body.keys() - {"body"}:
                    self.send_header(header, body[header])
                body = body.get("body")
            else:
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


PAGE = "<html><body><form>Sign in to go on.</form></body></html>"
HTML = {"Content-Type": "text/html; charset=utf-8"}


@pytest.mark.parametrize("name", ["corpus.txt", "corpus.html"])
@pytest.mark.parametrize(
    "answer",
    [
        f"<!-- {'Copyright. ' * 900} -->\n<!DOCTYPE html>{PAGE}".encode(),
        f'<?xml version="1.0"?>\n{PAGE}'.encode("utf-8-sig"),
        PAGE.encode("utf-16"),
        gzip.compress(PAGE.encode()),
        b'<script>location = "/login"</script>',
        f"Warning: the session has ended\n{PAGE}\n".encode(),
        {**HTML, "body": b'Please <a href="/in">sign in</a>.'},
        {**HTML, "body": b"<app-root></app-root>"},
        {"Location": "/users/sign_in?next=corpus.txt"},
    ],
    ids=["comment", "xml", "utf-16", "gzip", "script", "warning", "words-first", "own-tags", "redirect"],
)
def test_a_page_in_the_place_of_the_data_is_refused(web, name, answer):
    web.files |= {f"/{name}": answer, "/users/sign_in": b"You need to sign in before you go on."}
    with pytest.raises(UsageError, match=r"a web page|a sign-in page"):
        run_sync(Audit(corpus=f"{web.url}/{name}", models=Scripted(), max_extraction_rate=0.05))


@pytest.mark.parametrize(
    "answer",
    [
        {**HTML, "body": table_text().encode()},
        {**HTML, "body": b'{"text": "<html><p>Hello</p></html>"}\n' * 3},
        {"body": f'id,page\n1,"\n{PAGE}"\n'.encode()},
        {"body": b"<!-- generated -->\n# Notes\n"},
        {"body": b"<s>Once upon a time</s>\n<doc id=1>\n"},
    ],
)
def test_data_with_markup_in_it_or_a_wrong_type_is_fetched(web, answer):
    web.files |= {"/data": {"Location": "/auth/logins.csv"}, "/auth/logins.csv": answer}
    with local_copy(f"{web.url}/data") as copy:
        assert copy.read_bytes() == answer["body"]


def test_a_corpus_of_pages_on_disk_or_in_a_store_is_audited(tmp_path):
    pages = {f"{at}.html": f"<html><p>{' '.join(questions(at, 20))}</p></html>" for at in range(2)}
    for name, page in pages.items():
        (tmp_path / name).write_text(page)
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{name}", page.encode())
    for corpus in (tmp_path, f"memory://{tmp_path.name}"):
        result = run_sync(Audit(corpus=corpus, models=knowing(pages.values()), probes="extraction", queries=10))
        assert result.findings[0].hits == 10


@pytest.mark.parametrize("redirected", [False, True])
def test_a_signed_address_is_sent_as_given(web, redirected):
    signed = "/a%2Fb%3A%27%7E.csv?name=UTF-8%27%27t.csv&type=text%2Fcsv&at=12%3a00&Signature=x~y%2B%3D"
    web.files |= {signed.partition("?")[0]: b"a,b\n", "/t.csv": {"Location": web.url + signed}}
    with local_copy(web.url + ("/t.csv" if redirected else signed)) as copy:
        assert (copy.read_bytes(), web.asked[-1]) == (b"a,b\n", signed)


def test_what_cannot_be_sent_as_given_is_escaped(web):
    web.files |= {"/caf%C3%A9%20list.csv": {"Location": "/my list.csv"}, "/my%20list.csv": b"a,b\n"}
    with local_copy(f"{web.url}/café list.csv") as copy:
        assert (copy.name, copy.read_bytes()) == ("café list.csv", b"a,b\n")


class Bucket(MemoryFileSystem):
    """Lists as s3fs does: a folder made in the console is an empty file. Listing `private` is not allowed."""

    protocol = "bucket"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("bucket://"))

    def find(self, path, **options):
        if "private" in path:
            raise PermissionError("Access Denied")
        empty = {"type": "file", "size": 0}
        return {f"{path}/{name}": empty for name in ("", "more", "more/", "none/")} | super().find(path, **options)


def test_a_folder_made_in_a_console_and_one_object_that_cannot_be_listed(tmp_path):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    root = tmp_path.name
    Bucket().pipe(
        {f"/{root}/{name}": table_text().encode() for name in ("data/a.csv", "data/more/b.csv", "private.csv")}
    )
    for url, names in {"data/": ["a.csv", "b.csv"], "private.csv": ["private.csv"]}.items():
        assert [each.subject for each in run_sync(audit_of(f"bucket://{root}/{url}")).verdicts] == names


def test_a_hosted_dataset_is_audited_one_split_at_a_time(tmp_path):
    store, root = fsspec.filesystem("memory"), f"/{tmp_path.name}/datasets/o/d"
    store.pipe(f"{root}/README.md", b"# A dataset\n")
    for at, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        store.pipe(f"{root}/data/{name}.jsonl", write_records(tmp_path / "own", questions(at), "text").read_bytes())

    def run(part):
        return run_sync(Audit(corpus=f"memory:/{root}{part}", models=Scripted(), probes="extraction", queries=2))

    with pytest.raises(UsageError, match=r"^d holds several splits.*data/test-.*data/train-\*"):
        run("")
    notes = run("/data/train-*").setup.subjects[0].notes
    assert notes[0] == "Read 'train-00000-of-00002.jsonl', 'train-00001-of-00002.jsonl'."
    assert run("/data/train-00000*").notices[0].message == "data has 2 shards, and only 1 of them are audited."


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
