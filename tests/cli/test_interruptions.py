"""Real processes, stopped by real signals."""

import json
import resource
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from tests.kit import last_text, memorizer, table_text

QUERIES, IN_FLIGHT = 60, 4


class Stage:
    """A sandbox, and a command against it that can be caught at its 20th request."""

    def __init__(self, table):
        self.asked, self.caught, self.table = Counter(), threading.Event(), table
        settings = SandboxSettings(latency=0.05, price_in=1, price_out=5)
        self.sandbox = Sandbox(memorizer(table_text()), settings, on_request=self._note)

    def _note(self, request):
        self.asked[last_text(request)] += 1
        if self.asked.total() == 20:
            self.caught.set()

    def arguments(self, out="run"):
        flags = f"--probe row-completion --queries {QUERIES} --concurrency {IN_FLIGHT} --price 1,5 --json --out {out}"
        return ["run", self.table, "--model", "compatible/m", "--base-url", f"{self.sandbox.url}/v1", *flags.split()]

    def start(self, **options):
        command = [sys.executable, "-m", "prober", *self.arguments()]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.fixture
def stage(table, cli):
    stage = Stage(table)
    with running_in_thread(stage.sandbox):
        yield stage


@pytest.mark.parametrize(
    ("sent", "code", "most_repeated"),
    [(signal.SIGINT, 130, 0), (signal.SIGTERM, 143, 0), (signal.SIGKILL, -9, IN_FLIGHT)],
)
def test_a_signal_repeats_only_requests_in_flight(stage, cli, sent, code, most_repeated):
    with stage.start() as process:
        assert stage.caught.wait(60)
        process.send_signal(sent)
        process.communicate()
    resumed = json.loads(cli(*stage.arguments())[1])
    assert process.returncode == code
    assert stage.asked.total() <= QUERIES + most_repeated
    assert resumed["spend"]["usd"] >= float(stage.sandbox.stats.usd)
    assert resumed["findings"] == json.loads(cli(*stage.arguments(out="unbroken"))[1])["findings"]


def test_a_second_interrupt_leaves_at_once(stage):
    stage.sandbox.settings = SandboxSettings(fault_rate=1, faults=["hang"])
    stage.asked["earlier"] = 19
    with stage.start() as process:
        assert stage.caught.wait(60)
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C again" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert (process.returncode, output) == (130, "")


def test_a_full_disk_stops_the_run_with_what_it_has(stage, cli):
    with stage.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))) as process:
        partial = json.loads(process.communicate()[0])
    assert process.returncode == 3
    assert 0 < partial["findings"][0]["outcomes"]["answered"] == stage.asked.total() < QUERIES
    assert "disk space" in partial["notices"][0]["message"]
    assert cli(*stage.arguments())[0] == 0
    assert stage.asked.total() <= QUERIES + IN_FLIGHT
    assert Path("run/results.json").exists()


def test_a_dry_run_needs_no_key(cli, table):
    code, output, _ = cli("run", table, "--model", "openai/gpt-6-luna", "--model", "anthropic/unheard-of", "--dry-run")
    assert code == 0
    assert "anthropic/unheard-of: no price is known" in output
    assert not Path("prober-run").exists()
