"""Background tasks that have an owner, so that none is leaked and no failure is silent."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fabric.base.clock import Clock
from fabric.base.errors import FabricError

log = logging.getLogger("fabric")


class Tasks:
    """Holds running tasks, logs their failures, and cancels what is left on `close`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, object], name: str) -> asyncio.Task[Any]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)


async def repeat(
    clock: Clock,
    period_s: float,
    step: Callable[[], Awaitable[object]],
    name: str,
    nudge: asyncio.Event | None = None,
    *,
    delay: bool = False,
) -> None:
    """Run `step` now (unless `delay`) and then each period, or sooner when nudged, until cancelled.

    Housekeeping must outlive an outage, so a failed step is logged (once, while it fails alike) and
    tried again in the next period.
    """
    nudge = nudge or asyncio.Event()
    last_failure = ""
    if delay:
        await clock.wait(nudge, period_s, routine=True)
    while True:
        nudge.clear()
        try:
            await step()
            last_failure = ""
        except Exception as error:
            if str(error) != last_failure:
                log.warning("%s failed: %s", name, error, exc_info=not isinstance(error, FabricError))
            last_failure = str(error)
        await clock.wait(nudge, period_s, routine=True)
