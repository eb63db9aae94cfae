"""What the tables need from a database. Their statements are written once, in portable SQL.

A statement names its parameters as `:name`, and reads the store's own clock, in seconds since the Unix
epoch, as `fabric_now()`, or in whole milliseconds as `fabric_now_ms()`. There are no transactions: each
change is one conditional statement.
"""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from fabric.base.errors import Unavailable

Row = tuple[Any, ...]
Parameters = Mapping[str, object]

LOCKED = "/* locked */"
"""After a SELECT inside a write: the rows that it found cannot change before the write commits."""

CLAIMED = "/* claimed */"
"""The same, for rows that the write's trigger will change."""

ONE_PLAN = "/* one plan */"
"""In a frequent statement whose best plan is the same for any values and any size: a server may keep it."""

LAST_EVENT = """(SELECT coalesce(max(sequence), 0) FROM events
    WHERE events.namespace = :namespace AND end_byte > 0)"""
LAST_EVENT_BYTE = """coalesce((SELECT end_byte FROM events
    WHERE events.namespace = :namespace AND end_byte > 0 ORDER BY sequence DESC LIMIT 1), 0)"""
LAST_REVISION = "(SELECT coalesce(max(sequence), 0) FROM changes WHERE changes.namespace = :namespace)"
"""In a write of one row: the end of a log, to which no other write adds before this one commits."""


class Taken(Exception):
    """A write would have broken a unique index, and so changed nothing."""


class Groupable(NamedTuple):
    """A frequent write, of which a server may run many as one statement.

    It is an UPDATE with no WHERE among its changes, or an INSERT of one row, which it gives as `VALUES (...)`
    or as `SELECT ... WHERE ...`, perhaps with `ON CONFLICT DO NOTHING`. Either may end in RETURNING.
    Of the writes in a group that hit the same row, only one takes effect.
    """

    sql: str
    key: tuple[str, ...] = ("namespace", "owner", "id")
    """The table's unique columns. Each write has parameters of these names, which say what row it is for."""
    stands_alone: bool = False
    """It reads nothing that others of its group write, and no trigger follows it. SQLite groups only such."""


class Database(Protocol):
    """One event loop's connection. Every call fails with `Unavailable` when the store does."""

    @property
    def location(self) -> str:
        """Where the store is, for messages. It holds no credential."""

    @property
    def lock_folder(self) -> Path | None:
        """A folder that every user of the store shares, if they all run on one machine."""

    async def open(self) -> None:
        """Connect, and bring the tables up to date."""

    async def close(self) -> None:
        """Commit the writes that are pending, and disconnect."""

    def sibling(self) -> Database | None:
        """An unopened second connection, for another thread. A store in memory has none."""

    async def read(self, sql: str, parameters: Parameters) -> list[Row]: ...

    def write(self, sql: str | Groupable, parameters: Parameters) -> Awaitable[list[Row]]:
        """The statement's rows, once it is on disk. Concurrent writes share a commit.

        A statement without RETURNING gives one row, with no meaning, for each row that it changed.
        """


def closed() -> Unavailable:
    return Unavailable("The node is closed.", remedy="Use it inside its `fabric.connect` block.")
