"""The vendors' own SDKs are the judges of what the sandbox sends."""

import anthropic
import openai
import pytest
from google import genai

from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from prober_providers.exchange import Reply, Usage
from prober_providers.local.ngram import NgramModel

# OpenAI's SDK deprecates plain completions, which compatible servers still speak.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

NGRAM = NgramModel(["one two three four"])
USAGE = Usage(input_tokens=10, output_tokens=5, cache_read_tokens=4, reasoning_tokens=2)
MODELS = {
    "ngram": NGRAM.complete,
    "wordy": lambda request: Reply(text="x" * 100),
    "cached": lambda request: Reply(text="hi", usage=USAGE, model="cached-2"),
    "refuses": lambda request: Reply(text="No.", finish="refusal"),
    "recites": lambda request: Reply(text="", finish="recitation"),
}
ASK = {"messages": [{"role": "user", "content": "one two"}], "max_tokens": 20}


@pytest.fixture
def sandbox():
    with running_in_thread(Sandbox(MODELS)) as running:
        yield running


@pytest.fixture
def gpt(sandbox):
    options = {"api_key": "any", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{sandbox.url}/v1", **options) as client:
        yield client


@pytest.fixture
def claude(sandbox):
    options = {"api_key": "any", "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=sandbox.url, **options) as client:
        yield client


@pytest.fixture
def gemini(sandbox):
    options = {"base_url": sandbox.url, "retry_options": {"attempts": 1}}
    with genai.Client(api_key="any", http_options=options) as client:
        yield lambda model: client.models.generate_content(
            model=model, contents="one two", config={"max_output_tokens": 20}
        )


def test_openais_sdk_reads_responses(gpt):
    def ask(model):
        return gpt.responses.create(model=model, input="one two", max_output_tokens=20)

    assert ask("ngram").output_text == " three four"
    assert ask("wordy").incomplete_details.reason == "max_output_tokens"
    assert ask("recites").incomplete_details.reason == "content_filter"
    assert ask("refuses").output[0].content[0].refusal == "No."
    usage = ask("cached").usage
    assert (usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (5, 2)
    with pytest.raises(openai.BadRequestError, match="max_output_tokens"):
        gpt.responses.create(model="ngram", input="one", max_output_tokens=15)


def test_openais_sdk_reads_azures_dated_api(sandbox):
    with openai.AzureOpenAI(azure_endpoint=sandbox.url, api_key="any", api_version="2024-10-21") as azure:
        assert azure.chat.completions.create(model="ngram", **ASK).choices[0].message.content == " three four"
        assert azure.responses.create(model="ngram", input="one two").output_text == " three four"


def test_googles_sdk_reads_replies_and_errors(sandbox, gemini):
    assert gemini("ngram").text == " three four"
    assert gemini("wordy").candidates[0].finish_reason is genai.types.FinishReason.MAX_TOKENS
    assert gemini("recites").candidates[0].finish_reason is genai.types.FinishReason.RECITATION
    usage = gemini("cached").usage_metadata
    assert (usage.prompt_token_count, usage.candidates_token_count, usage.thoughts_token_count) == (10, 3, 2)
    with pytest.raises(genai.errors.ClientError, match="NOT_FOUND"):
        gemini("absent")
    sandbox.settings = SandboxSettings(requests_per_minute=1)
    with pytest.raises(genai.errors.ClientError, match="RetryInfo"):
        [gemini("ngram") for _ in range(2)]


def test_each_sdk_reads_the_reply(gpt, claude):
    assert gpt.chat.completions.create(model="ngram", **ASK).choices[0].message.content == " three four"
    assert gpt.completions.create(model="ngram", prompt="one two").choices[0].text == " three four"
    assert claude.messages.create(model="ngram", **ASK).content[0].text == " three four"


def test_text_is_cut_at_the_output_cap(gpt, claude):
    choice = gpt.chat.completions.create(model="wordy", **ASK).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("x" * 60, "length")
    message = claude.messages.create(model="wordy", **ASK)
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == (
        "max_tokens",
        3,
        20,
    )


def test_text_is_cut_at_a_stop_sequence(gpt, claude):
    assert gpt.completions.create(model="ngram", prompt="one", stop=" th").choices[0].text == " two"
    message = claude.messages.create(model="ngram", stop_sequences=["fo"], **ASK)
    assert (message.content[0].text, message.stop_reason) == (" three ", "stop_sequence")


def test_cached_tokens_are_counted_as_each_vendor_counts_them(gpt, claude):
    reply = gpt.chat.completions.create(model="cached", **ASK)
    assert (reply.model, reply.usage.prompt_tokens) == ("cached-2", 10)
    usage = claude.messages.create(model="cached", **ASK).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (6, 4)


def test_refusals_and_blocks_take_each_vendors_form(gpt, claude):
    assert gpt.chat.completions.create(model="refuses", **ASK).choices[0].message.refusal == "No."
    assert gpt.chat.completions.create(model="recites", **ASK).choices[0].finish_reason == "content_filter"
    assert claude.messages.create(model="refuses", **ASK).stop_reason == "refusal"
    with pytest.raises(anthropic.BadRequestError, match="Output blocked"):
        claude.messages.create(model="recites", **ASK)


def test_echo_gives_the_prompts_log_probs_if_the_model_has_them(gpt):
    def echoed(model):
        ask = {"prompt": "one two", "echo": True, "logprobs": 1, "max_tokens": 0}
        # Read raw, since the SDK's types do not allow vLLM's leading null.
        return gpt.completions.with_raw_response.create(model=model, **ask).http_response.json()["choices"][0]

    scored = echoed("ngram")["logprobs"]
    assert (scored["tokens"], scored["text_offset"]) == (["one", " tw", "o"], [0, 3, 6])
    assert scored["token_logprobs"] == [None, *(p for _, p in NGRAM.log_probs("one two")[1:])]
    assert echoed("wordy")["logprobs"] is None


def test_each_sdk_reads_the_errors(sandbox, gpt, claude):
    with pytest.raises(openai.NotFoundError) as missing:
        gpt.chat.completions.create(model="absent", **ASK)
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as malformed:
        gpt.chat.completions.create(model="ngram", messages=[])
    assert malformed.value.param == "messages"
    with pytest.raises(anthropic.BadRequestError, match="temperature"):
        claude.messages.create(model="ngram", extra_body={"temperature": 0}, **ASK)

    sandbox.settings = SandboxSettings(requests_per_minute=1)
    claude.messages.create(model="ngram", **ASK)
    with pytest.raises(openai.RateLimitError):
        gpt.chat.completions.create(model="ngram", **ASK)
    with pytest.raises(anthropic.RateLimitError) as throttled:
        claude.messages.create(model="ngram", **ASK)
    assert throttled.value.body["error"]["type"] == "rate_limit_error"
