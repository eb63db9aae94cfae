"""Opens the broker, the store and the blobs that the settings name."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fabric.api.settings import Settings
from fabric.base.clock import Clock
from fabric.base.errors import ConfigError
from fabric.base.text import expand_home
from fabric.broker.interface import Broker
from fabric.inmemory_broker import SharedBroker
from fabric.store import state_folder
from fabric.store.blobs import Blobs, FileBlobs
from fabric.store.database import Database
from fabric.store.facts import Facts
from fabric.store.keys import Key, Keyring
from fabric.store.sqlite import SqliteDatabase


@dataclass(frozen=True, slots=True)
class Parts:
    """What a node stands on. The database is open, and the broker is yet to be started."""

    clock: Clock
    database: Database
    keyring: Keyring
    blobs: Blobs
    broker: Broker


@asynccontextmanager
async def open_parts(settings: Settings) -> AsyncIterator[Parts]:
    # All that can be refused is refused before anything is written.
    folder = folder_of(settings)
    store_path = store_path_of(settings)
    blobs_path = _local_path(settings.blobs.url, "blobs", "file") or folder / "blobs"
    if settings.broker.url not in ("", "memory://"):
        raise _unsupported(settings.broker.url, "broker", "memory://")
    key = (
        Key.parse(settings.key.get_secret_value(), "the setting 'key' (FABRIC_KEY)") if settings.key else None
    )
    old_keys = [Key.parse(each.get_secret_value(), "the setting 'old_keys'") for each in settings.old_keys]

    state_folder.prepare(folder)
    clock = Clock()
    database = SqliteDatabase(store_path, clock)
    await database.open()
    try:
        keyring = await Facts(database, settings.namespace).keyring(key, old_keys, folder / "key")
        broker = SharedBroker(folder, silence_s=settings.lease.ttl)
        yield Parts(clock, database, keyring, FileBlobs(blobs_path), broker)
    finally:
        await database.close()


def folder_of(settings: Settings) -> Path:
    return (settings.state_dir or state_folder.default_state_folder(Path.cwd())).absolute()


def store_path_of(settings: Settings) -> Path:
    return _local_path(settings.store.url, "store", "sqlite") or folder_of(settings) / "fabric.db"


def _local_path(url: str, part: str, scheme: str) -> Path | None:
    """A path as it is, or from a URL, where it is all that follows `://`."""
    if not url:
        return None
    path = unquote(url.removeprefix(f"{scheme}://")) if url.startswith(f"{scheme}://") else url
    # A mistyped URL must not become a file that is named after its password.
    if not path or re.search(r"^[^/]*:|:.*@|:memory:|\0", path):
        raise _unsupported(url, part, f"a path, or {scheme}:///an/absolute/path")
    return expand_home(path).absolute()


def _unsupported(url: str, part: str, supported: str) -> ConfigError:
    # Only the scheme is shown, since the rest may hold a password.
    scheme = re.match(r"[a-z][a-z0-9+]{0,19}://", url)
    cause = f"starts with {scheme[0]} and is not supported" if scheme else "is malformed"
    return ConfigError(f"The {part} URL {cause}.", remedy=f"Use {supported}.")
