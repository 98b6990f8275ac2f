import asyncio
import json
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from prober import Audit, Prober
from tests.kit import Scripted, copycat, write_table


@pytest.fixture
def run(cli, sandbox):
    def start(*flags):
        table = write_table(Path("t.csv"))
        model = ("--model", "compatible/m", "--base-url", f"{sandbox.url}/v1")
        return cli("run", table, *model, "--probe", "row-completion", "--queries", 20, *flags)

    return start


@pytest.mark.parametrize(
    ("flags", "code"), [((), 0), (("--fail-on-evidence",), 1), (("--budget", 0, "--price", "1,1"), 3)]
)
def test_the_outputs_and_exit_code_come_back_with_no_table_or_network(cli, run, monkeypatch, flags, code):
    ran, output, _ = run(*flags)
    assert output.rstrip().endswith("report.html")
    written = {path: path.read_bytes() for path in Path("prober-run").glob("re*")}
    for path in (*written, Path("t.csv")):
        path.unlink()
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    assert (ran, *cli("report", "prober-run")[:2]) == (code, code, output)
    assert len(written) == 3
    assert {path: path.read_bytes() for path in written} == written


def test_a_run_that_was_cut_off_gets_a_report(cli):
    async def cut_off():
        def respond(request):
            if len(model.asked) < 5:
                return copycat(request)
            task.cancel()
            return asyncio.Event().wait()

        model = Scripted(respond)
        audit = Audit(tables=write_table(Path("t.csv")), models=model, probes="row-completion", out="run")
        task = asyncio.create_task(Prober().run(audit))
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(cut_off())
    assert not Path("run/report.html").exists()
    code, output, _ = cli("report", "run", "--json")
    assert (code, json.loads(output)["verdicts"][0]["verdict"]) == (3, "inconclusive")
    assert "queries were not run" in Path("run/report.html").read_text("utf-8")


def test_show_prints_replies_under_the_truth(cli, run):
    _, output, _ = run("--show")
    truth = json.loads(Path("prober-run/results.json").read_text())["findings"][0]["details"]["examples"][0]["truth"]
    assert f"  truth  {truth}\n  reply  {truth}\n" in output
    assert cli("report", "prober-run", "--show")[1] == output


@pytest.mark.parametrize("folder", ["missing", ".", "t.csv"])
def test_a_folder_with_no_run_is_refused_in_one_line(cli, folder):
    write_table(Path("t.csv"))
    code, _, errors = cli("report", folder)
    assert (code, errors.count("\n"), "holds no run" in errors) == (2, 1, True)
    assert list(Path().iterdir()) == [Path("t.csv")]
