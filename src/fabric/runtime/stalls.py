"""Watches, from another thread, for an event loop that has stopped turning."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable

log = logging.getLogger("fabric.runtime")

EXIT_STALLED = 70


class StallWatch:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        warn_after_s: float,
        exit_after_s: float,
        holds_work: Callable[[], bool],
    ) -> None:
        self._loop = loop
        self._warn_after_s = warn_after_s
        self._exit_after_s = exit_after_s
        self._holds_work = holds_work
        self._stalled_s = 0.0

    async def run(self) -> None:
        # Steps are counted, and no clock is read, so a suspended process does not wake up to a stall.
        step_s = min(self._warn_after_s / 4, 1.0)
        warned = False
        while not self._loop.is_closed():
            if self._stalled_s == 0:
                warned = False
                self._stalled_s = step_s
                self._loop.call_soon_threadsafe(self._turned)
            else:
                self._stalled_s += step_s
            if self._stalled_s > self._warn_after_s and not warned:
                warned = True
                log.warning(
                    "%s has blocked the event loop for %.1f s. Await slow calls, or use a plain def.",
                    self._culprit(),
                    self._warn_after_s,
                )
            if self._stalled_s > self._exit_after_s and self._holds_work():
                log.critical(
                    "%s has blocked the event loop for %.0f s. Exiting, so that others take over its work.",
                    self._culprit(),
                    self._exit_after_s,
                )
                os._exit(EXIT_STALLED)
            await asyncio.sleep(step_s)

    def _turned(self) -> None:
        self._stalled_s = 0.0

    def _culprit(self) -> str:
        task = asyncio.current_task(self._loop)
        return task.get_name() if task else "A callback"
