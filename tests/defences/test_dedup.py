import gzip
import json
import random

import pytest

from prober.defences import dedup
from prober.defences.dedup.repeats import Span, WindowTally
from prober.defences.dedup.tokens import token_hashes
from prober.errors import UsageError


def words(seed, count=100):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(count))


def han(seed):
    rng = random.Random(seed)
    return "".join(chr(0x4E00 + rng.randrange(500)) for _ in range(200))


def save(tmp_path, lines, name="corpus"):
    (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize("make", [words, han])
def test_the_first_of_exact_and_near_copies_is_kept(tmp_path, make):
    corpus = save(tmp_path, [make(1), make(2), make(1), make(2)[:-1] + "z", make(3)])
    report = dedup(corpus, out=tmp_path / "out")
    assert (report.documents, report.kept, report.exact_duplicates, report.near_duplicates) == (5, 3, 1, 1)
    assert (tmp_path / "out").read_text(encoding="utf-8").splitlines() == [make(1), make(2), make(3)]
    assert dedup(corpus, threshold=1).kept == 4


def test_short_and_half_alike_documents_stay_apart(tmp_path):
    short = ["a > b", "a < b", "!", "?", *(f"我们明天上午在北京大学图书馆门口见面然后去{end}" for end in "吃玩")]
    assert dedup(save(tmp_path, short + [f"{words(0, 60)} {words(n, 40)}" for n in range(1, 51)])).kept == 56


@pytest.mark.parametrize(
    ("text", "options", "kept"),
    [
        ('id,note\n1,"a\nb"\n2,"a\nb"\n3,c', {"text_field": "note"}, 'id,note\n1,"a\nb"\n3,c\n'),
        ('{"text":  "a", "n": 1}\n{"text": "a", "n": 2}', {}, '{"text":  "a", "n": 1}\n'),
        ('{"text": "", "n": 1}\n{"text": "", "n": 2}', {}, '{"text": "", "n": 1}\n{"text": "", "n": 2}\n'),
        ("a\nb\n\na\nb\n\na", {"unit": "paragraph"}, "a\nb\n\na\n\n"),
    ],
)
def test_survivors_keep_their_format(tmp_path, text, options, kept):
    dedup(save(tmp_path, [text]), out=tmp_path / "out.gz", **options)
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == kept


def test_nothing_is_overwritten_or_left_half_written(tmp_path):
    corpus = save(tmp_path, ['{"text": "a"}'] * 60 + ["{"])
    before = corpus.read_bytes()
    with pytest.raises(UsageError, match="already exists"):
        dedup(corpus, out=corpus)
    with pytest.raises(UsageError, match="line 61"):
        dedup(corpus, out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == [corpus]
    assert corpus.read_bytes() == before


def test_files_of_different_formats_are_not_joined(tmp_path):
    save(tmp_path, ["a"], "a.txt")
    save(tmp_path, ['{"text": "a"}'], "b.jsonl")
    assert dedup(tmp_path).exact_duplicates == 1
    with pytest.raises(UsageError, match="differ in format"):
        dedup(tmp_path, out=tmp_path / "out")


def test_a_passage_inside_different_documents_is_reported_with_its_pii_masked(tmp_path):
    passage = f"{words(0, 20)} mail jane.roe@fastmail.com today"
    corpus = save(tmp_path, ["title", *(f"{words(n)} {passage} {words(n + 9)}" for n in range(1, 6))])
    shown = dedup(corpus, show_pii=True)
    assert [(found.text, found.count, found.line) for found in shown.passages] == [(passage, 5, 2)]
    assert [(pii.text, pii.count, pii.count_kept, pii.line) for pii in shown.pii] == [
        ("jane.roe@fastmail.com", 5, 5, 2)
    ]
    assert "jane.roe" not in repr(dedup(corpus))


def test_pii_that_a_passage_cuts_in_two_is_named_and_the_passage_withheld(tmp_path):
    lines = [json.dumps({"text": f"{words(0, 20)} jane.roe@host{n}.com"}) for n in range(3)]
    [passage] = dedup(save(tmp_path, lines)).passages
    assert passage.text == "[149 characters; PII: email]"


def test_counts_are_exact_after_the_tally_has_overflowed():
    texts = [f"{words(n + 1)} {words(0, 20) if n % 2 else ''}" for n in range(200)]
    tally = WindowTally(capacity=500)
    for index, text in enumerate(texts):
        tally.add(index, token_hashes(text))
    recount = tally.recount()
    for index, text in enumerate(texts):
        recount.add(index, token_hashes(text))
    assert recount.most_repeated(10) == [Span(copies=100, document=1, start=100, end=120)]


def test_accents_compare_alike_however_they_are_stored():
    assert token_hashes("Cafe\u0301s \u304b\u3099").tolist() == token_hashes("caf\xe9s \u304c").tolist()
