"""A real model, audited in this process and through a server that nobody here wrote."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import prober
from tests.real.kit import SMOL

QUERIES = 8
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def server(smol, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("server") / "log"
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        smol,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    environ = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, "--dtype", "float32"], env=environ, stdout=output, stderr=output, process_group=0
        ) as process,
    ):
        try:
            while not is_up(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            # The server has a child process, which holds the model.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_up(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


async def replies_of(table, model, **settings):
    """Audit a table that the model never saw, and give each reply under its prompt."""
    audit = prober.Audit(
        tables=table,
        models=[model],
        model_settings={model: settings},
        probes=["row-completion"],
        queries=QUERIES,
        examples=1,
        prefix_rows=3,
        temperature=0,
        timeout=500,
    )
    async with prober.Prober() as p, p.stream(audit) as events:
        ended = [event async for event in events if isinstance(event, prober.Replied)]
        result = await events.result()
    assert (result.status, result.notices) == ("complete", ())
    assert [event.error for event in ended] == [None] * QUERIES
    assert [verdict.verdict for verdict in result.verdicts] == ["no-evidence"]
    for event in ended:
        assert event.reply.usage.input_tokens > 30
        assert 0 < event.reply.usage.output_tokens <= event.request.max_tokens
    return {
        repr(event.request.messages or event.request.prompt): (event.reply.text.strip(), event.reply.usage.input_tokens)
        for event in ended
    }


@pytest.mark.parametrize(
    ("mode", "protocol"), [("chat", "openai-chat"), ("base", "openai-completions"), ("chat", "openai-responses")]
)
async def test_the_server_and_hf_give_the_same_greedy_replies(smol, server, table, monkeypatch, mode, protocol):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    served = await replies_of(table, f"compatible/{smol}", base_url=server, mode=mode, protocol=protocol)
    local = await replies_of(table, f"hf/{SMOL}", mode=mode)
    assert local.keys() == served.keys()
    for prompt, (text, tokens) in local.items():
        # In this process, a base model stops once its answer is whole.
        assert (text, tokens) == (served[prompt][0][: len(text) if mode == "base" else None], served[prompt][1])
    if mode == "base":
        assert sum(len(text) for text, _ in local.values()) < 0.8 * sum(len(text) for text, _ in served.values())
    assert len({text for text, _ in served.values()}) > QUERIES // 2
