"""Threads for code that blocks."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any

Returned = tuple[Any, BaseException | None]
"""A call's value, or what it raised. A future cannot carry every exception."""


class Threads:
    """A thread for each call that is under way, kept for later calls. The caller bounds their number.

    Unlike the standard pool's, they are daemons, so a handler that never returns cannot keep a process alive.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._started = self._busy = 0

    def call(self, function: Callable[..., Any], *arguments: object) -> asyncio.Future[Returned]:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        done: asyncio.Future[Returned] = loop.create_future()

        def deliver(returned: Returned) -> None:
            self._busy -= 1
            if not done.cancelled():
                done.set_result(returned)

        def work() -> None:
            try:
                returned: Returned = context.run(function, *arguments), None
            except BaseException as error:  # noqa: BLE001 (the caller settles it)
                returned = None, error
            with contextlib.suppress(RuntimeError):  # The loop is closed, so nobody waits.
                loop.call_soon_threadsafe(deliver, returned)

        self._busy += 1
        if self._busy > self._started:
            threading.Thread(target=self._serve, name=f"{self._name}-{self._busy}", daemon=True).start()
            self._started += 1
        self._calls.put(work)
        return done

    def close(self) -> None:
        for _ in range(self._started):
            self._calls.put(None)

    def _serve(self) -> None:
        while work := self._calls.get():
            work()
            del work  # An idle thread should not hold on to the last request.
