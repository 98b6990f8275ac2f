import json
from dataclasses import replace

import httpx
import pytest

from prober.sandbox import Sandbox
from prober_providers.backend import Failure, ModelSpec
from prober_providers.exchange import Reply, Request, Usage
from prober_providers.http import Http
from prober_providers.local.ngram import NgramModel
from prober_providers.registry import open_model

SCORING = Request(prompt="The code is", max_tokens=1, continuations=(" 1111", " 4821", " 4822"))
TEXTS = [SCORING.prompt + text for text in SCORING.continuations]


def remote(transport, name="compatible/m", url="http://localhost", mode="base"):
    spec = ModelSpec(name=name, base_url=url, mode=mode)
    return open_model(spec, http=Http(transport, {}), environ={"TOGETHER_API_KEY": "k", "OPENAI_API_KEY": "k"})


def scripted(*responses):
    seen = []

    def handler(request):
        seen.append(json.loads(request.content))
        status, body = responses[len(seen) - 1]
        return httpx.Response(status, json=body)

    return remote(httpx.MockTransport(handler)), seen


def echo(text, score=-1.0, **fields):
    tokens = ["<s>", *("\u2581" + word for word in text.split())]
    return {"logprobs": {"tokens": tokens, "token_logprobs": [None] + [score] * (len(tokens) - 1)}, **fields}


WHOLE = {"choices": [echo(text) for text in TEXTS]}


@pytest.mark.parametrize("provider", ["vllm", "together", "compatible", "openai", "llamacpp"])
@pytest.mark.parametrize("mode", ["base", "chat"])
def test_only_servers_that_may_echo_are_worth_asking(provider, mode):
    profile = remote(httpx.MockTransport(None), f"{provider}/m", mode=mode).profile
    assert profile.scores_text == (mode == "base" and provider not in ("openai", "llamacpp"))


async def test_the_sandboxs_echo_of_a_text_is_read_as_its_model_scores_it():
    model = NgramModel(["The code is 4821\n" * 3])
    async with Sandbox(model.complete) as sandbox, httpx.AsyncHTTPTransport() as transport:
        reply = (await remote(transport, "vllm/m", sandbox.url).attempt(replace(SCORING, continuations=(" 48",)))).reply
    assert reply.log_probs == pytest.approx([sum(score for _, score in model.log_probs("The code is 48")[1:])])
    assert (reply.usage.output_tokens, reply.finish) == (0, "stop")


async def test_a_sandbox_without_scores_is_asked_once():
    async with Sandbox(lambda request: Reply(text="")) as sandbox, httpx.AsyncHTTPTransport() as transport:
        backend = remote(transport, "vllm/m", sandbox.url)
        first, second = [(await backend.attempt(SCORING)).reply for _ in range(2)]
    assert (first.log_probs, second.log_probs, second.usage, sandbox.stats.requests) == (None, None, Usage(), 1)
    assert first.usage.input_tokens > 0


@pytest.mark.parametrize(
    "body",
    [
        {"choices": [echo(TEXTS[index], -index, index=index) for index in (2, 0, 1)]},
        {"choices": [{"text": ""}], "prompt": [echo(text, -index) for index, text in enumerate(TEXTS)]},
    ],
)
async def test_scores_are_read_in_the_order_asked_wherever_the_server_puts_them(body):
    backend, seen = scripted((200, body))
    assert (await backend.attempt(SCORING)).reply.log_probs == (0, -4, -8)
    assert seen == [{"model": "m", "prompt": TEXTS, "max_tokens": 0, "echo": True, "logprobs": 1}]


@pytest.mark.parametrize(
    "response",
    [
        (200, {"choices": [echo("written instead")] * 3}),
        (200, {"choices": [echo(text[:-1]) for text in TEXTS]}),
        (200, {"choices": [echo(text, None) for text in TEXTS]}),
        (200, {"choices": [echo(TEXTS[0])]}),
        (400, {"error": {"message": "echo is not supported"}}),
        (500, {"error": {"message": "Only no echo is supported"}}),
    ],
)
async def test_a_server_that_cannot_score_is_no_failure_and_is_not_asked_again(response):
    backend, seen = scripted(response)
    assert [(await backend.attempt(SCORING)).reply.log_probs for _ in range(2)] == [None, None]
    assert len(seen) == 1


@pytest.mark.parametrize(
    "response", [(503, {}), (401, {}), (200, {"choices": []}), (400, {"error": {"code": "context_length_exceeded"}})]
)
async def test_another_fault_is_not_taken_for_an_inability_to_score(response):
    backend, _ = scripted(response, (200, WHOLE))
    with pytest.raises(Failure):
        await backend.attempt(SCORING)
    assert (await backend.attempt(SCORING)).reply.log_probs == (-4, -4, -4)


async def test_the_sandbox_scores_as_its_model_does_in_one_request_without_output():
    model = NgramModel(["The code is 4821\n" * 3])
    async with Sandbox(model.complete) as sandbox, httpx.AsyncHTTPTransport() as transport:
        reply = (await remote(transport, "vllm/m", sandbox.url).attempt(SCORING)).reply
    offsets = [got - own for got, own in zip(reply.log_probs, model.score(SCORING).log_probs, strict=True)]
    assert offsets == pytest.approx([offsets[0]] * 3)
    assert (sandbox.stats.requests, reply.usage.output_tokens, reply.finish) == (1, 0, "stop")
