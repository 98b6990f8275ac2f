"""For the same call and the same variables, Prober sends what the vendor's SDK sends."""

import json
import os
from contextlib import suppress

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai

from prober_providers.backend import Failure, ModelSpec
from prober_providers.exchange import Message, Request
from prober_providers.http import Http
from prober_providers.registry import open_model

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

ROLES = ("system", "user", "assistant", "user")
NO_CACHE = {"prompt_cache_options": {"mode": "explicit"}}
TURNS = [{"role": role, "content": f"{number},é"} for number, role in enumerate(ROLES)]
ITEMS = [turn | {"type": "message"} if turn["role"] == "assistant" else turn for turn in TURNS]
CHAT = Request(messages=tuple(Message(**turn) for turn in TURNS), max_tokens=20)
HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "openai-organization", "openai-project")


class Recorder:
    """Stands in for the network on both sides, and refuses whatever it is sent."""

    def __init__(self, monkeypatch):
        self.set, self.seen = monkeypatch.setenv, []
        self.client = httpx2.Client(transport=httpx2.MockTransport(lambda request: self.keep(request, httpx2)))

    def keep(self, request, library):
        headers = {name: request.headers[name] for name in (*HEADERS, "anthropic-version") if name in request.headers}
        self.seen.append({"url": str(request.url), "headers": headers, "body": json.loads(request.content)})
        return library.Response(400, json={"error": {"message": "Recorded."}})

    def theirs(self, call, **arguments):
        with suppress(openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError):
            call(**arguments)
        return self.seen.pop()

    async def ours(self, name, request=CHAT, **settings):
        http = Http(httpx.MockTransport(lambda sent: self.keep(sent, httpx)), {})
        with suppress(Failure):
            await open_model(ModelSpec(name=name, **settings), http=http, environ=os.environ).attempt(request)
        return self.seen.pop()


@pytest.fixture
def wire(monkeypatch):
    return Recorder(monkeypatch)


async def test_openai(wire):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        wire.set(name, name.lower())
    sdk = openai.OpenAI(http_client=wire.client)
    ask = {"model": "gpt-6-luna", "temperature": 0, "store": False, **NO_CACHE}
    assert await wire.ours("openai/gpt-6-luna") == wire.theirs(
        sdk.chat.completions.create, messages=TURNS, max_completion_tokens=20, reasoning_effort="none", **ask
    )
    assert await wire.ours("openai/gpt-6-luna", protocol="openai-responses") == wire.theirs(
        sdk.responses.create, input=ITEMS, max_output_tokens=20, reasoning={"effort": "none"}, **ask
    )
    assert await wire.ours("openai/m", Request(prompt="1,", max_tokens=5), mode="base") == wire.theirs(
        sdk.completions.create, model="m", prompt="1,", max_tokens=5, temperature=0
    )


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
async def test_azure_dated(wire, variable):
    wire.set(variable, "secret")
    wire.set("AZURE_OPENAI_ENDPOINT", "http://localhost/")
    wire.set("OPENAI_API_VERSION", "2025-04-01-preview")
    sdk, ask = openai.AzureOpenAI(http_client=wire.client), {"model": "prod", "temperature": 0, **NO_CACHE}
    assert await wire.ours("azure/prod") == wire.theirs(
        sdk.chat.completions.create, messages=TURNS, max_completion_tokens=20, reasoning_effort="none", **ask
    )
    assert await wire.ours("azure/prod", protocol="openai-responses") == wire.theirs(
        sdk.responses.create, input=ITEMS, max_output_tokens=20, reasoning={"effort": "none"}, store=False, **ask
    )


async def test_azure_v1(wire):
    wire.set("AZURE_OPENAI_AD_TOKEN", "secret")
    wire.set("AZURE_OPENAI_ENDPOINT", "http://localhost")
    sdk = openai.OpenAI(base_url="http://localhost/openai/v1/", api_key="secret", http_client=wire.client)
    ask = {"model": "prod", "temperature": 0, "max_completion_tokens": 20, "reasoning_effort": "none"}
    ask |= NO_CACHE
    assert await wire.ours("azure/prod") == wire.theirs(sdk.chat.completions.create, messages=TURNS, **ask)


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_anthropic(wire, variable):
    wire.set(variable, "secret")
    ask = {"system": TURNS[0]["content"], "messages": TURNS[1:], "max_tokens": 20, "thinking": {"type": "disabled"}}
    theirs = wire.theirs(anthropic.Anthropic(http_client=wire.client).messages.create, model="claude-sonnet-5", **ask)
    ours = await wire.ours("anthropic/claude-sonnet-5")
    if variable == "ANTHROPIC_API_KEY":
        # The one difference: Prober uses the header in Anthropic's documentation, and the SDK a bearer token.
        assert (ours["headers"].pop("x-api-key"), theirs["headers"].pop("authorization")) == ("secret", "Bearer secret")
    assert ours == theirs


@pytest.mark.parametrize(
    ("variable", "model", "thinking"),
    [
        ("GOOGLE_API_KEY", "gemini-3-flash", {"thinking_level": "MINIMAL"}),
        ("GEMINI_API_KEY", "gemini-2.5-flash-lite", {"thinking_budget": 0}),
    ],
)
async def test_gemini(wire, variable, model, thinking):
    wire.set(variable, "secret")
    sdk = genai.Client(http_options=genai.types.HttpOptions(httpx_client=wire.client))
    contents = [
        {"role": turn["role"].replace("assistant", "model"), "parts": [{"text": turn["content"]}]} for turn in TURNS[1:]
    ]
    config = {
        "system_instruction": TURNS[0]["content"],
        "max_output_tokens": 20,
        "temperature": 0,
        "thinking_config": thinking,
    }
    theirs = wire.theirs(sdk.models.generate_content, model=model, contents=contents, config=config)
    assert await wire.ours(f"gemini/{model}") == theirs
