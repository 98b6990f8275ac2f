"""Gates in an audit's state, deleting audits, and the cookie."""

import re
import sqlite3
from contextlib import closing

import httpx
import pytest

from prober.service.app import create_app
from prober.service.service import open_service
from prober.service.settings import ServiceSettings
from tests.service.kit import MODEL, ended, serving, submit
from tests.store.stored_runs import FIXTURES

DAY = 86_400
TOKEN = "a-token-of-twenty-chars"


async def metric(client, name):
    return float(re.search(rf"^{re.escape(name)} (.*)", (await client.get("/metrics")).text, re.MULTILINE)[1])


async def test_a_tripped_gate_shows_and_a_deleted_audit_leaves_only_its_spend(sandbox, tmp_path):
    tripped = 'prober_gates{gate="fail-on-evidence",status="tripped"}'
    async with serving(sandbox, tmp_path, budget=9) as client:
        assert await metric(client, tripped) == 0
        state = await ended(client, await submit(client, name="payroll.csv", fail_on_evidence=True))
        assert (state["verdicts"], state["gates"][0]["status"]) == ({"evidence": 1}, "tripped")
        assert await metric(client, tripped) == 1
        assert [(await client.delete(f"/v1/audits/{state['id']}")).status_code for _ in range(2)] == [204, 404]
        assert (await client.get("/v1/audits")).json()["audits"] == []
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"payroll" in path.read_bytes()]
        assert not list((tmp_path / "audits").iterdir())
    async with serving(sandbox, tmp_path, budget=9) as client:
        assert await metric(client, "prober_spent_usd") == pytest.approx(state["usd"]) != 0


async def test_an_audit_under_way_is_not_deleted(sandbox, tmp_path, crawling):
    async with serving(sandbox, tmp_path / "data", limits=crawling) as client:
        route = f"/v1/audits/{(await submit(client)).json()['id']}"
        assert (await client.delete(route)).status_code == 409
        await client.post(f"{route}/cancel")
        assert (await client.delete(route)).status_code == 204


async def test_audits_and_cookies_expire(sandbox, tmp_path):
    now = [0.0]
    settings = ServiceSettings(models=MODEL, base_url=f"{sandbox.url}/v1", price="1,5", data=tmp_path, keep_days=2)
    async with (
        open_service(settings, {"PROBER_SERVICE_TOKEN": TOKEN}, lambda: now[0]) as service,
        httpx.AsyncClient(transport=httpx.ASGITransport(create_app(service)), base_url="http://localhost") as client,
    ):
        signed_in = await client.post("/sign-in", data={"token": TOKEN, "then": "//example.invalid"})
        assert signed_in.headers["location"] == "/" and TOKEN not in signed_in.headers["set-cookie"]
        route = f"/v1/audits/{(await ended(client, await submit(client)))['id']}"
        for days, status in ((1.9, 200), (2.1, 404), (7.1, 401)):
            now[0] = days * DAY
            await service.delete_expired()
            assert (await client.get(route)).status_code == status
        ((name, value),) = client.cookies.items()
        forged = {"Cookie": f"{name}=9{value}"}
        assert (await client.get(route, headers=forged)).status_code == 401


async def test_format_2_is_read_with_its_gates_and_the_spend_of_what_was_deleted(sandbox, tmp_path):
    with closing(sqlite3.connect(tmp_path / "service.sqlite")) as connection:
        connection.executescript((FIXTURES / "service-format-2.sql").read_text())
    async with serving(sandbox, tmp_path) as client:
        (audit,) = (await client.get("/v1/audits")).json()["audits"]
        assert (audit["label"], audit["gates"][0]["status"]) == ("kept", "tripped")
        assert await metric(client, "prober_spent_usd") == pytest.approx(2 * audit["usd"]) != 0
