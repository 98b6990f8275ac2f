"""`prober serve` as a process, on loopback."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

from prober.cli.app import invoke
from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from tests.kit import copycat, table_text

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It sends SIGTERM.")


@contextmanager
def served(sandbox, folder):
    (folder / "limits.toml").write_text("[compatible]\nmax_concurrency = 2\n")
    (config := folder / "service.toml").write_text(
        f'models = ["compatible/m"]\nbase_url = "{sandbox.url}/v1"\ndata = "data"\nlimits = "limits.toml"\n'
    )
    command = [sys.executable, "-m", "prober", "serve", "--config", config, "--port", "0", "--price", "1,5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield process, client
        finally:
            process.kill()


def submit(client):
    form = {"models": "compatible/m", "probes": "row-completion", "queries": 40}
    return client.post("/v1/audits", data=form, files={"tables": ("parts.csv", table_text())}).headers["location"]


def test_sigterm_loses_no_reply_and_the_audit_goes_on_next_time(tmp_path):
    with running_in_thread(Sandbox(copycat, SandboxSettings(latency=0.5))) as sandbox:
        with served(sandbox, tmp_path) as (process, client):
            audit = submit(client)
            with client.stream("GET", f"{audit}/events") as events:
                while not sandbox.stats.requests:
                    time.sleep(0.01)
                process.terminate()
                assert b'"status":"queued"' in events.read().strip().splitlines()[-1]
            assert process.wait() == 0
        sandbox.settings = SandboxSettings()
        with served(sandbox, tmp_path) as (_, client):
            client.get(f"{audit}/events")
            assert client.get(audit).json()["status"] == "complete"
    assert sandbox.stats.requests == 40


def test_schemathesis_finds_no_server_error_and_no_untrue_schema(tmp_path):
    with running_in_thread(Sandbox(copycat)) as sandbox, served(sandbox, tmp_path) as (_, client):
        client.get(f"{submit(client)}/events")
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        flags = f"run {client.base_url.join('/openapi.json')} --checks {checks} --seed 1 -n 25 --phases fuzzing"
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\naudit_id = "{client.get("/v1/audits").json()["audits"][0]["id"]}"\n'
            '"body.models" = ["compatible/m"]\n'
        )
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", *flags.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert invoke(["serve"]) != 0
    assert "pip install '.[serve]'" in capsys.readouterr().err
