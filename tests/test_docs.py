"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from prober.cli.config import build_audit
from prober.engine.limits import read_limits
from prober.sandbox import Sandbox, running_in_thread
from tests.kit import copycat, write_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), flags=re.DOTALL))
    ]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "iris.csv")


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, monkeypatch):
    with running_in_thread(Sandbox(copycat)) as sandbox:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{sandbox.url}/v1")
        exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("code", examples("toml"))
def test_a_config_example_is_valid(code):
    Path("audit.toml").write_text(code)
    assert build_audit(Path("audit.toml"), {}).models


def test_the_shipped_limits_set_nothing_until_uncommented():
    shipped = ROOT / "ratelimits.toml"
    Path("limits.toml").write_text(re.sub(r"^# (\[|\w+ = )", r"\1", shipped.read_text(), flags=re.MULTILINE))
    assert read_limits(shipped, []) == {}
    assert read_limits(Path("limits.toml"), ["openai", "anthropic", "compatible"])["openai"].max_concurrency == 500


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
