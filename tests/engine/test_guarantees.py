"""The order of disk and wire, seen from outside while the disk is slow."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from prober import Audit, Prober, Replied
from prober.audit import plans
from prober.store.database import Database
from tests.fake_api import FakeApi, completion, failure, row_audit
from tests.kit import Scripted, write_table
from tests.virtual_time import run_virtually


class Disk:
    """What a process that started now would find in the run folder."""

    def __init__(self, folder):
        self.folder = folder

    def _number(self, query):
        with closing(sqlite3.connect(self.folder / "run.sqlite")) as connection:
            return connection.execute(query).fetchone()[0]

    def reservations(self):
        return self._number("SELECT sum(requests) FROM models")

    def nanos(self):
        return self._number("SELECT sum(nanos) FROM models")

    def replies(self):
        return self._number("SELECT count(*) FROM answers WHERE finish != 'error'")


@pytest.fixture
def disk(tmp_path, monkeypatch):
    write = Database.write

    def stalled(self, changes):
        time.sleep(0.01)
        write(self, changes)

    monkeypatch.setattr(Database, "write", stalled)
    return Disk(tmp_path / "run")


def watching(look, respond=lambda call: completion()):
    """An API that notes what `look` sees as each request arrives."""
    seen = []
    return FakeApi(lambda call: seen.append(look(call)) or respond(call)), seen


def test_every_attempt_is_reserved_on_disk_before_it_is_sent(table, disk):
    api, seen = watching(
        lambda call: (disk.reservations() > call.number, disk.nanos() >= 1000 * sum(each.cap for each in api.calls)),
        lambda call: failure(504) if call.number % 5 == 0 else completion(usage=(1, call.cap)),
    )
    api.run(table, queries=20, price=(0, 1), out=disk.folder)
    assert seen == [(True, True)] * 25


def test_a_slot_is_taken_until_its_reply_is_on_disk(table, disk):
    api, unstored = watching(lambda call: call.number + 1 - disk.replies())
    api.run(table, queries=20, concurrency=3, out=disk.folder)
    assert max(unstored) == 3


def test_queries_that_wait_for_a_rate_limit_hold_one_reservation_between_them(table, disk, tmp_path):
    (limits := tmp_path / "limits.toml").write_text("[compatible]\nrequests_per_minute = 60")
    api, early = watching(lambda call: disk.reservations() - call.number - 1)
    api.run(table, queries=20, limits=limits, out=disk.folder)
    assert max(early) == 1


def test_a_reply_is_on_disk_before_it_is_announced(table, disk):
    async def stored_at_each_event():
        async with FakeApi().prober().stream(row_audit(table, queries=10, concurrency=1, out=disk.folder)) as stream:
            return [disk.replies() async for event in stream if isinstance(event, Replied)]

    assert run_virtually(stored_at_each_event()) == list(range(1, 11))


def test_a_retry_holds_no_slot_while_it_waits(table):
    api = FakeApi(lambda call: failure(503, headers={"retry-after": "60"}) if call.number == 0 else completion())
    api.run(table, concurrency=1)
    assert [call.text for call in api.calls].index(api.calls[0].text, 1) == 40


def test_prompts_are_loaded_only_a_little_before_they_are_sent(tmp_path, monkeypatch):
    loaded, decode = [], plans.decode_requests
    monkeypatch.setattr(plans, "decode_requests", lambda body, at: loaded.extend(at) or decode(body, at))
    api, ahead = watching(lambda call: len(loaded) - call.number)
    api.run([write_table(tmp_path / f"{seed}.csv", seed, rows=300) for seed in range(8)], queries=200)
    assert len(ahead) == 1600
    assert max(ahead) <= 1000


async def test_an_error_of_the_hosts_leaves_a_stream_as_it_is(table):
    with pytest.raises(ZeroDivisionError):
        async with Prober().stream(Audit(tables=table, models=Scripted())):
            raise ZeroDivisionError


async def test_a_stream_can_be_left_by_another_task_than_entered_it(table):
    manager = Prober().stream(Audit(tables=table, models=Scripted(), probes="header"))
    stream = await asyncio.create_task(manager.__aenter__())
    assert (await stream.result()).spend.requests == 4
    await asyncio.create_task(manager.__aexit__(None, None, None))
