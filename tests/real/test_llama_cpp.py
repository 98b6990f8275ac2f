"""SmolLM2 through llama.cpp's own server, in each protocol that it speaks."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import prober

TOOLS = Path(__file__).parents[2] / ".tools"
SERVER, CONVERTER = TOOLS / "llama.cpp/bin/llama-server", TOOLS / "converter/convert_hf_to_gguf.py"
QUERIES = 8
NEEDS_LLAMA_CPP = pytest.mark.skipif(
    not (SERVER.exists() and CONVERTER.exists()), reason="`make llama-cpp` installs llama.cpp"
)
pytestmark = [pytest.mark.timeout(600), NEEDS_LLAMA_CPP]


@pytest.fixture(scope="module")
def weights(smol, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "smol.gguf"
    done = subprocess.run(
        [sys.executable, CONVERTER, smol, "--outfile", path, "--outtype", "q8_0"], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return path


@contextmanager
def served(weights, tmp_path, context):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size {context} --parallel 4 --kv-unified --threads 1".split()
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen([SERVER, "--model", weights, *options], stdout=log, stderr=log) as process,
    ):
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def cold_server(weights, tmp_path):
    """Nothing waits for it to load. Its four slots share a context that holds only one or two of the prompts."""
    with served(weights, tmp_path, context=768) as url:
        yield url


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llamacpp/smol", {"mode": "chat"}),
        ("llamacpp/smol", {"mode": "base"}),
        ("llamacpp/smol", {"protocol": "openai-responses"}),
        ("anthropic/smol", {}),
    ],
    ids=["chat", "base", "responses", "anthropic"],
)
async def test_an_audit_that_starts_with_the_server_clears_a_model_that_never_saw_the_table(
    cold_server, table, name, settings
):
    audit = prober.Audit(
        tables=table,
        models=name,
        base_url=cold_server,
        model_settings={name: settings},
        probes="row-completion",
        queries=QUERIES,
        examples=2,
        prefix_rows=4,
    )
    async with prober.Prober(environ={"ANTHROPIC_API_KEY": "none"}).stream(audit) as events:
        replies = [event.reply async for event in events if isinstance(event, prober.Replied)]
        result = await events.result()
    assert result.status == "complete", result.notices
    assert (result.verdicts[0].verdict, result.findings[0].outcomes) == ("no-evidence", {"answered": QUERIES})
    assert all(reply.usage.input_tokens > 30 and reply.usage.output_tokens for reply in replies)
    assert len({reply.text for reply in replies}) > QUERIES // 2
    assert result.spend.retries > 0, "The server was ready at once, so this was no cold start."
