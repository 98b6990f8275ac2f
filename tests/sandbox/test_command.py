import signal
import subprocess
import sys

import httpx
import pytest

from prober.cli.servers import sandbox
from prober.errors import UsageError

COMMAND = "import typer; from prober.cli.servers import sandbox; typer.run(sandbox)"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_a_file_and_prints_the_bill_when_stopped(tmp_path, stop):
    (tmp_path / "a.txt").write_text("one two three")
    command = [sys.executable, "-c", COMMAND, tmp_path, "--port", "0", "--price", "1000,2000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            reply = httpx.post(f"{url}/v1/completions", json={"model": "sandbox", "prompt": "one"})
        finally:
            process.send_signal(stop)
        output = process.stdout.read()
    assert reply.json()["choices"][0]["text"] == " two three"
    assert f"--model compatible/sandbox --base-url {url}/v1\n" in output
    assert "Bill: $0.009 for 1 tokens in and 4 out." in output
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"price": "3"}, "--price"), ({"price": "a,b"}, "--price"), ({"fault": ["hang"]}, "--fault-rate")],
)
def test_bad_options_name_their_fix(options, message):
    with pytest.raises(UsageError, match=message):
        sandbox(port=0, **options)
