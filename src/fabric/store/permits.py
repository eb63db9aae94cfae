"""The counters behind limits that hold over a whole fleet. All times are the store's."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable
from typing import NamedTuple

from fabric.store.database import Database, Row
from fabric.store.leases import PRESENT

_TRIES = 8
_HELD = PRESENT.format(host="permits.host")
_NAMED = "namespace = :namespace AND name = :name"
_SPENT_TO = """CASE WHEN rates.spent_to > fabric_now() - :late THEN rates.spent_to
    ELSE fabric_now() - :late END"""


class Start(NamedTuple):
    """One start under a rate. The limit is then spent up to `spent_to`, which is `ahead_s` from now."""

    spent_to: float
    ahead_s: float


class Permits:
    def __init__(self, database: Database, namespace: str, host: str) -> None:
        self._database = database
        self._me = {"namespace": namespace, "host": host}
        self._wanted: set[str] = set()
        """The holders here that have asked for a place, and have not given it back."""

    async def take(self, name: str, places: int, holder: str) -> bool:
        """Take one of that many places, unless all are taken. A holder that has one keeps it."""
        self._wanted.add(holder)
        for _ in range(_TRIES):
            taken = await self.holders(name)
            if holder in taken.values():
                return True
            if len(taken) >= places:
                return False
            taking = self._write(
                f"""INSERT INTO permits VALUES (:namespace, :name, :place, :host, :holder)
                ON CONFLICT (namespace, name, place) DO UPDATE SET host = :host, holder = :holder
                WHERE NOT {_HELD}""",
                name=name,
                place=random.choice([each for each in range(places) if each not in taken]),
                holder=holder,
            )
            if await _to_its_end(taking):
                return True
        return False

    async def holders(self, name: str) -> dict[int, str]:
        """By place."""
        sql = f"SELECT place, holder FROM permits WHERE {_NAMED} AND {_HELD}"
        return dict(await self._database.read(sql, {**self._me, "name": name}))

    async def give_back(self, holder: str) -> None:
        """The holder must not ask again, since a write that seemed to fail may yet land."""
        self._wanted.discard(holder)
        await self._write("DELETE FROM permits WHERE holder = :holder", holder=holder)

    async def spend(
        self, name: str, interval_s: float, at_most_ahead_s: float, late_s: float
    ) -> Start | None:
        """Take the next start, unless the limit is already spent further ahead than that.

        A start that came due up to `late_s` ago counts as made on time.
        """
        rows = await self._write(
            f"""INSERT INTO rates VALUES (:namespace, :name, fabric_now() + :interval)
            ON CONFLICT (namespace, name) DO UPDATE SET spent_to = {_SPENT_TO} + :interval
            WHERE rates.spent_to <= fabric_now() + :ahead RETURNING spent_to, spent_to - fabric_now()""",
            name=name,
            interval=interval_s,
            ahead=at_most_ahead_s,
            late=late_s,
        )
        return Start(*rows[0]) if rows else None

    async def refund(self, name: str, interval_s: float, start: Start) -> None:
        """Only the latest start can be given back."""
        sql = f"UPDATE rates SET spent_to = spent_to - :interval WHERE {_NAMED} AND spent_to = :spent_to"
        await self._write(sql, name=name, interval=interval_s, spent_to=start.spent_to)

    async def spent_ahead_s(self, name: str) -> float:
        """Below zero if its next start is overdue."""
        sql = f"SELECT spent_to - fabric_now() FROM rates WHERE {_NAMED}"
        rows = await self._database.read(sql, {**self._me, "name": name})
        return float(rows[0][0]) if rows else 0.0

    async def tidy(self) -> None:
        """Drop the rows that mean the same as none, and the places that landed after their `give_back`."""
        sql = "SELECT holder FROM permits WHERE namespace = :namespace AND host = :host"
        here = {holder for (holder,) in await self._database.read(sql, self._me)}
        for holder in sorted(here - self._wanted):
            await self.give_back(holder)
        await self._write(f"DELETE FROM permits WHERE namespace = :namespace AND NOT {_HELD}")
        await self._write("DELETE FROM rates WHERE namespace = :namespace AND spent_to < fabric_now()")

    async def _write(self, sql: str, **parameters: object) -> list[Row]:
        return await self._database.write(sql, {**self._me, **parameters})


async def _to_its_end(write: Awaitable[list[Row]]) -> list[Row]:
    """Even if it is cancelled. Otherwise it could land after the `give_back` that is to undo it."""
    writing = asyncio.ensure_future(write)
    try:
        return await asyncio.shield(writing)
    except asyncio.CancelledError:
        await asyncio.wait([writing])
        raise
