"""Which keys have sealed something in a namespace. A process that lacks one of them must not start."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fabric.base.errors import ConfigError, Unavailable
from fabric.store.database import Database
from fabric.store.facts import Facts
from fabric.store.keys import Key, Keyring
from fabric.store.state_folder import create_key, read_key

_FIRST = "key"
_OURS = "namespace = :namespace AND (name = 'key' OR name LIKE 'key/%')"
_RETRY_S = 1.0


class KeyRecords:
    """The first key is the fact `key`. Each is also `key/<id>`, from when it first seals a value."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace
        self._facts = Facts(database, namespace)

    async def in_use(self) -> set[str]:
        rows = await self._database.read(
            f"SELECT value FROM facts WHERE {_OURS}", {"namespace": self._namespace}
        )
        return {key_id for (key_id,) in rows}

    async def check(self, supplied: Key | None, old: Sequence[Key], key_file: Path) -> Keyring | None:
        """The keys, once they are known to open all that is stored. None for an empty mesh that has none."""
        # The file is read second: whoever recorded a key's id had written the file before.
        in_use = await self.in_use()
        key = supplied or read_key(key_file)
        if key is None and in_use:
            raise ConfigError(
                f"The key is missing: {self._database.location} is sealed with key {min(in_use)}, "
                f"FABRIC_KEY is not set, and {key_file} does not exist.",
                remedy="Restore that file, or set FABRIC_KEY. Without the key, the store cannot be read.",
            )
        if key is None:
            return None
        keyring = Keyring(key, old)
        for key_id in sorted(in_use):
            keyring.find(key_id, f"The store {self._database.location}")
        return keyring

    @asynccontextmanager
    async def keyring(
        self, supplied: Key | None, old: Sequence[Key], key_file: Path
    ) -> AsyncIterator[Keyring]:
        """The same, with a new key for an empty mesh. A process that only reads leaves no record."""
        keyring = await self.check(supplied, old, key_file) or Keyring(create_key(key_file), old)
        first_id = await self._facts.settle(_FIRST, keyring.current.id)
        keyring.find(first_id, f"The store {self._database.location}")
        has_sealed = asyncio.Event()
        keyring.on_seal = has_sealed.set
        recording = asyncio.create_task(self._record_when(has_sealed, keyring.current))
        try:
            yield keyring
        finally:
            if recording.cancel() and has_sealed.is_set():
                with suppress(Unavailable):
                    await self.record(keyring.current)

    async def record(self, key: Key) -> None:
        await self._facts.settle(f"{_FIRST}/{key.id}", key.id)

    async def retire_all_but(self, key: Key) -> None:
        where = {"namespace": self._namespace, "id": key.id}
        await self._database.write(f"UPDATE facts SET value = :id WHERE {_OURS} AND name = 'key'", where)
        await self._database.write(f"DELETE FROM facts WHERE {_OURS} AND value <> :id", where)

    async def _record_when(self, has_sealed: asyncio.Event, key: Key) -> None:
        await has_sealed.wait()
        while True:
            with suppress(Unavailable):
                return await self.record(key)
            await asyncio.sleep(_RETRY_S)
