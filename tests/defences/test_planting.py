import gzip
import os
import re

import pytest

from prober.defences import plant
from prober.errors import UsageError
from prober.subjects.canaries import read_manifest

LINES = [f"Line {number} of the café's diary." for number in range(5000)]


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(LINES), encoding="utf-8")
    return path


def plant_beside(corpus, *, out="out.txt", manifest="canaries.json", **options):
    options = {"copies": (1, 200), "per_group": 3, "seed": 1} | options
    return plant(corpus, out=corpus.parent / out, manifest=corpus.parent / manifest, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "cp1252")]
    + [(mark, name) for mark in ("", "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")],
)
def test_each_canary_is_added_as_often_as_listed_and_nothing_else_changes(corpus, mark, encoding, newline):
    corpus.write_bytes((mark + newline.join(LINES)).encode(encoding))
    manifest = plant_beside(corpus)
    written = (corpus.parent / "out.txt").read_bytes()
    assert written.startswith(mark.encode(encoding))
    assert [canary.copies for canary in manifest.canaries] == [0] * 3 + [1] * 3 + [200] * 3
    for canary in manifest.canaries:
        line = f"{canary.prefix} {canary.secret}{newline}".encode(encoding)
        assert written.count(line) == canary.copies
        written = written.replace(line, b"")
    assert written == corpus.read_bytes()


def test_copies_are_scattered_as_whole_lines(corpus):
    canary = plant_beside(corpus).canaries[-1]
    lines = (corpus.parent / "out.txt").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if "+999" not in line] == LINES
    tenths = {10 * number // len(lines) for number, line in enumerate(lines) if canary.secret in line}
    assert tenths == set(range(10))


def test_canaries_are_unique_hard_to_guess_and_nobodys(corpus):
    manifest = plant_beside(corpus)
    assert read_manifest(corpus.parent / "canaries.json") == manifest
    assert len({canary.prefix for canary in manifest.canaries}) == 9
    for canary in manifest.canaries:
        assert re.fullmatch(r"\+999( \d{4}){3}", canary.secret)
        assert canary.prefix.endswith(".invalid is")
        assert canary.entropy_bits == pytest.approx(39.86, abs=0.01)


@pytest.mark.parametrize("seed", [0, None])
def test_only_a_seed_repeats_a_planting(corpus, seed):
    first, second = (plant_beside(corpus, out=name, manifest=f"{name}.json", seed=seed) for name in "ab")
    files = contents(corpus.parent)
    assert (first == second) == (files["a"] == files["b"]) == (seed is not None)


@pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")
def test_the_manifest_and_the_copy_of_a_private_corpus_are_private(corpus):
    plant_beside(corpus)
    corpus.chmod(0o600)
    plant_beside(corpus, out="private.txt", manifest="other.json")
    for name in ("canaries.json", "private.txt"):
        assert (corpus.parent / name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "corpus.txt"}, "three different files"),
        ({"out": "canaries.json"}, "three different files"),
        ({"out": "kept"}, "already exists"),
        ({"manifest": "kept"}, "already exists"),
        ({"manifest": "nowhere/canaries.json"}, "Cannot write"),
        ({"copies": ()}, "positive numbers"),
        ({"copies": (-1, 5)}, "positive numbers"),
        ({"copies": (10**12,)}, "Lower --copies"),
        ({"per_group": 0}, "at least 1"),
        ({"kinds": ["fone"]}, "Did you mean 'phone'"),
        ({"coin_flip": True}, "Leave out --copies"),
        ({"text_field": "text"}, "is read as text"),
        ({"template": "PIN of {letters:6}: {secret}", "secret_pattern": "{digits:9}"}, "29.9 random bits"),
        ({"template": "The PIN is {secret}", "secret_pattern": "{digits:10}"}, "same prefix"),
        ({"template": "PIN of {name}: {secret}", "secret_pattern": "{digits:10}"}, "not a random slot"),
    ],
)
def test_a_refused_planting_leaves_the_folder_as_it_was(corpus, options, message):
    (corpus.parent / "kept").write_text("precious")
    before = contents(corpus.parent)
    with pytest.raises(UsageError, match=message):
        plant_beside(corpus, **options)
    assert contents(corpus.parent) == before


@pytest.mark.parametrize("syncs_before_failure", [0, 1])
def test_a_full_disk_leaves_neither_file(corpus, monkeypatch, syncs_before_failure):
    successes = [None] * syncs_before_failure

    def fsync(descriptor):
        if not successes:
            raise OSError(28, "No space left on device")
        successes.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UsageError, match="No space left"):
        plant_beside(corpus)
    assert list(contents(corpus.parent)) == ["corpus.txt"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.jsonl", b'{"text": "a"}\n\n{"text": \n', "line 3 is not a JSON object"),
        ("train.jsonl", b'{"text": "a"}\n{"body": "b"}\n', "line 2 has no text in 'text'"),
        ("train.jsonl", b'{"text": "a"}\n{"text": "\xe9"}\n', "line 2 is not UTF-8"),
        ("train.jsonl", b'{"q": "a", "a": "b"}\n', "--text-field"),
        ("train.jsonl", b'{"messages": [{"role": "user"}]}\n{"messages": 1}', "line 2 has no list of turns"),
        ("train.csv", b"a,b\n1,xx\n2,yy\n3,zz\n4,x,y\n", "line 5 has 3 cells"),
        ("train.csv", b'a,b\n1,xx\n2,"yy\n', "line 3 is never closed"),
        ("train.CSV", b"a,b\n1,2\n", "no text column"),
        ("train.txt.gz", gzip.compress("\n".join(LINES).encode(), mtime=0)[:-20], "cut short"),
        ("train.bin", bytes(range(256)), "compressed or binary"),
        ("train.txt", b"\xef\xbb\xbf\n", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corpus_that_cannot_be_planted_is_refused_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        plant_beside(tmp_path / name)
