"""The last step of changing the key: nothing stays sealed with an old one."""

from __future__ import annotations

from fabric.api.assembly import directory_log
from fabric.api.parts import open_parts
from fabric.api.settings import Settings
from fabric.runtime.resealing import Resealer
from fabric.store.catalog import Catalog
from fabric.store.keys import Tally


async def reseal(settings: Settings, *, dry_run: bool) -> tuple[str, Tally]:
    """The current key's id, and what became of each value that had another."""
    async with open_parts(settings) as parts:
        where = parts.database, parts.keyring, settings.namespace
        tally = await Resealer(*where, host="").reseal(dry_run=dry_run)
        tally.update(await Catalog(*where).reseal(dry_run=dry_run))
        tally["resealed"] += await (await directory_log(settings, parts)).reseal(dry_run=dry_run)
        return parts.keyring.current.id, tally
