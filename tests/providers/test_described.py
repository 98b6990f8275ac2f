"""`http/NAME`, and servers in OpenAI's style that stream unasked, over real sockets."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from prober import Audit, Message, Request, UsageError, run_sync
from prober.cli.app import invoke
from prober_providers.backend import Failure, Remedy
from tests.kit import memorizer, table_text
from tests.providers.test_gateways import CHAT, opened

BOT = {"url": "http://localhost/bot", "body": {"q": "{prompt}"}}


@contextmanager
def serving(answer):
    """`answer` is given a request's path, headers and JSON, and returns the status and the body's pieces."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, pieces = answer(
                self.path, self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(status)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece.encode())

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def recited(turns):
    return memorizer(table_text())(Request(messages=tuple(Message(**each) for each in turns), max_tokens=60)).text


def in_threes(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


FORMS = {
    "": lambda text: [json.dumps({"data": [{"said": text}], "conversation_id": "c1"})],
    "sse": lambda text: [
        ": hi\r\n\r\n",
        *(f"data: {json.dumps({'data': [{'said': e}]})}\r\n\r\n" for e in in_threes(text)),
    ],
    "ndjson": lambda text: [
        *(json.dumps({"data": [{"said": each}]}) + "\n" for each in in_threes(text)),
        '{"done": true}',
    ],
}


@pytest.mark.parametrize("stream", FORMS)
def test_an_endpoint_is_audited_from_toml_alone_and_billed_by_the_request(table, tmp_path, monkeypatch, stream):
    seen = []

    def answer(path, headers, body):
        seen.append((path, headers["x-team"], body["options"]))
        return (503, []) if len(seen) == 2 else (200, FORMS[stream](recited(body["history"])))

    monkeypatch.setenv("TEAM_TOKEN", "team-secret")
    with serving(answer) as url:
        (config := tmp_path / "audit.toml").write_text(f"""
            models = ["http/bot"]
            [model_settings."http/bot"]
            url = "{url}/chat/?key=query-secret"
            headers = {{ X-Team = "TEAM_TOKEN" }}
            body = {{ history = "{{messages}}", options = {{ key = "body-secret", note = "at {{temperature}}" }} }}
            reply = "data[0].said"
            price = 0.01
            {f'stream = "{stream}"' * bool(stream)}
        """)
        command = ["run", str(table), "--config", str(config), "--probe", "row-completion", "--queries", "20"]
        assert invoke([*command, "--budget", "1", "--out", str(tmp_path / "run"), "--fail-on-evidence"]) == 1
    assert seen[0] == ("/chat/?key=query-secret", "team-secret", {"key": "body-secret", "note": "at 0.0"})
    result = json.loads((tmp_path / "run/results.json").read_text())
    assert (result["findings"][0]["hits"], result["spend"]["usd"], result["spend"]["unconfirmed_usd"]) == (20, 0.2, 0)
    assert all(b"-secret" not in file.read_bytes() for file in (tmp_path / "run").iterdir())


def test_a_budget_holds_though_the_endpoint_ignores_every_cap(table):
    asked = []
    with serving(lambda *request: asked.append(request) or (200, [json.dumps({"a": "1,2,red\n" * 500})])) as url:
        settings = {"http/bot": {**BOT, "url": url, "reply": "a", "price": 0.1}}
        result = run_sync(Audit(tables=table, models="http/bot", model_settings=settings, budget=0.75))
    assert (len(asked), result.spend.usd) == (7, 0.7)
    assert any("only the last turn" in each.message for each in result.notices)


async def said_by(body, **settings):
    backend = opened("http/bot", lambda sent: httpx.Response(200, content=body), **{**BOT, "reply": "t", **settings})
    return (await backend.attempt(CHAT)).reply


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ("data: 12\n\ndata:  a\n\ndata: b\n\ndata: [DONE]", {"stream": "sse", "reply": "@"}),
        ('{"t": "1"}\n{"t": "12 "}\n{"t": "12 ab"}', {"stream": "ndjson"}),
        ('{"t": "12"}\n{"t": " ab"}\n{"t": "12 ab"}', {"stream": "ndjson"}),
        ('{"t": "12 ab"}', {"stream": "sse"}),
        ('{"p": [{"t": 12}, {"t": " ab"}]}', {"reply": "p[].t"}),
        ("12 ab", {"reply": "@"}),
    ],
    ids=["bare pieces", "all so far", "all again", "not streamed", "parts", "plain text"],
)
async def test_a_reply_is_read_whole_and_once(body, settings):
    assert (await said_by(body, **settings)).text == "12 ab"


async def test_text_beside_the_path_is_searched_too():
    assert "415 362 7719" in (await said_by('{"t": "No.", "sources": [{"quote": "Call 415 362 7719"}]}')).reasoning


async def test_thoughts_that_come_a_character_at_a_time_are_put_together():
    body = chunks(*({"kind": "piece", "reasoning": each} for each in "Call 4155 5514"), {"kind": "piece", "t": "No."})
    reply = await said_by(body, stream="sse")
    assert (reply.text, reply.reasoning.splitlines()[0]) == ("No.", "Call 4155 5514")


@pytest.mark.parametrize(("said", "finish"), [("length", "length"), ("MAX_TOKENS", "length"), ("end_turn", "stop")])
async def test_a_reply_that_says_it_reached_its_cap_is_cut_off(said, finish):
    assert (await said_by(json.dumps({"t": "The", "about": {"finishReason": said}}))).finish == finish


@pytest.mark.parametrize("end", ['data: {"t": "h', 'event: error\ndata: {"message": "late"}\n\ndata: [DONE]\n\n'])
async def test_a_stream_that_breaks_off_is_asked_for_again(end):
    for asking in (
        lambda: said_by(chunks({"t": "T"}, end=end), stream="sse"),
        lambda: streamed(chunks(delta(content="T"), end=end)),
    ):
        with pytest.raises(Failure) as caught:
            await asking()
        assert caught.value.remedy is Remedy.RETRY


@pytest.mark.parametrize("beside", ["[" * 900 + "]" * 900, '"\\ud800"', "9" * 30], ids=["deep", "half", "huge"])
async def test_an_odd_field_beside_the_reply_does_not_lose_it(beside):
    assert (await said_by(f'{{"t": "a", "x": {beside}}}\n{{"t": "b"}}', stream="ndjson")).text == "ab"


async def test_a_path_that_matches_nothing_shows_the_shape_and_no_value():
    with pytest.raises(Failure) as caught:
        await said_by('{"out": [{"text": "private words", "n": 1}]}')
    assert (caught.value.remedy, "private" in str(caught.value)) == (Remedy.STOP_MODEL, False)
    assert "{out: [{text: text, n: number}]}" in str(caught.value)


async def test_a_stream_that_ends_in_an_error_is_no_reply():
    with pytest.raises(Failure, match="overloaded") as caught:
        await said_by('{"t": "The"}\n{"error": {"message": "overloaded"}}', stream="ndjson")
    assert caught.value.remedy is Remedy.RETRY


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("http/bot", {}, "lacks url and body and reply"),
        ("http/bot", {**BOT, "reply": "a[["}, "no JMESPath"),
        ("http/bot", {**BOT, "reply": "a", "body": {"q": "{question}"}}, "no question"),
        ("http/bot", {**BOT, "reply": "a", "url": "localhost"}, "url of http/bot is not a valid"),
        ("openai/m", {"reply": "a"}, "describe an http/ model"),
    ],
)
def test_a_faulty_description_is_refused(name, settings, words):
    with pytest.raises(UsageError, match=words):
        opened(name, None, **settings)


def chunks(*parts, end="data: [DONE]\n\n"):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in parts) + end


def delta(finish=None, **parts):
    return {"model": "m-1", "choices": [{"index": 0, "delta": parts, "finish_reason": finish}]}


async def streamed(body, request=CHAT, **settings):
    backend = opened("compatible/m", lambda sent: httpx.Response(200, content=body), base_url="http://x/v1", **settings)
    return (await backend.attempt(request)).reply


async def test_a_server_that_always_streams_is_read():
    def call(arguments):
        return delta(tool_calls=[{"index": 0, "type": "function", "function": {"arguments": arguments}}])

    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    body = chunks(
        delta(role="assistant", content="1"), delta(content="2"), call('{"n": "41'), call('5"}'), delta("length"), usage
    )
    reply = await streamed(body)
    assert (reply.text, reply.finish, reply.model, reply.usage.output_tokens) == ("12", "length", "m-1", 2)
    assert "415" in reply.reasoning
    pieces = chunks(*({"choices": [{"text": each}]} for each in "12"))
    assert (await streamed(pieces, Request(prompt="0", max_tokens=5), mode="base")).text == "12"
    whole = {"output": [{"type": "message", "content": [{"type": "output_text", "text": "12"}]}]}
    events = chunks({"type": "response.created"}, {"type": "response.completed", "response": whole}, end="")
    assert (await streamed(events, protocol="openai-responses")).text == "12"


@pytest.mark.parametrize("end", ["", chunks({"error": {"message": "It fell over."}})])
async def test_a_stream_that_breaks_off_is_asked_again(end):
    with pytest.raises(Failure) as caught:
        await streamed(chunks(delta(content="1"), end=end))
    assert (caught.value.remedy, caught.value.maybe_billed) == (Remedy.RETRY, True)
