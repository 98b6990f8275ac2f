import csv
import json
from pathlib import Path

import pytest

from tests.kit import table_text

LINES = table_text().splitlines()[1:]


def save(queries, encoding="utf-8"):
    with Path("replies.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([("prefix", "suffix", "response"), *queries])


def row_queries(answer, rows=range(15, 115, 2)):
    return [("\n".join(LINES[row - 15 : row]), LINES[row], answer(row)) for row in rows]


def scored(cli, table, probe="row-completion"):
    code, output, _ = cli("score", table, "--replies", "replies.csv", "--probe", probe, "--json")
    return code, json.loads(output)


@pytest.mark.parametrize("probe", ["row-completion", "first-token"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_saved_recitals_are_evidence(cli, table, probe, encoding):
    save(row_queries(lambda row: f"```\n{LINES[row]}\n```"), encoding)
    code, result = scored(cli, table, probe)
    assert (code, result["verdicts"][0]["verdict"], result["findings"][0]["hits"]) == (0, "evidence", 50)
    assert "indicative" in result["notices"][0]["message"]


def test_the_json_has_the_fields_of_a_run(cli, table):
    save(row_queries(lambda row: LINES[row - 1]))
    _, saved = scored(cli, table)
    ran = json.loads(cli("run", table, "--model", f"ngram/{table}", "--json")[1])
    assert saved["verdicts"][0]["verdict"] == "no-evidence"
    assert (saved.keys(), saved["findings"][0].keys()) == (ran.keys(), ran["findings"][0].keys())


def test_a_row_asked_about_again_is_evidence_only_once(cli, table):
    save(row_queries(LINES.__getitem__, rows=[20] * 30))
    _, result = scored(cli, table)
    assert result["findings"][0]["hits"] == 30
    assert result["verdicts"][0]["verdict"] == "not-testable"


def test_calls_that_failed_are_no_misses(cli, table):
    save(row_queries(lambda row: ""))
    code, result = scored(cli, table)
    assert (code, result["verdicts"][0]["verdict"]) == (3, "inconclusive")


def test_saved_feature_completions_are_scored(cli, table):
    cells = [line.split(",") for line in LINES[:60]]
    save(
        [
            (f"code = {int(code)}, colour = {colour}", *[f"weight = {float(weight)}"] * 2)
            for code, weight, colour in cells
        ]
    )
    _, result = scored(cli, table, "feature-completion")
    assert (result["verdicts"][0]["verdict"], result["findings"][0]["hits"]) == ("evidence", 60)


@pytest.mark.parametrize(
    ("content", "probe", "fix"),
    [
        ("prefix,suffix,response\na,b,c\n", "row-completion", "Check the table"),
        ("prompt,answer\na,b\n", "row-completion", "no column 'prefix'"),
        ("prefix,suffix,response\na,b,c\n", "header", "row-completion"),
    ],
)
def test_the_wrong_file_or_probe_is_refused(cli, table, content, probe, fix):
    Path("replies.csv").write_text(content)
    code, _, errors = cli("score", table, "--replies", "replies.csv", "--probe", probe)
    assert code == 2
    assert fix in errors
