import gzip

import pytest

from prober.errors import UsageError
from prober.service.settings import TOKEN_VARIABLE, ServiceSettings, find_token
from prober.service.uploads import safe_name
from tests.service.kit import MODEL, serving, submit

TOKEN = "a-token-for-these-tests"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


class Body:
    """An upload that counts the kilobytes taken from it."""

    taken = 0

    async def __aiter__(self):
        yield b'--b\r\nContent-Disposition: form-data; name="tables"; filename="a.csv"\r\n\r\n'
        for _ in range(1000):
            self.taken += 1
            yield b"1,2\n" * 250


async def test_other_web_pages_are_refused(sandbox, tmp_path):
    foreign = [{"Origin": "http://page.test"}, {"Origin": "null"}, {"Origin": "http://localhost:1"}]
    foreign += [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "page.test:8642"}]
    own = [{"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, {"Host": "[::1]:80"}, {"Host": "127.0.0.1"}]
    async with serving(sandbox, tmp_path) as client:
        statuses = [(await client.get("/v1/audits", headers=headers)).status_code for headers in foreign + own]
    assert statuses == [403] * len(foreign) + [200] * len(own)


async def test_a_token_guards_all_but_health_and_docs(sandbox, tmp_path):
    with pytest.raises(UsageError, match=TOKEN_VARIABLE):
        find_token(ServiceSettings(host="service.test"), {})
    async with serving(sandbox, tmp_path, {TOKEN_VARIABLE: TOKEN}) as client:
        for path in ("/v1/audits", "/metrics"):
            assert (await client.get(path)).status_code == 401
            assert (await client.get(path, headers={"Authorization": f"Bearer {TOKEN}x"})).status_code == 401
            assert (await client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})).status_code == 200
        assert (await client.get("/healthz")).json() == {"status": "ok"}


async def test_oversized_uploads_are_refused_early(sandbox, tmp_path):
    async with serving(sandbox, tmp_path, max_upload_mb=0.01) as client:
        stated, chunked = Body(), Body()
        response = await client.post("/v1/audits", content=stated, headers=FORM | {"Content-Length": "1000000"})
        assert (response.status_code, stated.taken) == (413, 0)
        response = await client.post("/v1/audits", content=chunked, headers=FORM)
        assert (response.status_code, chunked.taken) == (413, 10)
        assert (await submit(client, name="a.csv.gz", text=gzip.compress(b"1,2\n" * 9000))).status_code == 413


async def test_a_full_queue_refuses_before_reading_but_answers_a_repeat(sandbox, tmp_path, crawling):
    async with serving(sandbox, tmp_path, limits=crawling, max_running=1, max_queued=0) as client:
        first, body = await submit(client, key="k"), Body()
        response = await client.post("/v1/audits", content=body, headers=FORM)
        assert (response.status_code, response.headers["retry-after"], body.taken) == (429, "10", 0)
        assert (await submit(client, key="k")).json()["id"] == first.json()["id"]


async def test_a_client_sets_only_what_is_allowed(sandbox, tmp_path):
    forbidden = {"out": "x", "base_url": sandbox.url, "limits": "x", "canaries": "x.json", "model_settings": "{}"}
    forbidden |= {"models": "ngram/x.csv", "baseline": "ngram/x.csv", "show_pii": True, "queries": 501, "probes": "x"}
    async with serving(sandbox, tmp_path, max_queries=500) as client:
        statuses = {name: (await submit(client, **{name: value})).status_code for name, value in forbidden.items()}
    assert statuses == dict.fromkeys(forbidden, 422)
    assert not list((tmp_path / "audits").iterdir())


@pytest.mark.parametrize(
    ("given", "kept"),
    [("C:\\data\\größe 1.csv", "größe 1.csv"), ("..", "upload"), (None, "upload"), ("~a\0\n.csv", "_a__.csv")],
)
def test_upload_names_are_made_safe(given, kept):
    assert safe_name(given) == kept


@pytest.mark.parametrize("path", ["/v1/audits", "/v1/estimates"])
async def test_a_second_file_or_value_is_refused_rather_than_dropped(sandbox, tmp_path, path):
    corpora = [("corpus", (name, "some text " * 100)) for name in ("a.txt", "b.txt")]
    async with serving(sandbox, tmp_path) as client:
        files = await client.post(path, data={"models": MODEL}, files=corpora)
        budgets = await submit(client, path=path, budget=["0.01", "100"])
    assert (files.status_code, budgets.status_code, sandbox.stats.requests) == (422, 422, 0)
    assert files.json()["detail"].startswith("corpus is given 2 times")
    assert budgets.json()["detail"].startswith("budget is given 2 times")


async def test_a_body_in_the_wrong_form_is_told_the_right_one(sandbox, tmp_path):
    async with serving(sandbox, tmp_path) as client:
        answers = {
            "multipart form": await client.post("/v1/audits", json={"models": [MODEL]}),
            "-F tables=@FILE": await client.post("/v1/audits", data={"models": MODEL, "tables": "a.csv"}),
            "Upload a file": await client.post("/v1/audits", data={"models": MODEL}),
            "application/json": await client.post("/v1/audits/a/resume", data={"budget": 5}),
        }
    for fix, answer in answers.items():
        assert answer.status_code == 422 and fix in answer.json()["detail"]
