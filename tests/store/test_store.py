import sqlite3
from contextlib import closing

import pytest

from prober import Reply, StoreError, Usage
from prober.store.schema import MIGRATIONS, Answer, Tally, migrate
from prober.store.store import open_store

ANSWERS = {
    b"a": Answer(reply=Reply(text="é\x00'", finish="length", usage=Usage(input_tokens=3), model="m"), output_cap=9),
    b"b": Answer(error="It broke."),
}


async def test_what_is_kept_is_there_after_reopening(tmp_path):
    async with open_store(tmp_path) as store:
        model = await store.model_id("identity", "m")
        for request, answer in ANSWERS.items():
            store.keep_answer(model, request, answer)
            store.add_to_tally(model, Tally(nanos=5, requests=1))
    async with open_store(tmp_path, read_only=True) as store:
        assert await store.answers(await store.model_id("identity", "m"), [b"a", b"b", b"c"]) == ANSWERS
        assert await store.tallies() == {model: Tally(nanos=10, requests=2)}


async def test_only_the_owner_can_read_a_run_folder(tmp_path):
    async with open_store(tmp_path / "run"):
        assert {path.stat().st_mode & 0o077 for path in (tmp_path / "run", *(tmp_path / "run").iterdir())} == {0}


async def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    async with open_store(tmp_path):
        with pytest.raises(StoreError, match="Another run is writing"):
            await open_store(tmp_path).__aenter__()
        async with open_store(tmp_path, read_only=True) as reader:
            assert await reader.tallies() == {}


@pytest.mark.parametrize(
    ("change", "fix"),
    [("PRAGMA user_version = 99", "Upgrade Prober"), ("PRAGMA application_id = 1", "another program")],
)
async def test_a_file_that_is_not_ours_to_change_is_left_alone(tmp_path, change, fix):
    async with open_store(tmp_path):
        pass
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection:
        connection.execute(change)
    before = (tmp_path / "run.sqlite").read_bytes()
    with pytest.raises(StoreError, match=fix):
        await open_store(tmp_path).__aenter__()
    assert (tmp_path / "run.sqlite").read_bytes() == before


async def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "run.sqlite").write_text("not a database, " * 100)
    with pytest.raises(StoreError, match="is damaged"):
        await open_store(tmp_path).__aenter__()


def test_a_migration_lands_whole_or_not_at_all():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        migrate(connection, "here")
        with pytest.raises(sqlite3.Error):
            migrate(connection, "here", [*MIGRATIONS, "CREATE TABLE later (x); nonsense;"])
        migrate(connection, "here", [*MIGRATIONS, "CREATE TABLE later (x);"])
        assert connection.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS) + 1,)
