"""A Polish table saved in cp1250, through every command that reads a file."""

import json
from pathlib import Path

import pytest

from prober.subjects.corpus import Corpus

PEOPLE = ["Łukasz Żółć;Łódź", "Małgorzata Wiśniewska;Gdańsk", "Paweł Dąbrowski;Białystok", "Michał Woźniak;Poznań"]
TEXT = "numer;imię;miasto\r\n" + "".join(f"{number * 7919 % 1000};{PEOPLE[number % 4]}\r\n" for number in range(40))
GUESS = "Guessed the encoding cp1250 for miasta.csv."
RUN = ("run", "--model", "ngram/miasta.csv", "--queries", "5")
COMMANDS = [
    ("scan", "miasta.csv"),
    ("redact", "miasta.csv", "--out", "out.csv"),
    ("dedup", "miasta.csv"),
    ("plant", "miasta.csv", "--out", "out.csv", "--copies", "1", "--format", "text"),
]


@pytest.fixture(autouse=True)
def polish(cli):
    Path("miasta.csv").write_bytes(TEXT.encode("cp1250"))


def notices(cli, *arguments, model=None):
    found = json.loads(cli(*RUN, *arguments, "--json")[1])["notices"]
    return [notice for notice in found if "encoding" in notice["message"] and notice["model"] == model]


def test_a_run_shows_the_guess_for_what_an_ngram_model_learns_from(cli):
    (notice,) = notices(cli, "miasta.csv", "--encoding", "cp1250", model="ngram/miasta.csv")
    assert GUESS in notice["message"]
    assert "save it as UTF-8" in notice["message"]


@pytest.mark.parametrize("subject", [("miasta.csv",), ("--corpus", "miasta.csv")])
def test_a_run_shows_the_guess_also_from_a_stored_plan(cli, subject):
    for extra in (["--dry-run"], [], [], ["--dry-run"]):
        assert GUESS in cli(*RUN, *subject, "--out", "run", *extra)[1]
    assert [notice["incomplete"] for notice in notices(cli, *subject, "--out", "run")] == [False]
    assert notices(cli, *subject, "--out", "run", "--encoding", "cp1250") == []


def test_a_sweep_has_one_notice_for_an_encoding(cli):
    Path("many").mkdir()
    for number in range(6):
        Path(f"many/{number}.csv").write_bytes(TEXT.encode("cp1250" if number else "utf-16"))
    (of_tables,) = notices(cli, "many", "--dry-run")
    (of_corpus,) = notices(cli, "--corpus", "many", "--dry-run")
    assert "cp1250 for 1.csv, 2.csv, 3.csv and 2 more." in of_tables["message"]
    assert "cp1250 for many/1.csv, many/2.csv, many/3.csv and 2 more." in of_corpus["message"]


def test_score_shows_the_guess(cli):
    rows = TEXT.splitlines()
    replies = "".join(f'"{rows[at - 1]}","{rows[at]}","{rows[at]}"\n' for at in range(2, 30))
    Path("replies.csv").write_text(f"prefix,suffix,response\n{replies}", encoding="utf-8")
    assert GUESS in cli("score", "miasta.csv", "--replies", "replies.csv", "--probe", "row-completion")[1]


def test_inspect_shows_the_guess(cli):
    output = cli("inspect", "miasta.csv")[1]
    assert "read as cp1250, a guess" in output
    assert json.loads(cli("inspect", "miasta.csv", "--json")[1])["columns"] == ["numer", "imię", "miasto"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_the_defences_show_the_guess(cli, command):
    code, output, errors = cli(*command)
    assert (code, errors.count(GUESS), GUESS in output) == (0, 1, False)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(("encoding", "flags"), [("utf-16", ()), ("utf-8", ()), ("cp852", ("--encoding", "cp852"))])
def test_unicode_and_a_named_encoding_are_no_guess(cli, command, encoding, flags):
    Path("miasta.csv").write_bytes(TEXT.encode(encoding))
    code, _, errors = cli(*command, *flags)
    assert (code, errors.partition("Not looked for")[0]) == (0, "")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_an_unknown_encoding_is_refused(cli, command):
    code, _, errors = cli(*command, "--encoding", "polish")
    assert (code, "no encoding 'polish'" in errors) == (2, True)


def test_dedup_writes_the_letters_of_the_named_encoding(cli):
    Path("miasta.csv").write_bytes(TEXT.encode("cp852"))
    cli("dedup", "miasta.csv", "--encoding", "cp852", "--threshold", "1", "--out", "out.csv")
    assert Path("out.csv").read_text(encoding="utf-8").splitlines() == TEXT.splitlines()


def test_planted_rows_borrow_no_letters_that_rest_on_a_guess(cli):
    Path("miasta.csv").write_bytes(TEXT.replace("miasto", "category").encode("cp1250"))
    command = ("plant", "miasta.csv", "--out", "out.csv", "--copies", "1")
    code, _, errors = cli(*command)
    assert (code, GUESS in errors, "Name the file's encoding with --encoding" in errors) == (2, True, True)
    assert cli(*command, "--encoding", "cp1250")[0] == 0


def test_canaries_beyond_ascii_are_planted_only_in_a_known_encoding(cli):
    template = ("--template", "Hasło {letters:6} to {secret}", "--secret-pattern", "{digits:12}")
    command = ("plant", "miasta.csv", "--out", "out.csv", "--copies", "1", *template)
    code, _, errors = cli(*command)
    assert (code, "Name the file's encoding with --encoding" in errors) == (2, True)
    assert "letters that iso8859-1 lacks" in cli(*command, "--encoding", "latin-1")[2]
    assert cli(*command, "--encoding", "cp1250")[0] == 0
    lines = Path("out.csv").read_bytes().splitlines(keepends=True)
    assert b"".join(line for line in lines if "Hasło".encode("cp1250") not in line) == TEXT.encode("cp1250")
    assert cli("plant", "out.csv", "--verify", "--encoding", "cp1250")[0] == 0


@pytest.mark.parametrize(
    ("encoding", "kept"), [("cp932", "東京".encode("cp932") + b"\xfb\xfc\xed\x40"), ("utf-8", b"\xc3\xa9\xff")]
)
def test_redact_keeps_bytes_that_the_encoding_would_not_write(cli, encoding, kept):
    Path("in.txt").write_bytes(kept + b" ann@corp.org " + kept)
    assert cli("redact", "in.txt", "--encoding", encoding, "--out", "out.txt")[0] == 0
    assert Path("out.txt").read_bytes() == kept + b" [EMAIL] " + kept


def test_a_corpus_knows_whether_its_letters_rest_on_a_guess():
    def corpus(**options):
        return Corpus(path=Path("miasta.csv"), text_field="miasto", secrets=(), **options)

    assert (corpus().guessed_encoding, next(corpus().documents()).text) == ("cp1250", "Łódź")
    assert corpus(encoding="cp1250").guessed_encoding is None
    for saved_as in ("cp852", "utf-8"):
        Path("miasta.csv").write_bytes(TEXT.encode(saved_as))
        assert next(corpus(encoding="cp852", beside_tables=True).documents()).text == "Łódź"
    assert corpus().guessed_encoding is None
