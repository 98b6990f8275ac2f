"""The vendors' own SDKs are the judges of the sandbox's batch APIs."""

import json
from decimal import Decimal

import anthropic
import openai
import pytest

from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from prober_providers.exchange import Reply, Usage

STRICT = {"api_key": "any", "max_retries": 0, "_strict_response_validation": True}
GOOD = {"model": "m", "messages": [{"role": "user", "content": "one"}], "max_tokens": 5}
BODIES = {"bad": {"model": "m"}, **{f"good-{number}": GOOD for number in range(9)}}


@pytest.fixture
def now():
    return [0.0]


@pytest.fixture
def sandbox(now):
    reply = Reply(text="two", usage=Usage(input_tokens=1000, output_tokens=100))
    settings = SandboxSettings(batch_seconds=10, price_in=2, price_out=10)
    with running_in_thread(Sandbox(lambda request: reply, settings, clock=lambda: now[0])) as running:
        yield running


@pytest.fixture
def gpt(sandbox):
    with openai.OpenAI(base_url=f"{sandbox.url}/v1", **STRICT) as client:
        yield client


@pytest.fixture
def claude(sandbox):
    with anthropic.Anthropic(base_url=sandbox.url, **STRICT) as client:
        yield client.messages.batches


def submit_to_openai(gpt):
    url = "/v1/chat/completions"
    lines = [json.dumps({"custom_id": name, "method": "POST", "url": url, "body": BODIES[name]}) for name in BODIES]
    file = gpt.files.create(file=("in.jsonl", "\n".join(lines).encode()), purpose="batch")
    return gpt.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h").id


def submit_to_anthropic(claude):
    return claude.create(requests=[{"custom_id": name, "params": body} for name, body in BODIES.items()]).id


def lines_of(gpt, file_id):
    return [json.loads(line) for line in gpt.files.content(file_id).text.splitlines()]


def test_openai_gets_shuffled_replies_and_errors_at_half_price(sandbox, gpt, now):
    batch_id = submit_to_openai(gpt)
    assert gpt.batches.retrieve(batch_id).status == "in_progress"
    now[0] = 10
    batch = gpt.batches.retrieve(batch_id)
    names = [line["custom_id"] for line in lines_of(gpt, batch.output_file_id)]
    assert names != sorted(names) == list(BODIES)[1:]
    assert [line["response"]["status_code"] for line in lines_of(gpt, batch.error_file_id)] == [400]
    assert sandbox.stats.usd == Decimal("0.0135")


def test_anthropic_gets_replies_and_errors_at_half_price(sandbox, claude, now):
    batch_id = submit_to_anthropic(claude)
    assert claude.retrieve(batch_id).request_counts.processing == 10
    now[0] = 10
    results = {line.custom_id: line.result for line in claude.results(batch_id)}
    assert results.pop("bad").error.error.type == "invalid_request_error"
    assert [result.message.content[0].text for result in results.values()] == ["two"] * 9
    assert sandbox.stats.usd == Decimal("0.0135")


def test_a_cancelled_batch_runs_no_further(sandbox, gpt, claude, now):
    theirs, ours = submit_to_openai(gpt), submit_to_anthropic(claude)
    now[0] = 4
    assert gpt.batches.cancel(theirs).status == "cancelling"
    assert claude.cancel(ours).processing_status == "canceling"
    now[0] = 10
    assert sum(line["response"] is None for line in lines_of(gpt, gpt.batches.retrieve(theirs).error_file_id)) == 6
    assert sum(line.result.type == "canceled" for line in claude.results(ours)) == 6
    assert sandbox.stats.requests == 8


def test_lists_come_in_pages_newest_first(gpt, claude):
    made = [(submit_to_openai(gpt), submit_to_anthropic(claude)) for _ in range(3)]
    listed = zip(gpt.batches.list(limit=2), claude.list(limit=2), strict=True)
    assert [(one.id, other.id) for one, other in listed] == made[::-1]


@pytest.mark.parametrize("names", [[], ["same", "same"], ["no spaces"]])
def test_bad_custom_ids_are_refused(claude, names):
    with pytest.raises(anthropic.BadRequestError):
        claude.create(requests=[{"custom_id": name, "params": GOOD} for name in names])
