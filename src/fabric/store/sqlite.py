"""SQLite in write-ahead mode, with every commit synced and concurrent writes committed together.

A group of writes runs from BEGIN to COMMIT without yielding, so a handler that blocks the loop never does so
with the write lock held. While commits are quick, a group runs on the loop, where it costs least. When the
disk is slow, or another process has the lock, it runs in a thread.
"""

from __future__ import annotations

import asyncio
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, FabricError, Unavailable
from fabric.base.locks import locked
from fabric.store.database import Groupable, Parameters, Row, Taken, closed
from fabric.store.migrations import SQLITE as MIGRATIONS
from fabric.store.sqlite_runs import LENGTHS, run_together
from fabric.store.state_folder import disk_error

_MAX_GROUP = 512
_QUICK_COMMIT_S = 0.001
_BUSY_TIMEOUT_MS = 10_000
_OLDEST_SQLITE = (3, 35)

_Write = tuple[str | Groupable, Parameters, "asyncio.Future[list[Row]]"]
_Results = list[list[Row] | Exception]

_openers: dict[SqliteDatabase, tuple[str, int]] = {}
"""The file of each open store, and the process that opened it."""


class SqliteDatabase:
    """The file at `path`, or a store in memory if that is None."""

    def __init__(self, path: Path | None, clock: Clock) -> None:
        self.location = str(path or "memory")
        self.lock_folder = path.with_name(f"{path.name}-hosts") if path else None
        self._path = path
        self._clock = clock
        self._connections: list[sqlite3.Connection] = []
        self._pending: list[_Write] = []
        self._idle = asyncio.Event()
        self._idle.set()
        self._commit_s = 0.0
        self._thread = ThreadPoolExecutor(1, "fabric-sqlite")
        self._is_open = False
        self._is_sibling = False

    async def open(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise ConfigError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and fabric needs 3.35 or newer.",
                remedy="Use a newer build of Python.",
            )
        self._loop = asyncio.get_running_loop()
        if self._path:
            _openers[self] = (_uninherited(self._path), os.getpid())
        try:
            if self.lock_folder is None or self._is_sibling:
                self._connect()
            else:
                self.lock_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Switching to write-ahead mode fails, and does not wait, if two processes try at once.
                async with locked(self.lock_folder / "setup", 30):
                    await self._loop.run_in_executor(self._thread, self._connect)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise disk_error(error, self.location) from None
            if isinstance(error, sqlite3.Error):
                raise self._translate(error) from None
            raise
        self._is_open = True

    async def close(self) -> None:
        self._is_open = False
        await self._idle.wait()
        self._thread.shutdown()
        while self._connections:
            self._connections.pop().close()
        _openers.pop(self, None)

    def sibling(self) -> SqliteDatabase | None:
        if self._path is None:
            return None
        sibling = SqliteDatabase(self._path, self._clock)
        sibling._is_sibling = True
        return sibling

    async def read(self, sql: str, parameters: Parameters) -> list[Row]:
        if not self._is_open:
            raise closed()
        try:
            return self._reader.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def write(self, sql: str | Groupable, parameters: Parameters) -> asyncio.Future[list[Row]]:
        if not self._is_open:
            raise closed()
        done: asyncio.Future[list[Row]] = self._loop.create_future()
        self._pending.append((sql, parameters, done))
        if self._idle.is_set():
            self._idle.clear()
            # Two turns of the loop, so that a finish and the claim that fills its slot share a commit.
            self._loop.call_soon(self._loop.call_soon, self._flush)
        return done

    def _flush(self) -> None:
        group, self._pending = self._pending[:_MAX_GROUP], self._pending[_MAX_GROUP:]
        if self._path is None or self._commit_s < _QUICK_COMMIT_S:
            results = self._commit(group, may_wait=False)
            if results is not None:
                self._settle(group, results)
                return
        committing = self._loop.run_in_executor(self._thread, lambda: self._commit(group, may_wait=True))
        committing.add_done_callback(lambda done: self._settle(group, done.result() or []))

    def _settle(self, group: list[_Write], results: _Results) -> None:
        for (_, _, done), result in zip(group, results, strict=True):
            if done.cancelled():
                continue
            if isinstance(result, Exception):
                done.set_exception(self._translate(result))
            else:
                done.set_result(result)
        if self._pending:
            self._loop.call_soon(self._flush)
        else:
            self._idle.set()

    def _commit(self, group: list[_Write], *, may_wait: bool) -> _Results | None:
        """Each write's rows or error, or None if the lock is taken and waiting is not allowed."""
        writer = self._writer
        results: _Results = []
        try:
            if not self._begin(may_wait=may_wait):
                return None
            for statement, run in groupby(group, itemgetter(0)):
                results += self._run(statement, [parameters for _, parameters, _ in run])
            started_at = time.perf_counter()
            writer.commit()
            # A moving average, in which one checkpoint does not look like a slow disk.
            took_s = min((time.perf_counter() - started_at) / (1 + len(group) / 16), 4 * _QUICK_COMMIT_S)
            self._commit_s += (took_s - self._commit_s) / 8
        except (sqlite3.Error, MemoryError) as error:
            writer.rollback()
            return [error] * len(group)
        return results

    def _run(self, statement: str | Groupable, writes: list[Parameters]) -> _Results:
        if isinstance(statement, str):
            return [self._execute(statement, each) for each in writes]
        results: _Results = []
        for length in LENGTHS if statement.stands_alone else ():
            while len(part := writes[len(results) : len(results) + length]) == length:
                together = run_together(self._writer, statement, part)
                results += together or [self._execute(statement.sql, each) for each in part]
        return results + [self._execute(statement.sql, each) for each in writes[len(results) :]]

    def _execute(self, sql: str, parameters: Parameters) -> list[Row] | Exception:
        try:
            cursor = self._writer.execute(sql, parameters)
            return cursor.fetchall() or [()] * cursor.rowcount
        except (sqlite3.Error, ValueError, OverflowError) as error:
            if not self._writer.in_transaction:
                raise  # A full disk rolls back the writes before it too.
            return error

    def _begin(self, *, may_wait: bool) -> bool:
        try:
            self._writer.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if not may_wait:
                return False
            self._writer.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
            try:
                self._writer.execute("BEGIN IMMEDIATE")
            finally:
                self._writer.execute("PRAGMA busy_timeout = 0")
        return True

    def _connect(self) -> None:
        if self._path and not self._path.exists():
            # SQLite gives its other files the mode of this one. Closing any descriptor of a file drops
            # the process's locks on it, so an existing file must not be opened here.
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        self._writer = self._new_connection()
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute("PRAGMA foreign_keys = ON")
        self._writer.execute("PRAGMA journal_size_limit = 16777216")
        if not self._is_sibling:
            self._migrate()
        self._writer.execute("PRAGMA busy_timeout = 0")
        self._reader = self._new_connection() if self._path else self._writer

    def _new_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path or ":memory:",
            timeout=_BUSY_TIMEOUT_MS / 1000,
            isolation_level=None,
            check_same_thread=False,
        )
        self._connections.append(connection)
        connection.create_function("fabric_now", 0, self._clock.now)
        connection.create_function("fabric_now_ms", 0, lambda: self._clock.now_ns() // 10**6)
        connection.execute("PRAGMA temp_store = MEMORY")
        return connection

    def _migrate(self) -> None:
        writer = self._writer
        version = writer.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise ConfigError(
                f"The store {self.location} has format {version}, from a newer version of fabric; "
                f"this one knows formats up to {len(MIGRATIONS)}.",
                remedy="Upgrade fabric, or use another state folder.",
            )
        writer.execute("PRAGMA journal_mode = WAL")
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            writer.execute("BEGIN IMMEDIATE")
            for statement in statements:
                writer.execute(statement)
            writer.execute(f"PRAGMA user_version = {number}")
            writer.commit()

    def _translate(self, error: BaseException) -> BaseException:
        """SQLite's error as ours. A mistake in a statement is a bug, and stays as it is."""
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_UNIQUE:
            return Taken(str(error))
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in _FAULTS:
            return error
        kind, cause, remedy = _FAULTS[code]
        return kind(f"The store {self.location} cannot be used: {cause} ({error}).", remedy=remedy)


def _uninherited(path: Path) -> str:
    """The file's real name, unless this process is a fork of one that had it open.

    A fork inherits SQLite's memory of its locks and not the locks, so it would take none. The parent would
    then delete the write-ahead log as it closes, and with it all that the child commits.
    """
    file = os.path.realpath(path)
    if any(opened == file and pid != os.getpid() for opened, pid in _openers.copy().values()):
        raise ConfigError(
            f"The store {file} was open when this process was forked, so SQLite cannot lock it here.",
            remedy="Fork while no node is open, or use multiprocessing's start method `spawn`.",
        )
    return file


_MAKE_WRITABLE = "Make it writable, or set FABRIC_STATE_DIR to a folder that is."
_RESTORE = "Restore it from a backup, or move the state folder away to start afresh."
_FAULTS: dict[int, tuple[type[FabricError], str, str]] = {
    sqlite3.SQLITE_FULL: (Unavailable, "the disk is full", "Free some space and try again."),
    sqlite3.SQLITE_IOERR: (Unavailable, "the disk is full or failing", "Check the disk and try again."),
    sqlite3.SQLITE_READONLY: (Unavailable, "it is read-only", _MAKE_WRITABLE),
    sqlite3.SQLITE_CANTOPEN: (Unavailable, "it is read-only, or not a file", _MAKE_WRITABLE),
    sqlite3.SQLITE_BUSY: (Unavailable, "another process holds its lock", "Resume or end that process."),
    sqlite3.SQLITE_PROTOCOL: (Unavailable, "its locks are contended", "Try again."),
    sqlite3.SQLITE_CORRUPT: (ConfigError, "it is damaged", _RESTORE),
    sqlite3.SQLITE_NOTADB: (ConfigError, "it is damaged, or no database", _RESTORE),
}
