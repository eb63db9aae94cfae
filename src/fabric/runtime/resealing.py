"""Moves what the ledger holds to the current key, while the mesh goes on working."""

from __future__ import annotations

import asyncio
from collections import Counter

from fabric.base.errors import ConfigError
from fabric.runtime.entity import EntityKey
from fabric.runtime.records import PAGE, Records
from fabric.store.keys import Tally

_AT_ONCE = 16


class Resealer(Records):
    async def reseal(self, *, dry_run: bool) -> Tally:
        tally: Tally = Counter()
        find_start, last = "SELECT min(seq) FROM entities WHERE seq > :last", 0
        while (start := (await self._read(find_start, last=last))[0][0]) is not None:
            last = start + PAGE
            places = await self._stale(start, last)
            for at in range(0, len(places), _AT_ONCE):
                chunk = places[at : at + _AT_ONCE]
                tally.update(await asyncio.gather(*(self._move(*each, dry_run=dry_run) for each in chunk)))
        return tally

    async def _stale(self, low: int, high: int) -> list[tuple[str, int, int, str, str]]:
        """Each value's kind, its entity's row, a report's number, and the entity's key."""
        within = "entities.seq BETWEEN :low AND :high AND namespace || '' = :namespace"
        selects = [
            f"SELECT '{column}', seq, 0, owner, id FROM entities WHERE {within} AND {self._is_stale(column)}"
            for column in ("request", "result", "failure")
        ]
        selects.append(
            f"""SELECT 'progress', entity, progress.seq, owner, id
            FROM entities JOIN progress ON entity = entities.seq
            WHERE {within} AND {self._is_stale("report")}"""
        )
        return await self._read(" UNION ALL ".join(selects), low=low, high=high, header=self._keyring.header)

    def _is_stale(self, column: str) -> str:
        return f"substr({column}, 1, {len(self._keyring.header)}) <> :header"

    async def _move(self, kind: str, row: int, number: int, owner: str, id: str, *, dry_run: bool) -> str:
        table, column, where = (
            ("progress", "report", "entity = :row AND seq = :number")
            if kind == "progress"
            else ("entities", kind, "seq = :row")
        )
        key, place = EntityKey(owner, id), {"row": row, "number": number}
        found = await self._read(f"SELECT {column} FROM {table} WHERE {where}", **place)
        if not found or (old := found[0][0]) is None:
            return "gone"
        try:
            new = self._seal(self._open(old, key, kind), key, kind)
        except ConfigError:
            return "unreadable"
        if not dry_run:
            # A value that has changed meanwhile was sealed by its writer.
            sql = f"UPDATE {table} SET {column} = :new WHERE {where} AND {column} = :old"
            await self._database.write(sql, {**place, "old": old, "new": new})
        return "resealed"
