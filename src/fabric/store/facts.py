"""What the first process to ask settles for all the others."""

from __future__ import annotations

import uuid

from fabric.store.database import Database


class Facts:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def store_id(self) -> str:
        return await self.settle("store-id", str(uuid.uuid4()))

    async def cluster_created_at_ns(self, cluster_id: str, now_ns: int) -> int:
        return int(await self.settle(f"cluster-created-at/{cluster_id}", str(now_ns)))

    async def _get(self, name: str) -> str | None:
        rows = await self._database.read(
            "SELECT value FROM facts WHERE namespace = :namespace AND name = :name",
            {"namespace": self._namespace, "name": name},
        )
        return str(rows[0][0]) if rows else None

    async def settle(self, name: str, proposal: str) -> str:
        if settled := await self._get(name):
            return settled
        rows = await self._database.write(
            """INSERT INTO facts VALUES (:namespace, :name, :value)
            ON CONFLICT (namespace, name) DO UPDATE SET value = facts.value RETURNING value""",
            {"namespace": self._namespace, "name": name, "value": proposal},
        )
        return str(rows[0][0])
