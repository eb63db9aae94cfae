import asyncio
import sqlite3
from contextlib import closing

import pytest

import fabric
from fabric.base.clock import Clock
from fabric.store import sqlite
from fabric.store.sqlite import SqliteDatabase

PUT = "INSERT INTO facts VALUES ('ns', :name, :value) RETURNING name"
COUNT = "SELECT count(*) FROM facts"


@pytest.fixture
async def database(tmp_path):
    database = SqliteDatabase(tmp_path / "store.db", Clock())
    await database.open()
    yield database
    await database.close()


def put(database, name, value=""):
    return database.write(PUT, {"name": str(name), "value": value})


async def test_concurrent_writes_share_a_synced_commit(database):
    statements = []
    database._writer.set_trace_callback(statements.append)
    assert await asyncio.gather(*(put(database, n) for n in range(600))) == [[(str(n),)] for n in range(600)]
    assert statements.count("COMMIT") == 2
    assert await database.write("PRAGMA synchronous", {}) == [(2,)]


async def test_a_bad_write_fails_alone(database):
    results = await asyncio.gather(
        put(database, 1), put(database, 1), put(database, 2), return_exceptions=True
    )
    assert [type(each) for each in results] == [list, sqlite3.IntegrityError, list]
    assert await database.read(COUNT, {}) == [(2,)]


async def test_a_write_waits_for_another_processs_lock_without_blocking_the_loop(database, monkeypatch):
    with closing(sqlite3.connect(database.location, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(sqlite, "_BUSY_TIMEOUT_MS", 10)
        with pytest.raises(fabric.Unavailable, match="another process holds its lock"):
            await put(database, 1)
        monkeypatch.undo()
        waiting = put(database, 2)
        await asyncio.sleep(0.01)
        assert not waiting.done() and await database.read(COUNT, {}) == [(0,)]
        other.execute("ROLLBACK")
        assert await waiting == [("2",)]


async def test_a_write_is_reported_done_only_if_it_is_stored_when_the_disk_fills(database):
    database._writer.execute("PRAGMA max_page_count = 40")
    writes = [put(database, n, "x" * 20_000) for n in range(20)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    refusals = [each for each in results if isinstance(each, fabric.Unavailable)]
    assert refusals and all("the disk is full" in str(each) for each in refusals)
    assert await database.read(COUNT, {}) == [(20 - len(refusals),)]


async def test_a_migration_runs_once_keeps_the_rows_and_is_all_or_nothing(database, tmp_path, monkeypatch):
    await put(database, 1)
    released, step = sqlite.MIGRATIONS, "ALTER TABLE facts ADD note TEXT DEFAULT 'new'"

    monkeypatch.setattr(sqlite, "MIGRATIONS", (*released, (step, "NOT SQL")))
    with pytest.raises(sqlite3.OperationalError):
        await SqliteDatabase(tmp_path / "store.db", Clock()).open()
    assert await database.read("PRAGMA user_version", {}) == [(len(released),)]

    monkeypatch.setattr(sqlite, "MIGRATIONS", (*released, (step,)))
    newer = [SqliteDatabase(tmp_path / "store.db", Clock()) for _ in range(4)]
    await asyncio.gather(*(each.open() for each in newer))
    assert await newer[0].read("SELECT name, note FROM facts", {}) == [("1", "new")]
    await asyncio.gather(*(each.close() for each in newer))
