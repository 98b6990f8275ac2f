"""A service, and a client that reaches it through ASGI."""

import json
import re
from contextlib import asynccontextmanager

import httpx

from prober.service.app import create_app
from prober.service.service import open_service
from prober.service.settings import ServiceSettings
from tests.kit import table_text

MODEL = "compatible/m"


@asynccontextmanager
async def serving(sandbox, data, environ=None, **settings):
    defaults = {"models": [MODEL], "base_url": f"{sandbox.url}/v1", "price": "1,5", "data": data}
    async with (
        open_service(ServiceSettings(**defaults | settings), environ or {}) as service,
        httpx.AsyncClient(transport=httpx.ASGITransport(create_app(service)), base_url="http://localhost") as client,
    ):
        yield client


async def submit(client, *, path="/v1/audits", name="parts.csv", text=None, key=None, **fields):
    form = {"models": MODEL, "probes": "row-completion", "queries": 20} | fields
    files = {"tables": (name, table_text() if text is None else text)}
    return await client.post(path, data=form, files=files, headers={"Idempotency-Key": key} if key else {})


async def events_of(client, audit_id):
    stream = (await client.get(f"/v1/audits/{audit_id}/events")).text
    return [(name, json.loads(data)) for name, data in re.findall(r"event: (.*)\ndata: (.*)\n\n", stream)]


async def ended(client, response):
    assert response.is_success, response.text
    return (await events_of(client, response.json()["id"]))[-1][1]
