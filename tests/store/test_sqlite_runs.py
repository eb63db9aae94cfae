"""A run of like writes is one statement on SQLite, and nobody can tell but by its speed."""

import asyncio
import os
import random
import sqlite3

import pytest

from fabric.contracts import pb
from fabric.runtime import ledger as statements
from fabric.runtime.entity import MESH, EntityKey, Placing, Submission
from fabric.runtime.ledger import Ledger
from fabric.store import sqlite_runs
from fabric.store.database import Groupable
from fabric.store.keys import Key, Keyring
from fabric.store.leases import Leases
from fabric.store.sqlite import SqliteDatabase
from fabric.testing.clock import FakeClock

KEYRING, SCHEMA = Keyring(Key(os.urandom(32))), ("a.B", "f" * 64)
JOINED = {name: it for name, it in vars(statements).items() if isinstance(it, Groupable) and it.stands_alone}


async def opened(clock):
    database = SqliteDatabase(None, clock)
    await database.open()
    await Leases(database, "ns", "host", 5, 15).enrol("host")
    return database, Ledger(database, KEYRING, "ns", "host")


@pytest.fixture
async def store():
    database, ledger = await opened(FakeClock())
    yield database, ledger
    await database.close()


def submission(id, owner=MESH, deadline=None):
    return Submission(owner, str(id), *SCHEMA, "digest", "", "echo", "", "", "", deadline)


def claim(ledger, id, owner=MESH):
    return ledger.claim(EntityKey(owner, str(id)), "digest", SCHEMA, "echo", "node", 3)


async def together(writes):
    return await asyncio.gather(*writes)


async def in_turn(writes):
    return [await each for each in writes]


def some_keys(rng):
    """A few come twice, or share their id with another owner's."""
    ids = rng.sample(range(150), rng.randint(8, 80))
    ids += rng.choices(ids, k=rng.randint(0, 2))
    return [(id, rng.choice([MESH, MESH, MESH, "ann"])) for id in ids]


async def play(seed, do, clock):
    """Each statement that may be joined, with writes that take effect and writes that do not."""
    rng, (database, ledger) = random.Random(seed), await opened(clock)
    await ledger.record(submission("parent"), b"")
    held, below = await claim(ledger, "parent"), Placing(root="parent", parent="parent")

    def perhaps_stale(claim):
        return claim if rng.random() < 0.8 else claim._replace(attempt=0)

    late = [submission(*key, rng.choice([None, None, 1.0])) for key in some_keys(rng)]
    said = [await do(ledger.record(each, b"") for each in late)]
    said += await do(
        ledger.place(submission(*key), b"", below, perhaps_stale(held)) for key in some_keys(rng)
    )
    said += await do(ledger.place(submission(*key), b"", Placing(priority=1)) for key in some_keys(rng))
    said += (claims := await do(claim(ledger, *key) for key in some_keys(rng) + some_keys(rng)))
    claims = sorted(filter(None, claims), key=lambda it: bool(it.root))
    said += await do(ledger.complete(perhaps_stale(it), pb.Body(value=it.key.id.encode())) for it in claims)
    rows = [it async for page in ledger.scan(None, (), None, newest_first=False) for it in page]
    results = [await ledger.result(it) for it in rows]
    await database.close()
    return said, rows, results


@pytest.mark.parametrize("seed", range(8))
async def test_runs_give_the_answers_and_leave_the_rows_that_single_writes_do(seed):
    clock = FakeClock()  # One for both, since each starts at the real time.
    assert await play(seed, together, clock) == await play(seed, in_turn, clock)


async def test_forty_three_writes_are_five_statements(store):
    database, ledger = store
    database._writer.set_trace_callback((traced := []).append)
    assert all(await together(ledger.record(submission(id), b"") for id in range(43)))
    assert len([each for each in traced if each.startswith("INSERT")]) == 1 + 1 + 3


async def test_large_values_are_not_left_in_a_kept_statement(store):
    database, ledger = store
    database._writer.set_trace_callback((traced := []).append)
    assert all(await together(ledger.record(submission(id), bytes(40_000)) for id in range(8)))
    assert len([each for each in traced if each.startswith("INSERT")]) == 8


@pytest.mark.parametrize(("owner", "error"), [(None, sqlite3.IntegrityError), (2**70, OverflowError)])
async def test_a_bad_write_in_a_run_fails_alone(store, owner, error):
    database, ledger = store
    writes = (ledger.record(submission(id, owner if id == 5 else MESH), b"") for id in range(8))
    answers = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(answers.pop(5), error) and answers == [True] * 7
    assert await database.read("SELECT count(*) FROM entities", {}) == [(7,)]


@pytest.mark.parametrize("name", JOINED)
@pytest.mark.parametrize("length", sqlite_runs.LENGTHS)
async def test_a_run_finds_each_row_by_its_key(store, name, length):
    sql = sqlite_runs._joined(JOINED[name], length).sql
    plan = [row[-1] for row in await store[0].read(f"EXPLAIN QUERY PLAN {sql}", [None] * sql.count("?"))]
    reads = [step for step in plan if " entities " in f"{step} "]
    assert all("(rowid=?)" in step or "(id=? AND " in step for step in reads), plan
    assert reads or "EXISTS" not in sql
