"""Runs a connection's callbacks on the loop: in order, apart from their cause and from each other."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable
from typing import Any, TypeVar

log = logging.getLogger("fabric.broker")

T = TypeVar("T")


class Inbox:
    def __init__(self) -> None:
        self.size_bytes = 0
        self._calls: list[tuple[Callable[[Any], None], Any]] = []
        # By default a callback would see its publisher's context variables, which no real broker carries.
        self._context = contextvars.copy_context()

    def put(self, callback: Callable[[T], None], argument: T, size_bytes: int = 0) -> None:
        if not self._calls:
            asyncio.get_running_loop().call_soon(self._run, context=self._context)
        self._calls.append((callback, argument))
        self.size_bytes += size_bytes

    def _run(self) -> None:
        # What these calls cause waits for the next turn, so that an endless nack cannot starve the loop.
        calls, self._calls, self.size_bytes = self._calls, [], 0
        for callback, argument in calls:
            try:
                callback(argument)
            except (Exception, asyncio.CancelledError):
                log.exception("A broker callback failed")
