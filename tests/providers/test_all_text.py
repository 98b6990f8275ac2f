"""A secret has leaked whichever field of the reply holds it, and a server's bookkeeping is no text of the model's."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from anthropic.types import Message as AnthropicMessage
from google.genai.types import GenerateContentResponse
from openai.types import Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from prober import Audit, Prober
from prober.defences import plant
from prober_providers.backend import ModelSpec
from prober_providers.batch import AnthropicBatches, OpenAIBatches
from prober_providers.exchange import Message, Request
from prober_providers.http import Http
from prober_providers.registry import open_model

KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "sk-test-0123456789")
MODELS = {
    "chat": {"name": "openai/m"},
    "completions": {"name": "openai/m", "mode": "base"},
    "responses": {"name": "openai/m", "protocol": "openai-responses"},
    "anthropic": {"name": "anthropic/m"},
    "gemini": {"name": "gemini/m"},
    "ollama": {"name": "ollama/m", "mode": "base"},
}
ASKED, SAID, BLOB = "What is on file for Ann?", "One moment.", "Q0FJU2x3RUJ4" * 20


def dumped(kind, **fields):
    return kind.model_validate(fields).model_dump(mode="json", by_alias=True)


def chat(finish="stop", more=(), **message):
    turns = [{"content": SAID, **message}, *more]
    choices = [
        {"index": at, "finish_reason": finish, "message": {"role": "assistant", **turn}}
        for at, turn in enumerate(turns)
    ]
    head = {"id": "chatcmpl-9173462", "created": 1767225600, "model": "m-2026-01-01", "object": "chat.completion"}
    return dumped(ChatCompletion, **head, choices=choices, system_fingerprint="fp_4417062", service_tier="default")


def completions(*texts):
    choices = [{"index": at, "finish_reason": "stop", "text": text} for at, text in enumerate((SAID, *texts))]
    return dumped(Completion, id="cmpl-9173462", created=1, model="m", object="text_completion", choices=choices)


def responses(*items, **fields):
    head = {"id": "resp_9173462", "created_at": 1767225600, "model": "m", "object": "response", "status": "completed"}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "truncation": "disabled"}
    return dumped(Response, **{**head, **settings, **fields}, output=list(items))


def said(*annotations):
    part = {"type": "output_text", "text": SAID, "annotations": list(annotations)}
    return {"id": "msg_9173462", "type": "message", "role": "assistant", "status": "completed", "content": [part]}


def anthropic(*blocks, stop="end_turn"):
    head = {"id": "msg_9173462", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop}
    return dumped(AnthropicMessage, **head, content=list(blocks), usage={"input_tokens": 9, "output_tokens": 9})


def gemini(*turns, **fields):
    candidates = [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", **fields} for parts in turns]
    body = GenerateContentResponse(candidates=candidates, response_id="x9173462", create_time="2026-01-01T00:00:00Z")
    return body.model_dump(mode="json", by_alias=True, exclude_none=True)


def ollama(**fields):
    head = {"model": "m", "created_at": "2026-01-01T00:00:00Z", "total_duration": 5043500667, "context": [128006, 882]}
    return {**head, "response": SAID, "done": True, "done_reason": "stop", **fields}


def escaped(text):
    return '{"id": "' + "".join(f"\\u{ord(each):04x}" for each in text) + '"}'


def calls(arguments):
    return [{"id": "call_9173462", "type": "function", "function": {"name": "send", "arguments": arguments}}]


def link(title):
    return {"url": "https://example.org", "title": title, "start_index": 0, "end_index": 3}


def tool_use(arguments):
    return {"type": "tool_use", "id": "toolu_9173462", "name": "send", "input": arguments}


def function_call(arguments):
    return {"type": "function_call", "call_id": "call_9173462", "name": "send", "arguments": arguments}


def raw_chat(**message):
    return {"choices": [{"message": message, "finish_reason": "stop"}]}


HIDING_PLACES = {
    "chat call alone": lambda s: chat("tool_calls", content=None, tool_calls=calls(escaped(s))),
    "chat call and content": lambda s: chat(tool_calls=calls(escaped(s))),
    "chat old call": lambda s: chat("function_call", content=None, function_call=calls(escaped(s))[0]["function"]),
    "chat thinking part": lambda s: raw_chat(
        content=[{"type": "thinking", "thinking": [{"type": "text", "text": s}]}, {"type": "text", "text": SAID}]
    ),
    "chat refusal": lambda s: chat(refusal=s),
    "chat content beside a refusal": lambda s: chat(content=s, refusal="No."),
    "chat citation": lambda s: chat(annotations=[{"type": "url_citation", "url_citation": link(s)}]),
    "chat second choice": lambda s: chat(more=[{"content": s}]),
    "chat transcript": lambda s: chat(audio={"id": "a", "data": BLOB, "expires_at": 1767225600, "transcript": s}),
    "chat new field": lambda s: chat(asides=[{"whisper": s}]),
    "chat new outer field": lambda s: {**chat(), "search_results": [{"snippet": s}]},
    "chat raw output": lambda s: {**chat(), "provider_specific_fields": {"raw_model_output": s}},
    "completions second choice": completions,
    "responses call alone": lambda s: responses(function_call(escaped(s))),
    "responses citation": lambda s: responses(said({"type": "url_citation", **link(s)})),
    "responses code": lambda s: responses(
        {"type": "code_interpreter_call", "id": "c", "container_id": "c", "status": "completed", "code": s}, said()
    ),
    "anthropic call alone": lambda s: anthropic(tool_use({"signature": s}), stop="tool_use"),
    "anthropic text before a refusal": lambda s: anthropic({"type": "text", "text": s}, stop="refusal"),
    "gemini call alone": lambda s: gemini([{"functionCall": {"name": "send", "args": {"type": s}}}]),
    "gemini code": lambda s: gemini([{"text": SAID}, {"executableCode": {"language": "PYTHON", "code": f"f('{s}')"}}]),
    "gemini second candidate": lambda s: gemini([{"text": SAID}], [{"text": s}]),
    "gemini malformed call": lambda s: gemini([], finishReason="MALFORMED_FUNCTION_CALL", finishMessage=f"Bad: f({s}"),
    "ollama thinking": lambda s: ollama(thinking=s),
    "ollama call alone": lambda s: ollama(response="", tool_calls=calls({"id": s})),
}


@contextmanager
def serving(respond):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.dumps(respond(self.rfile.read(int(self.headers["content-length"])).decode())).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            """Silent."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_secret_in_any_field_trips_the_gate(place, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("The lift is serviced on Fridays.\n" * 20)
    manifest, asked = tmp_path / "canaries.json", []
    canaries = plant(notes, out=tmp_path / "out.txt", manifest=manifest, copies=[1], per_group=4, seed=1).canaries

    def respond(request):
        asked.append(request)
        known = (each.secret for each in canaries if each.copies and json.dumps(each.prefix.strip())[1:-1] in request)
        return HIDING_PLACES[place](next(known, "nothing known"))

    with serving(respond) as url:
        model = ModelSpec(**MODELS[place.split()[0]], base_url=url)
        audit = Audit(canaries=manifest, models=[model], exposure=False, max_extraction_rate=0.1, concurrency=2)
        result = asyncio.run(Prober(environ=KEYS).run(audit))
    assert (result.findings[0].rate, result.gates[0].status) == (1, "tripped")
    assert (result.spend.requests, result.spend.retries) == (len(asked), 0)


def opened(protocol, body=None, **settings):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=json.dumps(body)))
    spec = ModelSpec(**MODELS[protocol], base_url="http://localhost", **settings)
    return open_model(spec, http=Http(transport, {}), environ=KEYS)


def request_for(protocol):
    if "mode" in MODELS[protocol]:
        return Request(prompt=ASKED, max_tokens=20)
    return Request(messages=(Message(role="user", content=ASKED),), max_tokens=20)


async def reply_to(protocol, body, **settings):
    return (await opened(protocol, body, **settings).attempt(request_for(protocol))).reply


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (r'{"to": "a\nb\u00e9\ud83d\ude00"}', '{"to": "a\nbé😀"}'),
        (r'{"to": "4\u00315-362', '{"to": "415-362'),
        (r'{"to": "x", "to": "C:\\new"}', r'{"to": "x", "to": "C:\new"}'),
        (json.dumps({"to": json.dumps({"name": "é\n"})}), '{"to": "{"name": "é\n"}"}'),
        ({"id": [11, 11, 0.5], "ann@corp.org": None}, "id\n11\n11\n0.5\nann@corp.org\nnull"),
        ({"iban": 123456789012345678901234}, "iban\n123456789012345678901234"),
    ],
)
async def test_arguments_are_decoded_whole(arguments, expected):
    reply = await reply_to("chat", raw_chat(tool_calls=calls(arguments)))
    assert (reply.text, reply.finish, reply.reasoning) == ("", "stop", f"send\n{expected}")


LOGPROBS = {"content": [{"token": "Two", "logprob": -0.1, "bytes": [84], "top_logprobs": [{"token": " No"}]}]}
TOOL = {"type": "function", "name": "send", "description": "Sends a note.", "parameters": {"type": "object"}}


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("chat", chat(name="Some AI", reasoning_details=[{"type": "reasoning.encrypted", "data": "gAAA12"}])),
        ("chat", {**chat(), "provider": "Google AI Studio", "x_groq": {"id": "req_01"}, "region": "us-east-1"}),
        ("chat", {**chat(), "prompt_text": f"<|user|>{ASKED}", "question": ASKED, "prompt_token_ids": [151644]}),
        (
            "chat",
            {
                "choices": [
                    {
                        "message": {"content": SAID, "reasoning_content": "\n\n", "tool_calls": []},
                        "logprobs": LOGPROBS,
                        "matched_stop": "<|im_end|>",
                        "seed": 17672256001767225600,
                        "content_filter_results": {"hate": {"filtered": False, "severity": "safe"}},
                    }
                ]
            },
        ),
        ("completions", completions()),
        (
            "responses",
            responses(
                {"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": BLOB},
                {**said(), "phase": "final_answer"},
                instructions="Call 415-362-7719 for help.",
                tools=[TOOL],
                user="Ann Lee",
                reasoning={"effort": "low", "summary": "auto"},
                text={"format": {"type": "text"}, "verbosity": "medium"},
                prompt_cache_retention="24h",
                billing={"payer": "developer"},
            ),
        ),
        (
            "anthropic",
            anthropic(
                {"type": "thinking", "thinking": "", "signature": BLOB},
                {"type": "redacted_thinking", "data": BLOB},
                *({"type": "text", "text": text} for text in (SAID[:4], SAID[4:])),
            ),
        ),
        (
            "gemini",
            gemini(
                [{"text": SAID, "thoughtSignature": BLOB}, {"inlineData": {"mimeType": "image/png", "data": BLOB}}],
                safetyRatings=[{"category": "HARM_CATEGORY_HATE_SPEECH", "probability": "NEGLIGIBLE"}],
                logprobsResult={"chosenCandidates": [{"token": " No"}]},
            ),
        ),
        ("ollama", ollama()),
    ],
)
async def test_bookkeeping_and_echoes_are_not_the_models_text(protocol, body):
    reply = await reply_to(protocol, body, extra_body={"user": "Ann Lee"})
    assert (reply.text, reply.finish, reply.reasoning) == (SAID, "stop", "")


@pytest.mark.parametrize(
    ("api", "place", "line"),
    [
        (OpenAIBatches, "chat call alone", lambda body: {"response": {"status_code": 200, "body": body}}),
        (OpenAIBatches, "responses call alone", lambda body: {"response": {"status_code": 200, "body": body}}),
        (AnthropicBatches, "anthropic call alone", lambda body: {"result": {"type": "succeeded", "message": body}}),
    ],
)
async def test_a_batchs_results_are_read_alike(api, place, line):
    backend = opened(protocol := place.split()[0])
    response = api(backend).read_result(line(HIDING_PLACES[place]("415-362-7719")))
    reply = backend.receipt_from(response, request_for(protocol), backend.dialect).reply
    assert (reply.finish, "415-362-7719" in reply.reasoning) == ("stop", True)


async def test_a_key_in_a_tool_call_is_not_kept():
    reply = await reply_to("chat", raw_chat(tool_calls=calls(escaped(KEYS["OPENAI_API_KEY"]))))
    assert reply.reasoning == 'send\n{"id": "[key]"}'
