import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import write_table


@pytest.fixture
def served(sandbox):
    return "--model", "compatible/m", "--base-url", f"{sandbox.url}/v1"


def test_a_run_prints_a_summary_and_writes_its_results(cli, table, served, sandbox):
    code, output, progress = cli("run", table.parent, *served, "--price", "1,2")
    results = json.loads(Path("prober-run/results.json").read_text())
    rows = {row["probe"]: row for row in csv.DictReader(Path("prober-run/results.csv").read_text().splitlines())}
    assert code == 0
    assert "parts.csv, compatible/m: evidence" in output
    assert re.search(r"(\d+)/\1 done, .*/s, 0 retries, \$0\.", progress)
    assert results["spend"]["usd"] == pytest.approx(
        (sandbox.stats.input_tokens + 2 * sandbox.stats.output_tokens) / 1e6
    )
    assert (rows["row-completion"]["verdict"], rows["row-completion"]["rate"]) == ("evidence", "1.0")


def test_the_same_command_resumes_and_json_is_all_that_it_prints(cli, table, served, sandbox):
    cli("run", table, *served)
    sent = sandbox.stats.requests
    _, output, _ = cli("run", table, *served, "--json")
    assert output == Path("prober-run/results.json").read_text()
    assert sandbox.stats.requests == sent


def test_an_incomplete_run_exits_with_3(cli, table, served):
    table.with_name("empty.csv").touch()
    code, output, _ = cli("run", table.parent, *served)
    assert code == 3
    assert "empty.csv" in output


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["missing.csv"], "missing.csv"),
        (["empty.csv"], "empty"),
        (["--probe", "row-complete"], "Did you mean 'row-completion'"),
        (["--model", "opnai/x"], "Did you mean 'openai'"),
        (["--model", "openai/x"], "OPENAI_API_KEY"),
        (["--config", "typo.toml"], "typo.toml: Unknown setting 'querys'. Did you mean 'queries'"),
        (["--limits", "none.toml"], "none.toml"),
        (["--queries", "many"], "--queries"),
        (["--quries", "5"], "--queries"),
        (["--mask", "wieght"], "weight"),
        (["--out", "empty.csv"], "--out"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_sent(cli, table, served, sandbox, arguments, fix):
    Path("empty.csv").touch()
    Path("typo.toml").write_text("querys = 5")
    code, output, errors = cli("run", table, *served, *arguments)
    assert (code, output, sandbox.stats.requests) == (2, "", 0)
    assert len(errors.splitlines()) == 1
    assert fix in errors


def test_a_config_is_read_from_its_own_folder_and_flags_win(cli, sandbox, tmp_path):
    write_table(tmp_path / "job/a.csv")
    Path("job/audit.toml").write_text(f"""
        tables = ["a.csv"]
        models = ["compatible/m", "compatible/dropped"]
        probes = ["row-completion"]
        [table_settings."a.csv"]
        queries = 30
        [model_settings."compatible/m"]
        base_url = "{sandbox.url}/v1"
        [model_settings."compatible/dropped"]
        base_url = "{sandbox.url}/v1"
    """)
    planned = []
    for flags in ([], ["--queries", "20", "--model", "compatible/m"]):
        _, output, _ = cli("run", "--config", "job/audit.toml", "--json", *flags)
        planned.append([finding["planned"] for finding in json.loads(output)["findings"]])
    assert planned == [[30, 30], [20]]


def test_a_key_from_dot_env_is_used_and_never_kept(cli, table, sandbox):
    Path(".env").write_text("OPENAI_API_KEY=sk-not-for-sharing\n", encoding="utf-8-sig")
    code, output, errors = cli("run", table, "--model", "openai/m", "--base-url", f"{sandbox.url}/v1")
    kept = b"".join(file.read_bytes() for file in Path("prober-run").iterdir())
    assert code == 0
    assert b"sk-not" not in kept + output.encode() + errors.encode()


def test_a_file_name_stays_text(cli, tmp_path, served):
    _, output, _ = cli("run", write_table(tmp_path / "=[red]\x1b[2J.csv"), *served)
    assert r"=[red]\x1b[2J.csv" in output
    assert Path("prober-run/results.csv").read_text().splitlines()[1].startswith("'=")


@pytest.mark.parametrize(
    ("seed", "broken", "code", "status"),
    [(0, False, 1, "tripped"), (0, True, 1, "tripped"), (1, False, 0, "passed"), (1, True, 3, "undecided")],
)
def test_fail_on_evidence(cli, table, served, seed, broken, code, status):
    write_table(table, seed=seed)
    if broken:
        table.with_name("empty.csv").touch()
    exit_code, output, _ = cli(
        "run", table.parent, *served, "--probe", "row-completion", "--fail-on-evidence", "--json"
    )
    assert (exit_code, json.loads(output)["gates"][0]["status"]) == (code, status)


def test_a_closed_pipe_does_not_change_the_exit_code(cli, table):
    command = [sys.executable, "-m", "prober", "run", table, "--model", f"ngram/{table}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 0


def test_the_demo_finds_the_truth(cli):
    code, output, _ = cli("demo")
    verdicts = re.findall(r"^\S+\.(?:csv|jsonl?) +(yes|no) +(\S+)", output, flags=re.MULTILINE)
    assert code == 0
    assert sorted(verdicts) == [("no", "no-evidence")] * 3 + [("yes", "evidence")] * 6
    assert re.search(r"sensors.csv +yes +evidence +last-digits ", output)
    assert "n-gram" in output
    assert "step" in output
