import json

import pytest
import typer
from typer.testing import CliRunner

from prober.cli.flags import Command
from prober.cli.plant import plant
from prober.errors import UsageError


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.txt").write_text("One line.\nAnother.\n")
    app = typer.Typer()
    app.command(cls=Command)(plant)
    return lambda *flags: CliRunner().invoke(app, ["corpus.txt", "--out", "out.txt", *flags], catch_exceptions=False)


def test_plant_says_what_it_planted_and_what_to_run_but_no_secret(invoke):
    output = invoke("--manifest", "my canaries.json", "--copies", "1, 4", "--per-group", "3").output
    assert "15 canary lines" in output
    assert "prober run --canaries 'my canaries.json' --model" in output
    assert "+999" not in output


def test_copies_must_be_numbers(invoke):
    with pytest.raises(UsageError, match="whole numbers"):
        invoke("--copies", "1,ten")


def test_verify_says_when_deduplication_has_removed_the_copies(invoke, tmp_path):
    invoke("--copies", "1,4", "--per-group", "3")
    app = typer.Typer()
    app.command(cls=Command)(plant)
    whole = CliRunner().invoke(app, ["--verify", "out.txt", "--json"])
    assert whole.exit_code == 0
    assert [group["found"] for group in json.loads(whole.output)["groups"]] == [0, 3, 12]
    (tmp_path / "unique.txt").write_text("\n".join(set((tmp_path / "out.txt").read_text().splitlines())))
    unique = CliRunner().invoke(app, ["--verify", "unique.txt"])
    assert unique.exit_code == 1
    assert "Deduplication has removed the copies" in unique.output
