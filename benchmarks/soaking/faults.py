"""The faults. Each strikes while handlers run, mends itself, and returns how many claims it caught."""

from __future__ import annotations

import asyncio
import itertools
import random
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

from benchmarks.harness.mesh import Mesh
from benchmarks.harness.processes import Process, Program
from tests.servers.process import Server

T = TypeVar("T")

_POLL_S = 0.05


async def until(measure: Callable[[], Awaitable[T]], within_s: float) -> T:
    """Its first value that is true, or else its last."""
    give_up_at = time.monotonic() + within_s
    while not (value := await measure()) and time.monotonic() < give_up_at:  # noqa: ASYNC110 (it is SQL)
        await asyncio.sleep(_POLL_S)
    return value


class Replicas:
    """Each start has a name of its own, so a result says which process made it."""

    def __init__(self, mesh: Mesh, stack: ExitStack) -> None:
        self.live: dict[str, Process] = {}
        self.program = Program("soaking.replica", mesh.folder)
        self._stack = stack
        self._starts = itertools.count(1)

    def add(self) -> None:
        name = f"replica{next(self._starts)}"
        self.live[name] = self._stack.enter_context(self.program.worker(name))


class Faults:
    def __init__(self, mesh: Mesh, replicas: Replicas, seed: int) -> None:
        self._mesh = mesh
        self._replicas = replicas
        self._random = random.Random(seed)
        # A crash, and then an orderly stop. PostgreSQL's SIGQUIT leaves it to recover from its log.
        self._broker_signals = itertools.cycle((signal.SIGKILL, signal.SIGTERM))
        self._database_signals = itertools.cycle((signal.SIGQUIT, signal.SIGINT))
        self.kinds: dict[str, Callable[[], Awaitable[int]]] = {
            "replica killed": self._kill,
            "replica frozen": self._freeze,
            "broker restarted": lambda: self._restart(mesh.nats, next(self._broker_signals)),
            "database restarted": lambda: self._restart(mesh.postgres, next(self._database_signals)),
        }

    def plan(self, rounds: int) -> list[str]:
        return self._random.sample([*self.kinds] * rounds, len(self.kinds) * rounds)

    async def _kill(self) -> int:
        name = await self._victim()
        self._replicas.live.pop(name).kill()
        claims = await self._claims(name)
        await asyncio.to_thread(self._replicas.add)
        return claims

    async def _freeze(self) -> int:
        name = await self._victim()
        self._replicas.live[name].send_signal(signal.SIGSTOP)
        claims = await self._claims(name)
        burial = "SELECT 1 FROM nodes WHERE id = $1 AND expires_at IS NULL"
        is_buried = await until(lambda: self._mesh.query(burial, name), within_s=60)
        # Some thaw as their claims are being freed, and some after others have finished their work.
        await asyncio.sleep(self._random.uniform(0, 1) ** 3)
        self._replicas.live[name].send_signal(signal.SIGCONT)
        return claims if is_buried else 0

    async def _restart(self, server: Server, stop_signal: signal.Signals) -> int:
        claims = await until(lambda: self._claims(*self._replicas.live), within_s=10)
        server.stop_signal = stop_signal
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(self._random.uniform(0, 5))
        await asyncio.to_thread(server.start)
        return claims

    async def _victim(self) -> str:
        """A replica, as soon as it runs something."""
        name = self._random.choice([*self._replicas.live])
        await until(lambda: self._claims(name), within_s=10)
        return name

    async def _claims(self, *nodes: str) -> int:
        return await self._mesh.count("state = 'running' AND node = ANY($1)", nodes)
