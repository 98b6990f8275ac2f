import json
from pathlib import Path


def test_without_out_it_only_reports_and_text_stays_text(cli):
    Path("corpus.txt").write_text("[red]call\x1b[2J jane.roe@fastmail.com\n" * 3)
    code, out, _ = cli("dedup", "corpus.txt")
    assert code == 0
    assert "jane.roe" not in out
    assert "call" not in out
    assert list(Path().iterdir()) == [Path("corpus.txt")]
    assert "[red]call\\x1b[2J jane.roe@fastmail.com" in cli("dedup", "corpus.txt", "--show-pii")[1]


def test_json_describes_the_file_that_was_written(cli):
    Path("corpus.txt").write_text("a\nb\na\n")
    report = json.loads(cli("dedup", "corpus.txt", "--out", "new.txt", "--json")[1])
    assert (report["kept"], report["exact_duplicates"], Path(report["out"]).read_text()) == (2, 1, "a\nb\n")


def test_a_threshold_in_percent_is_refused(cli):
    code, _, errors = cli("dedup", "corpus.txt", "--threshold", "80")
    assert code == 2
    assert "such as 0.8" in errors


def test_the_finders_flags_decide_what_is_counted_and_masked(cli):
    Path("corpus.txt").write_text("Ring E-123456 on 020 7219 3000 before the end of the week\n" * 3)
    out = cli("dedup", "corpus.txt", "--region", "GB", "--pattern", r"staff=E-\d{6}", "--json")[1]
    assert {(value["kind"], value["count"]) for value in json.loads(out)["pii"]} == {("staff", 3), ("phone", 3)}
    assert "123456" not in out
    assert "7219" not in out


def test_against_lists_the_items_and_shows_their_text_only_on_request(cli):
    question = "Which river runs through the old town of Ljubljana in Slovenia?"
    Path("corpus.txt").write_text(f"Hello\nQuiz: {question}\n")
    Path("a.jsonl").write_text(json.dumps({"id": "geo-7", "question": question}))
    Path("b.txt").write_text("Why?\n")
    command = "dedup", "corpus.txt", "--against", "a.jsonl", "--against", "b.txt"
    text, as_json = cli(*command)[1], cli(*command, "--json", "--out", "new.txt")[1]
    assert all(part in text for part in ("a.jsonl:1, id geo-7", "in corpus.txt:2", "1  too short to look for"))
    assert json.loads(as_json)["against"]["found"][0]["records"] == [{"file": "corpus.txt", "line": 2}]
    assert Path("new.txt").read_text() == "Hello\n"
    assert "Ljubljana" not in text + as_json
    assert "Ljubljana" in cli(*command, "--show-pii")[1]
