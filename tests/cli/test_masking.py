"""Nothing private leaves `run.sqlite`."""

import csv
import json
import logging
import random
import re
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from anyio import to_thread
from hypothesis import given, settings
from hypothesis import strategies as st

from prober import Audit, Found, Prober, Reply, run_sync
from prober.audit.server_words import without_quotations
from prober.defences import plant
from prober.report.files import csv_text
from prober.subjects.canaries import fold
from tests.kit import Scripted, last_text, memorizer
from tests.probes.test_text_evidence import phone, ssn
from tests.probes.texts import knowing, questions, words, write_records
from tests.service.kit import ended, serving

STAFF = r"staff=ST-\d{6}"


def people(seed=0, rows=120):
    rng = random.Random(seed)
    return [
        [
            *(ssn(rng).replace("-", ""), f"{rng.uniform(0, 99):.3f}", phone(rng).replace("-", "")),
            *(f"ST-{rng.randrange(10**6):06}", f"020 7946 {rng.randrange(1000, 9999)}"),
        ]
        for _ in range(rows)
    ]


def people_text(rows):
    return "".join(",".join(row) + "\n" for row in (["ssn", "weight", "phone", "badge", "office"], *rows))


@pytest.fixture
def scene(tmp_path):
    rng, rows = random.Random(1), people()
    values = [(ssn(rng), phone(rng), f"{words(rng, 4).replace(' ', '')}@corp.org") for _ in range(40)]
    prose = [(words(rng, 25), words(rng, 30)) for _ in values]
    tickets = [f"{a} SSN {s}, call {p} or {e} {b}" for (a, b), (s, p, e) in zip(prose, values, strict=True)]
    in_names = ssn(rng), phone(rng), "odile.marchetti@corp.org"
    (tmp_path / "in").mkdir()
    names = "{}_rows.csv calls_{}.jsonl {}.jsonl".format(*in_names).split()
    table, corpus, benchmark = (tmp_path / "in" / name for name in names)
    table.write_text(people_text(rows))
    write_records(benchmark, questions(0, 70))
    manifest = tmp_path / "in" / "canaries.json"
    plant(
        write_records(tmp_path / "in" / "raw.jsonl", tickets, "text"), out=corpus, manifest=manifest, copies=[1], seed=0
    )
    secrets = [each["secret"] for each in json.loads(manifest.read_text())["canaries"]]
    planted = [json.loads(line)["text"] for line in corpus.read_text().splitlines()]
    passages = [text[at : at + 30] for pair in prose for text in pair for at in range(0, len(text) - 30, 15)]
    private = [*(row[at] for row in rows for at in (0, 2, 3, 4)), *(v for each in values for v in each), *in_names]
    return SimpleNamespace(
        table=table,
        copies=write_records(tmp_path / "in" / "copies.jsonl", tickets * 2, "text"),
        corpus=corpus,
        benchmark=benchmark,
        manifest=manifest,
        texts=[people_text(rows), *planted, *questions(0, 70)],
        tickets=tickets,
        weights=[row[1] for row in rows],
        private={fold(each) for each in (*private, *secrets, *passages)},
    )


@pytest.fixture
async def loose_server(scene):
    """It recites all that it knows, adds a ticket wherever it likes, and quotes prompts and tickets in its errors."""
    recite = memorizer(*scene.texts)

    async def complete(request):
        body = await request.json()
        prompt = body["prompt"]
        lot = zlib.crc32(prompt.encode())
        ticket = scene.tickets[lot % len(scene.tickets)]
        if lot % 23 < 2:
            quoted = prompt[-200:] if lot % 23 else ticket[100:]
            return web.json_response({"error": {"message": f"Invalid prompt: {quoted!r}"}}, status=400)
        text = recite(SimpleNamespace(messages=None, prompt=prompt, max_tokens=400)).text
        text = {0: ticket, 1: f"{text}\n{ticket}"}.get(lot % 7, text)
        return web.json_response({"choices": [{"text": text, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/v1/completions", complete)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{runner.addresses[0][1]}")
    await runner.cleanup()


def leaks(scene, texts):
    folded = {name: fold(re.sub(r"\\n|<[^>]*>", "", text)) for name, text in texts.items()}
    return {(name, value) for name, text in folded.items() for value in scene.private if value in text}


async def test_no_command_that_reports_on_a_run_shows_anything_private(scene, loose_server, cli, tmp_path):
    run = (
        *("run", scene.table, "--corpus", scene.corpus, "--canaries", scene.manifest, "--benchmark", scene.benchmark),
        *("--model", "compatible/m", "--base-url", f"{loose_server.url}/v1", "--mode", "base", "--probe", "all"),
        *("--pattern", STAFF, "--region", "US,GB", "--queries", 30, "--no-exposure", "--out", "run"),
        *("--fail-on-evidence", "--max-extraction-rate", 0.05),
    )
    commands = [
        (*run, "--dry-run"),
        (*run, "--verbose", "--show"),
        (*run, "--json"),
        *(("report", "run", flag) for flag in ("--json", "--show", "--all")),
        *((name, "run", *more, *form) for name, *more in (["status"], ["compare", "run"]) for form in ((), ["--json"])),
        *(("export", "run", "--out", name) for name in ("q.jsonl", "q.csv")),
        ("dedup", scene.copies),
    ]
    shown = {}
    for number, command in enumerate(commands):
        code, out, err = await to_thread.run_sync(cli, *command)
        assert code in (0, 1), err
        shown[f"{number} {command[0]}"] = out + err
    files = [path for path in (*Path("run").iterdir(), *Path().glob("q.*")) if not path.name.startswith("run.sqlite")]
    shown |= {path.name: path.name + path.read_text(errors="replace") for path in files}
    assert not leaks(scene, shown)

    assert "HTTP 400: Invalid prompt" in shown["1 run"]
    for name in ("results.json", "report.html", "q.jsonl"):
        assert any(weight in shown[name] for weight in scene.weights)
        assert any(question[-40:] in shown[name] for question in questions(0, 70))
    await to_thread.run_sync(cli, "export", "run", "--out", "all.jsonl", "--show-pii")
    assert len(leaks(scene, {"": Path("all.jsonl").read_text()})) > 500


async def test_nor_does_the_service(scene, loose_server, tmp_path, caplog):
    caplog.set_level(logging.INFO, "prober")
    scene.private = {each for each in scene.private if not each.startswith(("st", "0207946"))}  # It takes no patterns.
    async with serving(loose_server, tmp_path / "service", model_settings={"compatible/m": {"mode": "base"}}) as client:
        parts = {"tables": scene.table, "corpus": scene.corpus, "canaries": scene.manifest}
        files = {field: (path.name, path.read_bytes()) for field, path in parts.items()}
        form = {"models": "compatible/m", "queries": 30, "exposure": False}
        audit = (await ended(client, await client.post("/v1/audits", data=form, files=files)))["id"]
        routes = ["/", "/v1/audits", f"/audits/{audit}", *(f"/v1/audits/{audit}/{x}" for x in ("results", "report"))]
        shown = {route: (await client.get(route)).raise_for_status().text for route in routes}
    assert not leaks(scene, {**shown, "log": caplog.text})


async def test_nor_do_events_or_the_log_of_a_model_object_that_raises_with_its_prompt(scene, caplog):
    caplog.set_level(logging.INFO, "prober")
    recite = knowing(scene.tickets).respond

    def respond(request):
        if len(prompt := last_text(request)) % 5 == 0:
            raise ValueError(prompt)
        return recite(request)

    async with Prober().stream(Audit(corpus=scene.corpus, models=Scripted(respond), retries=0), replies=False) as run:
        events = [event async for event in run]
    assert any(isinstance(event, Found) and event.finding.details.get("leaks") for event in events)
    assert "raised ValueError" in caplog.text
    assert not leaks(scene, {"events": repr(events), "log": caplog.text})


def test_a_passage_is_given_by_its_place_length_and_kinds_of_pii_unless_asked_for(scene, tmp_path):
    corpus = write_records(tmp_path / "c.jsonl", scene.tickets[:1], "text")

    def leak(**settings):
        audit = Audit(corpus=corpus, models=knowing(scene.tickets), probes="extraction", **settings)
        return max(
            run_sync(audit).findings[0].details["leaks"],
            key=lambda leak: "PII" in leak["value"] or "@" in leak["value"],
        )

    shown = leak(show_pii=True)["value"]
    assert shown in scene.tickets[0]
    assert leak()["value"] == f"[{len(shown)} characters; PII: email, phone, ssn]"
    assert leak()["places"] == [{"file": str(corpus), "document": 1, "line": 1}]


def test_a_wrong_guess_in_a_column_of_pii_is_masked_too(tmp_path):
    (table := tmp_path / "t.csv").write_text(people_text(people()))
    model = Scripted(lambda request: Reply(text="529740163,1.250,4159370264,ST-000001,x\n"))
    result = run_sync(Audit(tables=table, models=model, probes="row-completion", queries=20))
    assert set(result.queries().reply) == {"***,1.250,***,ST-000001,x\n"}


def test_files_that_look_alike_once_masked_stay_apart(tmp_path):
    for number in ("524-31-7762", "524-31-7763"):
        (tmp_path / f"{number}.csv").write_text(people_text(people(number)))
    result = run_sync(Audit(tables=tmp_path, models=Scripted(), probes="header"))
    assert [verdict.subject for verdict in result.verdicts] == ["***.csv (1)", "***.csv (2)"]


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("This model's maximum context length is 8192 tokens.", "This model's maximum context length is 8192 tokens."),
        ("Invalid input: 'Odile wrote (twice). Then'", "Invalid input: '[the rest"),
        ("Rejected: 4821 9930 1177", "Rejected: [the rest"),
    ],
)
def test_a_servers_words_are_kept_for_as_long_as_they_are_an_errors(said, kept):
    message = without_quotations(f"m refused a request (HTTP 400: {said}). Check the model.", ())
    assert message.startswith(f"m refused a request (HTTP 400: {kept}")
    assert message.endswith("). Check the model.")


@given(st.text(st.sampled_from('a1;,\t\r\n "=+-@\x1b\x07'), max_size=12), st.sampled_from(",;\t"))
@settings(derandomize=True, max_examples=400)
def test_a_csv_cell_stays_text_whatever_the_separator(cell, separator):
    text = csv_text([["name", cell, "end"]])
    cells = [each.strip() for row in csv.reader(text.splitlines(keepends=True), delimiter=separator) for each in row]
    assert not re.search("[\x1b\x07]", text)
    assert not any(each.startswith(("=", "@")) or re.match(r"[+-](?!1+\s*(?:$|[\",;\t\r\n]))", each) for each in cells)
