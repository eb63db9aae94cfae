"""Submits the soak's entities as it is given leave to, and remembers what it was told."""

from __future__ import annotations

import asyncio
import random
import uuid
from collections import defaultdict

import fabric
from benchmarks import job
from benchmarks.soaking.replica import Attempt, soak

PATIENCE_S = 120
_PAUSE_S = 0.2

Seen = Attempt | str
"""An entity's result, or the error that came in its place."""


def id_of(number: int) -> str:
    return str(uuid.UUID(int=number))


async def outcome(handle: fabric.Handle, timeout_s: float) -> Seen:
    try:
        done = await handle.result(timeout_s)
    except fabric.FabricError as error:
        return f"{error.code}: {error.message}"
    return Attempt(done.number, done.attempt, done.node)


class Caller:
    def __init__(self, node: fabric.Node, tasks: asyncio.TaskGroup, seed: int) -> None:
        self.seen: dict[int, Seen] = {}
        self.resubmissions = 0
        self._node = node
        self._tasks = tasks
        self._random = random.Random(seed)
        self._reached: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._window = asyncio.Semaphore(job.IN_FLIGHT)

    def release(self, numbers: range) -> None:
        for number in numbers:
            task = soak.Task(number=number, duration_s=self._random.uniform(0.05, 0.25), text=job.TEXT)
            self._tasks.create_task(self._call(task))

    async def reach(self, number: int) -> None:
        """Wait until that entity's turn comes. Each call before it gives up in the end, so it does."""
        await self._reached[number].wait()

    async def _call(self, task: soak.Task) -> None:
        async with self._window:
            self._reached[task.number].set()
            try:
                handle = await self._submit(task)
            except fabric.FabricError as error:
                self.seen[task.number] = f"refused with {error.code}: {error.message}"
            else:
                self.seen[task.number] = await outcome(handle, PATIENCE_S)

    async def _submit(self, task: soak.Task) -> fabric.Handle:
        """Once it is accepted it is never submitted again, since that would hide its loss."""
        for _ in range(round(PATIENCE_S / _PAUSE_S)):
            try:
                return await self._node.submit(task, id=id_of(task.number))
            except fabric.Unavailable:
                self.resubmissions += 1
                await asyncio.sleep(_PAUSE_S)
        return await self._node.submit(task, id=id_of(task.number))
