"""Real processes, stopped by real signals."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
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

    def start(self, *flags, **options):
        command = [sys.executable, "-m", "prober", *self.arguments()]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*command, *flags], text=True, **streams | options)


@pytest.fixture
def stage(table, cli):
    stage = Stage(table)
    # Under nohup the command would inherit an ignored SIGHUP. A handler is not inherited.
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    with running_in_thread(stage.sandbox):
        yield stage
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("sent", "code", "most_repeated"),
    [(signal.SIGINT, 130, 0), (signal.SIGTERM, 143, 0), (signal.SIGHUP, 129, 0), (signal.SIGKILL, -9, IN_FLIGHT)],
)
def test_a_signal_repeats_only_requests_in_flight(stage, cli, sent, code, most_repeated):
    with stage.start() as process:
        assert stage.caught.wait(60)
        process.send_signal(sent)
        _, errors = process.communicate()
    assert stage.asked.total() < QUERIES
    assert "Traceback" not in errors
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


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(2**20))
    os.set_blocking(writer, True)
    return reader, writer


@pytest.mark.parametrize("trouble", ["closed", "full disk", "full pipe"])
def test_a_run_goes_on_without_its_output(stage, trouble):
    reader, writer = full_pipe()
    with Path("/dev/full").open("w") as full, os.fdopen(reader), os.fdopen(writer, "w") as pipe:
        options = {
            "closed": {"preexec_fn": lambda: os.closerange(1, 3)},
            "full disk": {"stdout": full, "stderr": full},
            "full pipe": {"stderr": pipe},
        }
        with stage.start(**options[trouble]) as process:
            process.communicate()
    assert (process.returncode, json.loads(Path("run/results.json").read_text())["status"]) == (0, "complete")


def test_replies_that_came_while_the_process_was_suspended_are_kept(stage):
    with stage.start("--timeout", "1.5") as process:
        assert stage.caught.wait(60)
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        process.send_signal(signal.SIGCONT)
        spend = json.loads(process.communicate()[0])["spend"]
    assert (stage.asked.total(), spend["retries"], spend["unconfirmed_usd"]) == (QUERIES, 0, 0)


def test_verbose_shows_retries_and_the_default_does_not(stage, cli):
    stage.sandbox.settings = SandboxSettings(fault_rate=0.1, faults=["500"])
    assert "retry 1 of a query" in cli(*stage.arguments(), "--verbose")[2]
    assert "retry 1" not in cli(*stage.arguments(out="quiet"))[2]


def test_a_dry_run_needs_no_key(cli, table):
    code, output, _ = cli("run", table, "--model", "openai/gpt-6-luna", "--model", "anthropic/unheard-of", "--dry-run")
    assert code == 0
    assert "anthropic/unheard-of: no price is known" in output
    assert not Path("prober-run").exists()
