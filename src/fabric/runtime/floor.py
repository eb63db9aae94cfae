"""The work that a node has in hand, over all of its processors."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fabric.runtime.attempt import Attempt
from fabric.runtime.entity import EntityKey


class Job:
    """One delivery, from getting a slot to having its outcome stored. It has a key before it has a claim."""

    __slots__ = ("attempt", "has_slot", "key", "task")

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.has_slot = True
        self.key: EntityKey | None = None
        self.attempt: Attempt | None = None


class Floor:
    """Holds the jobs, and clears the floor for an entity that is suspected of killing its process."""

    def __init__(self) -> None:
        self.jobs: set[Job] = set()
        self.on_reopen: list[Callable[[], None]] = []
        self.suspects = 0
        """While there are any, no new job may start."""
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    def leave(self, job: Job) -> None:
        self.jobs.discard(job)
        if self.suspects:
            self._changed.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Enter once every other job has left, or is waiting here too."""
        self.suspects += 1
        self._changed.set()
        try:
            async with self._turn:
                while len(self.jobs) > self.suspects:
                    self._changed.clear()
                    await self._changed.wait()
                yield
        finally:
            self.suspects -= 1
            for reopen in self.on_reopen:
                reopen()
