"""The tests' servers and a Redis, each new and on loopback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.harness.running import scratch
from tests.servers.nats import NatsServer
from tests.servers.postgres import PostgresServer
from tests.servers.process import Server, program


class RedisServer(Server):
    """It keeps an append-only file, and syncs it each second."""

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def command(self) -> list[object]:
        settings = ["--appendonly", "yes", "--appendfsync", "everysec", "--save", ""]
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, *settings]


@contextmanager
def nats_and_postgres() -> Iterator[tuple[Path, NatsServer, PostgresServer]]:
    """With their default settings, so each commit is synced."""
    with installed(), scratch() as folder, NatsServer(folder) as nats, PostgresServer() as postgres:
        yield folder, nats, postgres


@contextmanager
def installed() -> Iterator[None]:
    """A missing server skips a test, and ends a benchmark."""
    try:
        yield
    except pytest.skip.Exception as missing:
        raise SystemExit(f"This benchmark cannot run: {missing.msg}.") from None
