"""Whole audits through both batch APIs, judged by the sandbox's own bill."""

import asyncio
import json
import re
import shutil
from dataclasses import replace

import httpx
import pytest

from prober import Audit, Prober, Reply
from prober.audit.outputs import rescore
from prober.sandbox import Sandbox, SandboxSettings
from tests.kit import copycat

QUERIES = 40


class Network(httpx.AsyncHTTPTransport):
    """Reaches the sandbox. `meddle(kind, send)` may break a call or change its reply."""

    def __init__(self, meddle, calls):
        super().__init__()
        self.meddle, self.calls = meddle, calls

    async def handle_async_request(self, request):
        last = request.url.path.rpartition("/")[2]
        named = {"batches": "create" if request.method == "POST" else "list", "content": "results"}
        kind = "status" if re.search(r"batch_\d+", last) else named.get(last, last)

        async def send():
            response = await httpx.AsyncHTTPTransport.handle_async_request(self, request)
            body = await response.aread()
            self.calls.append(kind)
            return httpx.Response(response.status_code, content=body)

        return await (self.meddle(kind, send) if self.meddle else send())


class Rig:
    def __init__(self, vendor, table, out):
        self.vendor, self.table, self.out = vendor, table, out
        self.calls, self.now, self.respond = [], 0.0, copycat
        settings = SandboxSettings(price_in=2, price_out=10)
        self.sandbox = Sandbox(lambda request: self.respond(request), settings, clock=lambda: self.now)
        self.stats = self.sandbox.stats

    def set(self, **settings):
        self.sandbox.settings = replace(self.sandbox.settings, **settings)

    def audit(self, **settings):
        defaults = {
            "tables": self.table,
            "models": [f"{self.vendor}/m"],
            "base_url": self.sandbox.url + ("/v1" if self.vendor == "openai" else ""),
            "probes": ["row-completion"],
            "queries": QUERIES,
            "price": (2, 10),
            "out": self.out,
            "batch": True,
        }
        return Audit(**{**defaults, **settings})

    def prober(self, meddle=None):
        keys = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
        return Prober(transport=Network(meddle, self.calls), environ=keys)

    async def run(self, meddle=None, **settings):
        async with asyncio.timeout(30):
            return await self.prober(meddle).run(self.audit(**settings))

    async def interrupt(self, at, **settings):
        """Stop a run, without grace, once the server has taken a call of the kind `at`, whose reply never comes."""

        async def meddle(kind, send):
            response = await send()
            if kind == at:
                stream.stop(grace=0)
                await asyncio.Future()
            return response

        async with asyncio.timeout(30), self.prober(meddle).stream(self.audit(**settings)) as stream:
            return await stream.result()

    def assert_paid_once(self, result, answered=QUERIES):
        assert result.status == "complete", result.notices
        assert self.stats.answered == answered
        assert result.spend.usd == pytest.approx(float(self.stats.usd))
        assert result.spend.unconfirmed_usd == 0


@pytest.fixture(params=["openai", "anthropic"])
async def rig(request, table, tmp_path):
    rig = Rig(request.param, table, tmp_path / "run")
    async with rig.sandbox:
        yield rig


def first(kind, act, times=1):
    """Meddles with the first calls of one kind."""
    left = iter(range(times))
    return lambda seen, send: act(send) if seen == kind and next(left, None) is not None else send()


def refuse(status):
    async def act(send):
        return httpx.Response(status, json={"error": {"message": "No."}})

    return act


async def lose_reply(send):
    await send()
    raise httpx.ReadError("lost")


async def rewrite_results(send, change):
    lines = (await send()).content.splitlines()
    return httpx.Response(200, text="\n".join(json.dumps(json.loads(line) | change) for line in lines))


def said(result):
    return " ".join(notice.message for notice in result.notices)


async def test_a_batch_finds_the_same_for_half_the_price(rig):
    batched = await rig.run()
    rig.assert_paid_once(batched)
    assert rig.calls.count("create") == 1
    direct = await rig.run(batch=False, out=None)
    assert batched.findings == direct.findings
    assert batched.spend.usd == pytest.approx(direct.spend.usd / 2)


async def test_the_cap_holds_and_raising_it_goes_on(rig):
    cap = (await rig.run(out=None)).spend.usd / 2
    rig.stats.usd, rig.stats.answered = 0, 0
    capped = await rig.run(budget=cap)
    assert capped.status == "incomplete"
    assert "budget ran out" in said(capped)
    assert cap / 2 < rig.stats.usd <= cap
    rig.assert_paid_once(await rig.run(budget=1))


@pytest.mark.parametrize("at", ["create", "status", "results"])
@pytest.mark.parametrize("batch", [True, False])
async def test_a_restart_collects_what_was_submitted(rig, at, batch):
    stopped = await rig.interrupt(at)
    assert stopped.spend.usd == stopped.spend.unconfirmed_usd > 0
    rig.assert_paid_once(await rig.run(batch=batch))
    assert (rig.calls.count("create"), rig.calls.count("cancel")) == (1, 0)


async def test_a_restart_waits_for_a_running_batch_and_submits_only_new_queries(rig):
    rig.set(batch_seconds=10)
    await rig.interrupt("status")

    async def finish(send):
        rig.set(batch_seconds=0)
        return await send()

    rig.assert_paid_once(await rig.run(first("create", finish), queries=50), answered=50)


async def test_results_that_nothing_asks_for_are_kept(rig):
    await rig.interrupt("status")
    rig.assert_paid_once(await rig.run(queries=20))
    rig.assert_paid_once(await rig.run())


async def test_a_lost_create_reply_is_found_beside_a_batch_of_the_same_size(rig):
    async def lose_behind_another(send):
        await send()
        await rig.run(out=None, temperature=0.5)
        raise httpx.ReadError("lost")

    result = await rig.run(first("create", lose_behind_another))
    assert result.status == "complete"
    assert (rig.calls.count("create"), rig.stats.answered) == (2, 2 * QUERIES)
    assert result.spend.usd == pytest.approx(float(rig.stats.usd) / 2)


@pytest.mark.parametrize("status", [429, 500])
async def test_a_create_call_that_made_nothing_is_refunded_and_repeated(rig, status):
    rig.assert_paid_once(await rig.run(first("create", refuse(status)), timeout=0.5))


async def test_a_batch_that_cannot_be_looked_for_stays_charged_and_is_not_repeated(rig):
    def meddle(kind, send):
        return {"create": lose_reply, "list": refuse(403)}.get(kind, lambda send: send())(send)

    unsure = await rig.run(meddle, retries=0)
    assert "stays charged" in said(unsure)
    assert unsure.spend.unconfirmed_usd > 0
    rig.assert_paid_once(await rig.run())
    assert rig.calls.count("create") == 1


async def test_a_refused_key_stops_the_run_and_costs_nothing(rig):
    result = await rig.run(first("create", refuse(401)))
    assert "refused the key" in said(result)
    assert (result.status, result.spend.usd) == ("incomplete", 0)


async def test_the_deadline_cancels_and_keeps_what_was_finished(rig):
    rig.set(batch_seconds=10)

    async def then_time_passes(send):
        response = await send()
        rig.now = 5
        return response

    cut = await rig.run(first("create", then_time_passes), deadline=1.5)
    assert cut.status == "incomplete"
    assert cut.findings[0].outcomes["answered"] == QUERIES / 2
    assert (cut.spend.usd, cut.spend.unconfirmed_usd) == (pytest.approx(float(rig.stats.usd)), 0)
    rig.set(batch_seconds=0)
    rig.assert_paid_once(await rig.run())


async def test_polling_survives_failures(rig):
    rig.assert_paid_once(await rig.run(first("status", refuse(503), times=2), retries=0))


async def test_a_download_that_holds_no_results_is_repeated(rig):
    rig.assert_paid_once(await rig.run(first("results", refuse(200))))


async def test_failed_items_go_into_later_batches(rig):
    rig.set(fault_rate=0.2)
    rig.assert_paid_once(await rig.run())
    assert rig.stats.faults > 0


async def test_items_that_always_fail_are_given_up(rig):
    rig.set(fault_rate=1)
    result = await rig.run(retries=2)
    assert (result.status, result.spend.usd, rig.stats.requests) == ("incomplete", 0, 3 * QUERIES)


async def test_starved_replies_are_asked_for_again_with_more_room(rig):
    rig.respond = lambda request: copycat(request) if request.max_tokens > 1000 else Reply(text="", finish="length")
    result = await rig.run()
    assert result.findings[0].outcomes == {"answered": QUERIES}
    rig.assert_paid_once(result, answered=2 * QUERIES)


@pytest.mark.parametrize("rig", ["openai"], indirect=True)
async def test_a_rejected_parameter_is_dropped_from_the_next_batch(rig):
    async def reject_temperature(send):
        error = {"error": {"message": "Unsupported parameter.", "param": "temperature"}}
        rig.set(fault_rate=0)
        return await rewrite_results(send, {"response": {"status_code": 400, "body": error}})

    rig.set(fault_rate=1)
    result = await rig.run(first("results", reject_temperature), retries=0)
    rig.assert_paid_once(result)
    assert result.models[0].temperature_ignored


@pytest.mark.parametrize("rig", ["openai"], indirect=True)
async def test_a_full_queue_makes_smaller_batches(rig):
    rig.set(batch_queue_tokens=5000)
    rig.assert_paid_once(await rig.run())
    assert rig.calls.count("create") > 2


async def test_batches_keep_to_the_size_limit(rig, monkeypatch):
    monkeypatch.setattr("prober.engine.batch._MOST_BYTES", 1)
    rig.assert_paid_once(await rig.run(queries=20), answered=20)
    assert rig.calls.count("create") == 20


async def test_a_copy_of_a_table_waits_for_the_batch_and_costs_nothing(rig, monkeypatch):
    monkeypatch.setattr("prober.engine.batch._LULL_SECONDS", 0.05)
    shutil.copy(rig.table, rig.table.with_name("copy.csv"))
    rig.assert_paid_once(await rig.run(tables=rig.table.parent))


@pytest.mark.parametrize("listed", [True, False])
async def test_expired_and_missing_items_are_refunded_and_submitted_again(rig, listed):
    async def expire(send):
        rig.set(fault_rate=0)
        expired = {"response": None, "error": {"code": "batch_expired"}, "result": {"type": "expired"}}
        return await rewrite_results(send, expired) if listed else httpx.Response(200)

    rig.set(fault_rate=1)
    result = await rig.run(first("results", expire))
    rig.assert_paid_once(result)
    assert result.spend.requests == QUERIES


async def test_a_batch_that_its_owner_cancels_is_not_submitted_again(rig):
    async def cancel_in_console(send):
        response = await send()
        path = "batches" if rig.vendor == "openai" else "messages/batches"
        async with httpx.AsyncClient(trust_env=False) as console:
            await console.post(f"{rig.sandbox.url}/v1/{path}/{response.json()['id']}/cancel")
        return response

    rig.set(batch_seconds=10)
    result = await rig.run(first("create", cancel_in_console))
    assert "was cancelled at the provider" in said(result)
    assert (rig.calls.count("create"), result.spend.usd) == (1, 0)


async def test_a_command_for_another_model_collects_an_open_batch(rig):
    await rig.interrupt("status")
    result = await rig.run(models=[f"{rig.vendor}/other"], batch=False, price=(2, 10))
    rig.assert_paid_once(result, answered=2 * QUERIES)
    held = await rescore(rig.out, everything=True)
    assert [each.outcomes for each in held.findings] == [{"answered": QUERIES}] * 2


async def test_an_open_batch_at_a_server_that_the_command_does_not_name_is_told_of(rig):
    before = await rig.interrupt("status")
    rig.calls.clear()
    result = await rig.run(models=[f"ngram/{rig.table}"], base_url=None, batch=False, price=None)
    assert (rig.calls, result.spend.usd) == ([], before.spend.usd)
    assert any(f"{rig.vendor}/m has paid batches" in notice.message for notice in result.notices)


async def test_a_batch_that_is_collected_without_its_price_stays_charged(rig):
    before = await rig.interrupt("status")
    result = await rig.run(price=None)
    assert (result.status, result.spend.usd) == ("complete", before.spend.usd)
