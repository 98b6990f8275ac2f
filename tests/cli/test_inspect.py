import json
import random
from pathlib import Path

import pytest

from tests.probes.kit import (
    ROW_COMPLETION,
)
from tests.probes.tables import audit, memorizer, random_table

TABLE = random_table()


def write(header, lines):
    Path("t.csv").write_text("\n".join([header, *lines]) + "\n")
    return "t.csv"


def prospects(cli, *arguments):
    code, out, _ = cli("inspect", *arguments, "--json")
    assert code == 0
    return {each["probe"]: each for each in json.loads(out)["probes"]}


def test_it_says_how_the_file_was_read_and_what_order_gives_away(cli):
    lines = [f"{n};{line.replace(',', ';')}" for n, line in enumerate(TABLE.lines)]
    path = write("id;code;share;price;tree", [*lines, lines[0]])
    found = json.loads(cli("inspect", path, "--json", "--queries", 10, "--mask", "tree")[1])
    assert (found["rows"], found["separator"], found["duplicate_rows"]) == (301, ";", 1)
    assert list(found["masked"]) == ["id", "tree"]
    assert found["row_independence"]["columns"] == ["id"]


def test_the_stated_recall_is_caught_and_far_less_is_not(cli):
    rate = prospects(cli, write(TABLE.header_line, TABLE.lines), "--queries", 40)["row-completion"]["detectable_recall"]
    rng, recite = random.Random(0), memorizer(TABLE)

    def caught(share):
        def model(shown):
            return recite(shown) if rng.random() < share else rng.choice(TABLE.lines)

        return sum(audit(ROW_COMPLETION, TABLE, model, queries=40).verdict == "evidence" for _ in range(40))

    assert caught(rate) >= 26
    assert caught(rate / 3) <= 20


def test_it_names_the_column_that_would_be_asked_for(cli):
    path = write(TABLE.header_line, TABLE.lines)
    feature = prospects(cli, path, "--queries", 30, "--target", "price")["feature-completion"]
    assert (feature["column"], feature["testable"]) == ("price", True)
    assert 0 < feature["detectable_recall"] <= 1


def test_five_rows_give_each_probe_a_reason(cli):
    found = prospects(cli, write(TABLE.header_line, TABLE.lines[:5])).values()
    assert {(each["testable"], each["queries"], each["detectable_recall"]) for each in found} == {(False, 0, None)}
    assert all(each["reason"] for each in found)


def test_column_names_stay_text(cli):
    code, out, _ = cli("inspect", write("[red]id,a\x1b[2Jb", [f"{n},{2 * n}" for n in range(60)]), "--header")
    assert code == 0
    assert "[red]id: 100% of its changes go up" in out
    assert "\x1b" not in out


def test_an_unknown_column_gets_one_line(cli):
    code, out, errors = cli("inspect", write(TABLE.header_line, TABLE.lines), "--target", "prise")
    assert (code, out, errors.count("\n")) == (2, "", 1)
    assert "price" in errors


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_numbers_finer_than_a_float_raise_no_warning(cli):
    days = random.Random(0).sample(range(12_000, 25_000), 100)
    assert cli("inspect", write("days,age", [f"{day},{day / 365.25:.16f}" for day in days]))[::2] == (0, "")
