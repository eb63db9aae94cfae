"""What the tables need from a database. Their statements are written once, in portable SQL.

A statement names its parameters as `:name`, and reads the store's own clock, in seconds since the Unix
epoch, as `fabric_now()`. There are no transactions: each change is one conditional statement.
"""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any, Protocol

Row = tuple[Any, ...]
Parameters = Mapping[str, object]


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

    def write(self, sql: str, parameters: Parameters) -> Awaitable[list[Row]]:
        """The statement's rows, once it is on disk. Concurrent writes share a commit.

        A statement without RETURNING gives an empty row for each row that it changed.
        """
