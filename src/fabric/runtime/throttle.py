"""Holds a processor to its limits, over all replicas.

An entity that may not start gives up its slot and waits in the ledger, under the name of the limit that is in
its way. So one busy key holds up no other. Whoever makes room under a limit wakes the first that wait for it,
and a sweep makes up for a replica that died before it could.
"""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import Message

from fabric.base.tasks import repeat
from fabric.contracts.schema import Schema
from fabric.runtime.entity import Entity
from fabric.runtime.limits import Limit, interval_s
from fabric.runtime.lines import digest_of, value_at
from fabric.runtime.records import PAGE

if TYPE_CHECKING:
    from fabric.runtime.mesh import Mesh
    from fabric.runtime.processor import Processor

_NEAR_S = 0.25
"""Under a rate for all, a start that is no further off is waited for in the slot. That costs less."""
_LATE_S = 0.05
"""A rate per key keeps no slot from other keys. To keep its pace, it makes up for a wake up to this late."""
_INSTANT_S = 1e-4
_RARE_SWEEP_S = 30.0
_MAX_ALARMS = 10_000


class _Rule(NamedTuple):
    """Either `places`, or `interval_s` with the `slack_s` that a burst takes."""

    per: str
    places: int = 0
    interval_s: float = 0.0
    slack_s: float = 0.0

    @property
    def near_s(self) -> float:
        return _INSTANT_S if self.per else _NEAR_S

    @property
    def late_s(self) -> float:
        return _LATE_S if self.per else 0.0


class _Returners:
    """The parents here that wait to have a place under one limit again. Only the first asks the store."""

    def __init__(self) -> None:
        self.count = 0
        self.turn = asyncio.Lock()
        self.room_made = asyncio.Event()


class Ticket:
    """The limits that one entity falls under, each by its name: the rule's, and the digest of the key."""

    def __init__(self, queue: str, names: list[str]) -> None:
        self.queue = queue
        self.names = names
        self.start_over()

    def start_over(self) -> None:
        self.holder = os.urandom(16).hex()
        self.may_hold = False


class Throttle:
    def __init__(self, mesh: Mesh, processor: Processor, schemas: Sequence[Schema]) -> None:
        self.rules = _rules_of(processor.limits)
        self._mesh = mesh
        self._processor = processor.name
        # Places and rates are shared by all versions. Each version wakes its own, as only it can run them.
        self._queues = {each: f"{processor.name} {each.fingerprint[:16]} " for each in schemas}
        self._changed: set[str] = set()
        self._alarms: set[str] = set()
        self._resuming: dict[str, _Returners] = {}
        self._nudge = asyncio.Event()
        self._swept_at = self._tidied_at = -math.inf
        self._cursors = {queue: queue for queue in self._queues.values()}

    async def run(self) -> None:
        """With no limits it runs too, for what waits under one that has been lifted."""
        period_s = self._mesh.tick_s if self.rules else _RARE_SWEEP_S
        await repeat(
            self._mesh.clock, period_s, self._wake, f"The limits of '{self._processor}'", self._nudge
        )

    def ticket(self, schema: Schema, request: Message) -> Ticket:
        names = [
            f"{label} {digest_of(value_at(request, rule.per)) if rule.per else '*'}"
            for label, rule in self.rules.items()
        ]
        return Ticket(self._queues[schema], names)

    async def admit(self, ticket: Ticket, entity: Entity) -> bool:
        """True once it may start. Otherwise it is left waiting in the ledger."""
        mesh = self._mesh
        if (barrier := await mesh.persist(self._barrier, ticket, entity)) is None:
            return True
        await mesh.persist(lambda: mesh.ledger.hold(entity, "limit", ticket.queue + barrier))
        for name in ticket.names:
            self._recheck(name)
        return False

    def move_up(self, ticket: Ticket, claimed: Entity) -> None:
        """If it had waited, the next under that limit is now the first."""
        if claimed.awaits:
            self._recheck(claimed.awaits.removeprefix(ticket.queue))

    async def give_back(self, ticket: Ticket) -> None:
        if ticket.may_hold:
            await self._give_up_places(ticket)
            for name in ticket.names:
                if returners := self._resuming.get(name):
                    returners.room_made.set()
                self._recheck(name)

    async def take_again(self, ticket: Ticket) -> None:
        """For a parent that resumes. That is no new start, so no rate counts it."""
        barrier = next((name for name in ticket.names if name in self._resuming), None)
        barrier = barrier or await self._take_all_or_none(ticket)
        while barrier:
            barrier = await self._get_past(barrier, ticket)

    async def _get_past(self, name: str, ticket: Ticket) -> str | None:
        """Wait until that limit is not in its way, and name the one that then is, if any."""
        mesh, pause_s = self._mesh, 0.02
        returners = self._resuming.setdefault(name, _Returners())
        returners.count += 1
        try:
            async with returners.turn:
                while True:
                    returners.room_made.clear()
                    if (barrier := await self._take_all_or_none(ticket)) != name:
                        return barrier
                    await mesh.clock.wait(returners.room_made, pause_s, routine=True)
                    pause_s = min(2 * pause_s, mesh.tick_s)
        finally:
            returners.count -= 1
            if not returners.count:
                del self._resuming[name]
                self._recheck(name)

    async def _take_all_or_none(self, ticket: Ticket) -> str | None:
        """A parent must not sit on one place while it waits for another."""
        barrier = await self._mesh.persist(self._take_places, ticket)
        if barrier and barrier != ticket.names[0]:
            await self._give_up_places(ticket)
        return barrier

    async def _give_up_places(self, ticket: Ticket) -> None:
        await self._mesh.persist(self._mesh.permits.give_back, ticket.holder)
        ticket.start_over()

    async def _barrier(self, ticket: Ticket, entity: Entity) -> str | None:
        """The name of the limit that is in its way, if one is."""
        is_start = not entity.patience  # A parked parent that is woken only goes on.
        if entity.awaits is None:  # A newcomer goes behind those that wait.
            for name, rule in zip(ticket.names, self.rules.values(), strict=True):
                if (is_start or rule.places) and await self._mesh.ledger.limited(ticket.queue + name, 1):
                    return name
        barrier = await self._take_places(ticket)
        return await self._take_starts(ticket, entity) if is_start and not barrier else barrier

    async def _take_places(self, ticket: Ticket) -> str | None:
        for name, rule in zip(ticket.names, self.rules.values(), strict=True):
            if rule.places:
                ticket.may_hold = True
                if not await self._mesh.permits.take(self._shared(name), rule.places, ticket.holder):
                    return name
        return None

    async def _take_starts(self, ticket: Ticket, entity: Entity) -> str | None:
        permits, wait_s = self._mesh.permits, 0.0
        refunds: list[Callable[[], Awaitable[None]]] = []
        for name, rule in zip(ticket.names, self.rules.values(), strict=True):
            if not rule.places:
                ahead_s = rule.slack_s + rule.near_s
                late_s = rule.late_s if entity.awaits == ticket.queue + name else 0.0
                start = await permits.spend(self._shared(name), rule.interval_s, ahead_s, late_s)
                if start is None:
                    await asyncio.gather(*(refund() for refund in refunds))
                    return name
                refunds.append(partial(permits.refund, self._shared(name), rule.interval_s, start))
                wait_s = max(wait_s, start.ahead_s - rule.interval_s - rule.slack_s)
        if wait_s > _INSTANT_S:
            await self._mesh.clock.sleep(wait_s)
        return None

    def _recheck(self, name: str) -> None:
        self._changed.add(name)
        self._nudge.set()

    def _ring(self, name: str) -> None:
        self._alarms.discard(name)
        self._recheck(name)

    async def _wake(self) -> None:
        mesh, now = self._mesh, self._mesh.clock.monotonic()
        names, self._changed = self._changed, set()
        if now - self._swept_at >= mesh.tick_s * 0.9:
            self._swept_at = now
            for queue in self._cursors:
                names.update(await self._sweep(queue))
        await asyncio.gather(*(self._wake_for(name) for name in sorted(names) if name not in self._resuming))
        if self.rules and now - self._tidied_at >= _RARE_SWEEP_S:
            self._tidied_at = now
            await mesh.permits.tidy()

    async def _sweep(self, queue: str) -> list[str]:
        """The next page of the names under which anything waits."""
        names: list[str] = []
        while len(names) < PAGE:
            awaits = await self._mesh.ledger.next_limit(self._cursors[queue])
            if awaits is None or not awaits.startswith(queue):
                self._cursors[queue] = queue
                break
            self._cursors[queue] = awaits
            names.append(awaits.removeprefix(queue))
        return names

    async def _wake_for(self, name: str) -> None:
        mesh = self._mesh
        for queue in self._cursors:
            if await mesh.ledger.limited(queue + name, 1) and (room := await self._room(name)) > 0:
                first = [it for it in await mesh.ledger.limited(queue + name, room) if it.state == "waiting"]
                woken = await asyncio.gather(*map(mesh.ledger.release, first))
                await mesh.courier.request_again(
                    each for each, ours in zip(first, woken, strict=True) if ours
                )

    async def _room(self, name: str) -> int:
        """How many could start now. If a rate allows none, there is another look when it does."""
        permits = self._mesh.permits
        if (rule := self.rules.get(name.partition(" ")[0])) is None:
            return PAGE
        if rule.places:
            return rule.places - len(await permits.holders(self._shared(name)))
        ahead_s = max(await permits.spent_ahead_s(self._shared(name)), -rule.late_s)
        spare_s = rule.slack_s + rule.near_s - ahead_s
        if spare_s < 0 and name not in self._alarms and len(self._alarms) < _MAX_ALARMS:
            self._alarms.add(name)
            self._mesh.clock.call_later(rule.near_s / 2 - spare_s, partial(self._ring, name))
        return math.floor(spare_s / rule.interval_s) + 1

    def _shared(self, name: str) -> str:
        return f"{self._processor} {name}"


def _rules_of(limits: Iterable[Limit]) -> dict[str, _Rule]:
    """By a label that a change of the numbers keeps. Those per key come first, since they refuse the most."""
    rules: dict[str, _Rule] = {}
    for limit in sorted(limits, key=lambda each: not each.per):
        if limit.concurrency:
            other = rules.get(label := f"concurrency:{limit.per}")
            rules[label] = _Rule(
                limit.per, min(limit.concurrency, other.places) if other else limit.concurrency
            )
        if limit.rate:
            number = sum(each.per == limit.per and not each.places for each in rules.values())
            slack_s = (limit.burst - 1) * interval_s(limit)
            rules[f"rate{number or ''}:{limit.per}"] = _Rule(limit.per, 0, interval_s(limit), slack_s)
    return rules
