"""Acts on the rows whose wake time has come: a retry is due, or a deadline has passed. Every node does."""

from __future__ import annotations

import asyncio
import math

from fabric.base.clock import Clock, Timer
from fabric.base.tasks import repeat
from fabric.runtime import retries
from fabric.runtime.courier import Courier
from fabric.runtime.entity import Entity
from fabric.runtime.ledger import Ledger


class Waker:
    def __init__(self, ledger: Ledger, courier: Courier, clock: Clock) -> None:
        self._ledger = ledger
        self._courier = courier
        self._clock = clock
        self._nudge = asyncio.Event()
        self._alarm: Timer | None = None
        self._alarm_at = math.inf

    async def run(self, tick_s: float) -> None:
        """The tick finds the wake times that other nodes have set."""
        try:
            await repeat(self._clock, tick_s, self._wake_due, "Waking entities", self._nudge)
        finally:
            self._set_alarm(math.inf)

    def expect(self, in_s: float) -> None:
        """Look at the ledger no later than that."""
        if (at := self._clock.monotonic() + in_s) < self._alarm_at:
            self._set_alarm(at)

    async def expire(self, entity: Entity) -> bool:
        ending = retries.expired(entity)
        if ended := await self._ledger.expire(entity, ending):
            self._courier.interruption(entity, ending)
        return ended

    async def _wake_due(self) -> None:
        self._set_alarm(math.inf)
        if due := await self._ledger.due():
            woken = await asyncio.gather(*map(self._wake, due))
            await self._courier.request_again(each for each, queued in zip(due, woken, strict=True) if queued)
        if (in_s := await self._ledger.next_wake_in_s()) is not None:
            self.expect(in_s)

    async def _wake(self, entity: Entity) -> bool:
        if entity.deadline is not None and await self.expire(entity):
            return False
        return await self._ledger.wake(entity)

    def _set_alarm(self, at: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, at
        if at < math.inf:
            self._alarm = self._clock.call_later(at - self._clock.monotonic(), self._nudge.set)
