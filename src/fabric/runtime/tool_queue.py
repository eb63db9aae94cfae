"""The one queue that all the tools of a worker id share.

No delivery waits here, so no tool can hold up another. A call starts at once if this replica has its tool,
in that version, healthy, not paused and with a free slot. Any other call is set aside: it is given a row if
it has none, and is acknowledged, and whichever replica of the tool first has room takes it from the ledger.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fabric.base.errors import InvalidEntity, NoProcessor
from fabric.base.tasks import Tasks
from fabric.broker.interface import Delivery, Message, Queue, Subscription
from fabric.broker.topics import Topics
from fabric.contracts.envelopes import read_envelope
from fabric.routing.candidates import remembered
from fabric.routing.disclosure import Disclosure
from fabric.runtime.backlog import Backlog
from fabric.runtime.courier import IN_LEDGER
from fabric.runtime.floor import Floor
from fabric.runtime.inlet import Inlet
from fabric.runtime.intake import Intake
from fabric.runtime.lane import Calling, Lane
from fabric.runtime.mesh import Mesh
from fabric.runtime.offers import offer_of
from fabric.runtime.processor import Processor

log = logging.getLogger("fabric.runtime")

PREFETCH = 32


def queues_of(topics: Topics, processor: Processor) -> dict[Queue, int]:
    """Those that a processor or a tool consumes, each with its prefetch."""
    if processor.tool_worker:
        return {topics.tool_calls(processor.tool_worker, processor.name): PREFETCH}
    return {topics.requests(processor.name, each.fingerprint): processor.slots for each in processor.schemas}


class ToolQueue:
    """It is consumed while any of its tools takes work."""

    def __init__(self, mesh: Mesh, calling: Calling, floor: Floor, disclosure: Disclosure) -> None:
        self._mesh = mesh
        self._calling = calling
        self._floor = floor
        self._disclosure = disclosure
        self._lanes: dict[str, _ToolLane] = {}
        self._inlets: dict[tuple[str, ...], Inlet] = {}
        """By tool, type and fingerprint."""
        self._stand_ins: dict[tuple[str, ...], Inlet] = {}
        """The same for those that only other replicas serve. The catalog bounds it."""
        self._consumer: Subscription | None = None
        self._switching = asyncio.Lock()
        self._tasks = Tasks()

    def lane_for(self, tool: Processor, inlets: Sequence[Inlet], state: Any) -> Lane:
        lane = _ToolLane(self, self._mesh, self._calling, self._floor, tool, inlets, state)
        self._lanes[tool.name] = lane
        self._inlets |= {(tool.name, *each.schema.identity): each for each in inlets}
        return lane

    async def follow_lanes(self) -> None:
        async with self._switching:
            is_wanted = any(lane.is_open for lane in self._lanes.values())
            if is_wanted and not self._consumer:
                topics, broker = self._mesh.topics, self._mesh.broker
                tools = [lane.processor for lane in self._lanes.values()]
                first, *others = (topics.tool_calls(each.tool_worker, each.name) for each in tools)
                for queue in others:
                    await broker.declare(queue)
                self._consumer = await broker.consume(first, self._receive, prefetch=PREFETCH)
            elif self._consumer and not is_wanted:
                consumer, self._consumer = self._consumer, None
                try:
                    await consumer.close()
                finally:
                    await self._tasks.close()

    def _receive(self, delivery: Delivery) -> None:
        route = _route_of(delivery.message)
        if not ((inlet := self._inlets.get(route)) and self._lanes[route[0]].start_now(inlet, delivery)):
            self._tasks.spawn(self._set_aside(route, delivery), "Setting a tool's call aside")

    async def _set_aside(self, route: tuple[str, ...], delivery: Delivery) -> None:
        mesh = self._mesh
        try:
            if IN_LEDGER not in delivery.message.properties:
                await self._record(route, delivery.message)
            delivery.ack()
            mesh.broker.publish(Message(mesh.topics.urgent(route[0]), b""))
        except Exception:
            log.exception("A delivery to '%s' could not be set aside.", route[0])
            await mesh.clock.sleep(mesh.tick_s, routine=True)
            delivery.nack()

    async def _record(self, route: tuple[str, ...], message: Message) -> None:
        mesh, name = self._mesh, route[0]
        inlet = self._inlets.get(route) or self._stand_ins.get(route)
        if inlet := inlet or await mesh.persist(self._stand_in, route):
            await Intake(mesh, inlet, message).record()
            return
        own = self._lanes.get(name)
        inlet = self._inlet(own.processor if own else replace(self._any_tool, name=name))
        refusal = NoProcessor(f"No tool '{name}' is known for this type.", remedy="Start it, and send again.")
        await Intake(mesh, inlet, message).reject(refusal, may_mismatch=own is not None)

    async def _stand_in(self, route: tuple[str, ...]) -> Inlet | None:
        """Enough of another replica's tool to admit a request on its terms. It never runs one."""
        catalog = self._mesh.catalog
        seen = next((each for each in await catalog.processors() if each[:3] == route), None)
        if seen is None or (schema := await catalog.schema(seen.type_name, seen.fingerprint)) is None:
            return None
        capabilities = remembered(seen).capabilities
        tool = replace(self._any_tool, name=seen.name, accepts=schema, capabilities=capabilities)
        return self._stand_ins.setdefault(route, self._inlet(tool))

    @property
    def _any_tool(self) -> Processor:
        return replace(next(iter(self._lanes.values())).processor, transforms=())

    def _inlet(self, tool: Processor) -> Inlet:
        return Inlet(self._mesh, tool, offer_of(self._mesh, tool), None, self._disclosure)


class _ToolLane(Lane):
    def __init__(
        self,
        queue: ToolQueue,
        mesh: Mesh,
        calling: Calling,
        floor: Floor,
        tool: Processor,
        inlets: Sequence[Inlet],
        state: Any,
    ) -> None:
        super().__init__(mesh, calling, floor, tool, inlets, state)
        self.refills = {}  # The backlog has whatever the broker loses.
        self.urgent = Backlog(mesh, tool, inlets, floor, self._fill_slots)
        self._queue = queue

    @property
    def is_open(self) -> bool:
        return self._is_open

    async def open(self) -> None:
        self._is_open = True
        await self._queue.follow_lanes()
        self.is_consuming = True
        self.urgent.expect()

    async def close(self) -> None:
        await super().close()
        await self._queue.follow_lanes()

    def start_now(self, inlet: Inlet, delivery: Delivery) -> bool:
        if is_next := self._may_start() and not self.urgent.comes_first:
            self._start(inlet, delivery)
        return is_next


def _route_of(message: Message) -> tuple[str, ...]:
    """The tool, and the type and fingerprint if the bytes have them."""
    tool = message.topic.rpartition("/")[2]
    with suppress(InvalidEntity):
        schema = read_envelope(message.payload).schema
        return tool, schema.type_name, schema.descriptor_fingerprint
    return (tool,)
