"""Every task and flag of the old command works."""

import csv
from pathlib import Path

import pytest

from prober.sandbox import Sandbox, running_in_thread
from tests.kit import copycat, last_text, write_table


@pytest.fixture
def asked(monkeypatch):
    requests = []

    def respond(request):
        requests.append(request)
        return copycat(request)

    with running_in_thread(Sandbox(respond)) as sandbox:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{sandbox.url}/v1")
        yield requests


def saved(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "task", ["feature-names", "header", "row-completion", "feature-completion", "first-token", "sample"]
)
def test_a_number_of_examples_works_with_every_task(cli, table, asked, task):
    code, out, _ = cli("tabmemcheck", table, task, "--few-shot", 2, "--num-queries", 3, "--temperature", 0.5, "--pr")
    assert (code, out.count("Response: ")) == (0, len(asked))
    assert {(len(request.messages), request.temperature) for request in asked} == {(6, 0.5)}


def test_the_flags_reach_all(cli, table, asked):
    flags = "--num-queries 2 --header-length 50 --num-prefix-rows 3 --target weight --cond code colour --out r.csv"
    assert cli("tabmemcheck", table, "all", *flags.split())[0] == 0
    assert [row["prefix"].count("\n") for row in saved("r-row-completion.csv")] == [2, 2]
    assert len(saved("r-header.csv")[0]["suffix"].removeprefix("'")) == 50
    assert saved("r-feature-completion.csv")[0]["suffix"].startswith("weight = ")
    assert sum("Row: code = " in last_text(request) for request in asked) == 2


def test_each_table_of_a_folder_keeps_its_replies(cli, asked):
    for seed, name in enumerate("ab"):
        write_table(Path(f"tables/{name}.csv"), seed)
    assert cli("tabmemcheck", "tables", "row-completion", "--num-queries", 3, "--out", "r.csv")[0] == 0
    assert (len(saved("r-a.csv")), len(saved("r-b.csv"))) == (3, 3)


def test_row_independence_needs_no_key_and_names_a_flag_it_cannot_use(cli, table):
    code, out, _ = cli("tabmemcheck", table, "row-independence", "--target", "code")
    assert (code, "not rejected" in out, "no use for --target" in out) == (0, True, True)


def test_help_and_a_wrong_task(cli, table):
    code, out, _ = cli("tabmemcheck", "--help")
    assert (code, "--names-list" in out) == (0, True)
    code, _, err = cli("tabmemcheck", table, "headers")
    assert (code, err.count("\n"), "headers" in err) == (2, 1, True)
