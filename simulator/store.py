"""The store as a server: fabric's own tables and statements on SQLite in memory, across a bad network."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any

from fabric.base.errors import Unavailable
from fabric.store.blobs import Blob, MemoryBlobs
from fabric.store.database import Groupable, Parameters, Taken
from fabric.store.migrations import SQLITE
from simulator.history import Key, Leased, Removed, Reported, Row, Written
from simulator.loop import SkewedClock, running
from simulator.stage import InOrder, Machine, Stage

Rows = list[tuple[Any, ...]]

_ROW = ", ".join(
    f"hex(substr(new.{each}, 10, 4))" if each in ("result", "failure") else f"new.{each}"
    for each in Row._fields
)
_WITNESSES = {
    "INSERT ON entities": f"witness('row', {_ROW})",
    "UPDATE ON entities": f"witness('row', {_ROW})",
    "DELETE ON entities": "witness('removed', old.namespace, old.id)",
    "INSERT ON progress": "witness('report', namespace, id) FROM entities WHERE seq = new.entity",
    "INSERT ON nodes": "witness('lease', new.host, new.expires_at, new.id)",
    "UPDATE ON nodes": "witness('lease', new.host, new.expires_at, new.id)",
}
"""Triggers, so that what the checkers learn does not depend on how a statement is written."""


class Server:
    """One serves run after run, so that its tables are made and its statements are prepared only once."""

    stage: Stage
    rows: dict[Key, Row]
    """The ledger as it now is."""

    def __init__(self) -> None:
        self.rewrite: Callable[[str], str] = lambda sql: sql
        self.statements: set[str] = set()
        self._witnessed: list[tuple[Any, ...]] = []
        self._sqlite = sqlite = sqlite3.connect(":memory:", isolation_level=None, cached_statements=1024)
        sqlite.create_function("fabric_now", 0, partial(getattr, self, "_now"))
        sqlite.create_function("fabric_now_ms", 0, lambda: self._clock.now_ns() // 10**6)
        sqlite.create_function("witness", -1, lambda *seen: self._witnessed.append(seen))
        sqlite.execute("PRAGMA foreign_keys = ON")
        sqlite.execute("PRAGMA temp_store = MEMORY")
        for step in SQLITE:
            for statement in step:
                sqlite.execute(statement)
        for number, (change, call) in enumerate(_WITNESSES.items()):
            sqlite.execute(f"CREATE TRIGGER witness_{number} AFTER {change} BEGIN SELECT {call}; END")

    def empty(self) -> None:
        for (table,) in self._sqlite.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            self._sqlite.execute(f"DELETE FROM {table}")

    def begin(self, stage: Stage) -> None:
        self.stage, self._clock, self.rows = stage, SkewedClock(stage.loop), {}

    def execute(self, sql: str, parameters: Parameters, by: str) -> Rows | Exception:
        self.statements.add(sql)
        self._witnessed.clear()
        self._now = self._clock.now()
        try:
            cursor = self._sqlite.execute(self.rewrite(sql), parameters)
            rows = cursor.fetchall() or [()] * cursor.rowcount
        except sqlite3.Error as error:
            is_taken = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_UNIQUE
            return Taken(str(error)) if is_taken else error
        for kind, *values in self._witnessed:
            self._note(kind, values, by)
        return rows

    def permits_held(self) -> list[str]:
        """The names of the limits in which a host that is not buried has a place."""
        sql = "SELECT name FROM permits JOIN nodes USING (namespace, host) WHERE expires_at IS NOT NULL"
        return sorted(name for (name,) in self._sqlite.execute(sql))

    def _note(self, kind: str, values: list[Any], by: str) -> None:
        if kind == "row":
            row = Row(*values)
            if (before := self.rows.get(row.key)) != row:
                self.rows[row.key] = row
                self.stage.note(Written(before, row), by)
        elif kind == "lease":
            self.stage.note(Leased(*values), by)
        else:
            self.stage.note((Reported if kind == "report" else Removed)(Key(*values)), by)


class Database:
    """One process's connection. Its writes keep their order, and one that has left lands even if it dies."""

    location = "the simulated store"
    lock_folder = None

    def __init__(self, server: Server, machine: Machine) -> None:
        self._server = server
        self._stage = stage = server.stage
        self._machine = machine
        self._name = running.get().name
        self._there, self._back = InOrder(stage), InOrder(stage)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def sibling(self) -> None:
        return None

    async def read(self, sql: str, parameters: Parameters) -> Rows:
        stage = self._stage
        answer: asyncio.Future[Rows] = stage.loop.create_future()
        found = _outage() if self._is_refused() else self._server.execute(sql, parameters, self._name)
        stage.loop.after(stage.latency_s() + self._delay_s(), _answer, answer, found)
        return await answer

    def write(self, sql: str | Groupable, parameters: Parameters) -> asyncio.Future[Rows]:
        stage, text, parameters = self._stage, sql if isinstance(sql, str) else sql.sql, dict(parameters)
        answer: asyncio.Future[Rows] = stage.loop.create_future()
        for value in parameters.values():
            stage.inspect(value, "the store")
        self._there.put(self._arrive, text, parameters, answer, delay_s=self._delay_s())
        return answer

    def _arrive(self, sql: str, parameters: Parameters, answer: asyncio.Future[Rows]) -> None:
        stage, machine = self._stage, self._machine
        found: Rows | Exception
        if self._is_refused():
            found = _outage()
        elif stage.strikes("commit lands late", self._name):
            stage.loop.after(stage.dice.random(), self._server.execute, sql, parameters, self._name)
            found = _outage()
        else:
            found = self._server.execute(sql, parameters, self._name)
            if stage.strikes("commit's answer lost", self._name):
                found = _outage()
            if blow := machine.after_next_write:
                machine.after_next_write = None
                blow()
        self._back.put(_answer, answer, found)

    def _is_refused(self) -> bool:
        return _is_refused(self._stage, self._machine, self._name)

    def _delay_s(self) -> float:
        return self._stage.dice.random() * 0.3 if self._stage.strikes("store slow", self._name) else 0.0


class Bucket(MemoryBlobs):
    """It keeps every version of what is written conditionally, which is the directory's log."""

    def __init__(self) -> None:
        super().__init__()
        self.versions: list[tuple[str, bytes]] = []

    async def put(self, key: str, data: bytes, *, replaces: str | None) -> str:
        version = await super().put(key, data, replaces=replaces)
        self.versions.append((key, data))
        return version


class Blobs:
    """One process's way to the bucket, which shares the store's troubles."""

    def __init__(self, bucket: Bucket, stage: Stage, machine: Machine) -> None:
        self._bucket = bucket
        self._stage = stage
        self._machine = machine
        self.describe = bucket.describe

    async def get(self, key: str) -> Blob | None:
        await self._go()
        blob = await self._bucket.get(key)
        await asyncio.sleep(self._stage.latency_s())
        return blob

    async def put(self, key: str, data: bytes, *, replaces: str | None) -> str:
        await self._go(data)
        version = await self._bucket.put(key, data, replaces=replaces)
        await self._come_back()
        return version

    async def write(self, key: str, data: bytes) -> None:
        await self._go(data)
        await self._bucket.write(key, data)
        await self._come_back()

    async def delete(self, key: str) -> None:
        await self._go()
        await self._bucket.delete(key)
        await self._come_back()

    async def _go(self, data: bytes = b"") -> None:
        self._stage.inspect(data, "a blob")
        await asyncio.sleep(self._stage.latency_s())
        if _is_refused(self._stage, self._machine, running.get().name):
            raise _outage()

    async def _come_back(self) -> None:
        await asyncio.sleep(self._stage.latency_s())
        if self._stage.strikes("commit's answer lost", running.get().name):
            raise _outage()


def _is_refused(stage: Stage, machine: Machine, name: str) -> bool:
    return stage.loop.now < machine.no_store_until or stage.strikes("store refuses", name)


def _outage() -> Unavailable:
    return Unavailable("The store does not answer.", remedy="Try again.")


def _answer(answer: asyncio.Future[Rows], found: Rows | Exception) -> None:
    if answer.done():
        return
    if isinstance(found, Exception):
        answer.set_exception(found)
    else:
        answer.set_result(found)
