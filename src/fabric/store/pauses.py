"""The processors that an operator has told to take no work. A pause holds for all versions and replicas."""

from __future__ import annotations

from fabric.store.database import Database


class Pauses:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def all(self) -> set[str]:
        sql = "SELECT processor FROM pauses WHERE namespace = :namespace"
        return {name for (name,) in await self._database.read(sql, {"namespace": self._namespace})}

    async def pause(self, processor: str) -> None:
        await self._write(
            "INSERT INTO pauses VALUES (:namespace, :processor) ON CONFLICT DO NOTHING", processor
        )

    async def resume(self, processor: str) -> None:
        await self._write(
            "DELETE FROM pauses WHERE namespace = :namespace AND processor = :processor", processor
        )

    async def _write(self, sql: str, processor: str) -> None:
        await self._database.write(sql, {"namespace": self._namespace, "processor": processor})
