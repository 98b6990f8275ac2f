import pytest

from prober.cli.app import invoke
from prober.sandbox import Sandbox, running_in_thread
from tests.kit import memorizer, table_text


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return invoke([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def sandbox():
    with running_in_thread(Sandbox(memorizer(table_text()))) as server:
        yield server
