"""`fabric migrate`"""

from __future__ import annotations

from fabric.api.parts import database_for, folder_of
from fabric.base.clock import Clock
from fabric.fronts.cli.invocation import Invocation
from fabric.store import state_folder


def migrate(cli: Invocation) -> None:
    """Create the store's tables, or bring them up to date. It needs no broker and no key."""
    settings = cli.settings()
    database = database_for(settings, Clock())
    if not settings.store.url:
        state_folder.prepare(folder_of(settings))

    async def open_and_close() -> None:
        await database.open()
        await database.close()

    cli.run(open_and_close())
    if cli.printer.as_json:
        cli.printer.json({"store": database.location, "up_to_date": True})
    else:
        cli.printer.line(f"The store {database.location} is up to date.")
