import pytest

from prober.service.schemas import Submission
from tests import own_probe
from tests.service.kit import ended, serving, submit

NAME = "acme/next-code"


@pytest.fixture
async def client(sandbox, tmp_path, monkeypatch):
    own_probe.install(tmp_path / "site", monkeypatch)
    async with serving(sandbox, tmp_path / "data") as client:
        yield client


def test_every_field_is_bounded_and_none_reaches_the_server():
    fields = Submission.model_json_schema()["properties"]
    assert fields.keys().isdisjoint({"base_url", "out", "limits", "cluster", "tokenizer", "names", "patterns", "price"})
    for name in fields.keys() - {"tables", "benchmarks", "canaries", "corpus", "held_out"}:
        schema = fields[name].get("anyOf", [fields[name]])[0]
        assert schema["type"] == "boolean" or schema.keys() & {"maximum", "exclusiveMaximum", "maxLength", "maxItems"}


async def test_an_installed_probes_options_are_fields(client, sandbox):
    options = {f"{NAME}.depth": 3, f"{NAME}.tags": ["a", "b"]}
    state = await ended(client, await submit(client, probes=NAME, key="k", **options))
    assert (state["status"], sandbox.stats.answered) == ("complete", 3)
    assert (await submit(client, probes=NAME, key="k", **options)).json()["id"] == state["id"]
    assert (await submit(client, probes=NAME, key="k", **options | {f"{NAME}.depth": 4})).status_code == 409
    fields = (await client.get("/openapi.json")).json()["components"]["schemas"]["Submission"]["properties"]
    assert fields[f"{NAME}.depth"]["description"] == "Rows to ask about."


@pytest.mark.parametrize(
    ("probe", "field", "value"),
    [
        (NAME, "depth", 10),
        (NAME, "depth", [1, 2]),
        (NAME, "style", "odd"),
        (NAME, "notes", "a"),
        ("header", "depth", 2),
    ],
)
async def test_an_option_that_is_wrong_or_a_path_or_for_another_probe_is_refused(client, probe, field, value):
    assert (await submit(client, probes=probe, **{f"{NAME}.{field}": value})).status_code == 422


async def test_a_file_that_a_client_names_is_never_loaded(client, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert (await submit(client, probes=f"{file}:NextCode")).status_code == 422
    assert not (tmp_path / "ran").exists()
