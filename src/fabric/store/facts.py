"""What the first process to ask settles for all the others."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from pathlib import Path

from fabric.base.errors import ConfigError
from fabric.store.database import Database
from fabric.store.keys import Key, Keyring
from fabric.store.state_folder import create_key, read_key


class Facts:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def store_id(self) -> str:
        return await self._settle("store-id", str(uuid.uuid4()))

    async def cluster_created_at_ns(self, cluster_id: str, now_ns: int) -> int:
        return int(await self._settle(f"cluster-created-at/{cluster_id}", str(now_ns)))

    async def check(self, supplied: Key | None, old: Sequence[Key], key_file: Path) -> Keyring | None:
        """The keys, once they are known to hold the one last used. None for an empty mesh that has none."""
        # The file is read second: whoever recorded a key's id had written the file before.
        used_id = await self._get("key-id")
        key = supplied or read_key(key_file)
        if key is None and used_id:
            raise ConfigError(
                f"The key is missing: {self._database.location} is sealed with key {used_id}, "
                f"FABRIC_KEY is not set, and {key_file} does not exist.",
                remedy="Restore that file, or set FABRIC_KEY. Without the key, the store cannot be read.",
            )
        keyring = Keyring(key, old) if key else None
        if keyring and used_id:
            keyring.find(used_id, f"The store {self._database.location}")
        return keyring

    async def keyring(self, supplied: Key | None, old: Sequence[Key], key_file: Path) -> Keyring:
        """The same, with a new key for an empty mesh. The current key is recorded as the one last used."""
        keyring = await self.check(supplied, old, key_file) or Keyring(create_key(key_file), old)
        what = f"The store {self._database.location}"
        if keyring.find(await self._settle("key-id", keyring.current.id), what) is not keyring.current:
            # The key is being changed. From here on, a process with only the old one could not read all.
            await self._database.write(
                "UPDATE facts SET value = :id WHERE namespace = :namespace AND name = 'key-id'",
                {"namespace": self._namespace, "id": keyring.current.id},
            )
        return keyring

    async def _get(self, name: str) -> str | None:
        rows = await self._database.read(
            "SELECT value FROM facts WHERE namespace = :namespace AND name = :name",
            {"namespace": self._namespace, "name": name},
        )
        return str(rows[0][0]) if rows else None

    async def _settle(self, name: str, proposal: str) -> str:
        if settled := await self._get(name):
            return settled
        rows = await self._database.write(
            """INSERT INTO facts VALUES (:namespace, :name, :value)
            ON CONFLICT (namespace, name) DO UPDATE SET value = facts.value RETURNING value""",
            {"namespace": self._namespace, "name": name, "value": proposal},
        )
        return str(rows[0][0])
