"""Feeds one processor from its queues, one entity to each free slot.

A free slot goes first to a parent that resumes, then to an entity with a priority, then to a delivery.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import Message as Payload

from fabric.base.current import Current, current
from fabric.base.errors import FabricError
from fabric.broker.interface import Delivery, Message, Subscription
from fabric.runtime.attempt import Attempt
from fabric.runtime.batches import Batcher
from fabric.runtime.courier import IN_LEDGER
from fabric.runtime.entity import Claim, EntityKey
from fabric.runtime.floor import Floor, Job
from fabric.runtime.inlet import Inlet
from fabric.runtime.intake import Intake
from fabric.runtime.mesh import Mesh
from fabric.runtime.outcomes import Outcomes
from fabric.runtime.processor import Function, Processor
from fabric.runtime.questions import announce
from fabric.runtime.refill import Refill
from fabric.runtime.retries import DEATHS_BEFORE_ALONE
from fabric.runtime.submitter import Submitter
from fabric.runtime.threads import Threads
from fabric.runtime.throttle import Throttle
from fabric.runtime.urgent import OutOfTurn, Urgent

log = logging.getLogger("fabric.runtime")


class Calling(NamedTuple):
    """What a handler needs to have children."""

    submitter: Submitter
    outcomes: Outcomes


class Lane:
    def __init__(
        self,
        mesh: Mesh,
        calling: Calling,
        floor: Floor,
        processor: Processor,
        inlets: Sequence[Inlet],
        state: Any,
    ) -> None:
        self.mesh = mesh
        self.calling = calling
        self.floor = floor
        self.processor = processor
        self.state = state
        self.in_flight = 0
        """Slots in use. A job gives up its slot when its handler returns, and then stores the outcome."""
        self.threads = Threads(f"fabric-{processor.name}")
        self.handler: Function = (
            Batcher(processor, self.threads, mesh.clock).run if processor.batch else processor.handler
        )
        self.is_async = processor.is_async or bool(processor.batch)
        self.takes_context = processor.takes_context or bool(processor.batch)
        self.refills = {each: Refill(mesh, processor, each.schema, self._has_room) for each in inlets}
        self.throttle = Throttle(mesh, processor, [each.schema for each in inlets])
        self.urgent = Urgent(mesh, processor, inlets, floor, self._fill_slots)
        self._slots = processor.slots
        self._jobs = 0
        """Those that are not suspended."""
        self._context = contextvars.copy_context()
        self._inbox: deque[tuple[Inlet, Delivery]] = deque()
        """The broker's prefetch bounds it."""
        self._resuming: deque[tuple[Job, asyncio.Future[None]]] = deque()
        self._consumers: list[Subscription] = []
        self._is_open = False
        self.is_consuming = False
        floor.on_reopen.append(self._fill_slots)

    async def open(self) -> None:
        if self.is_consuming:
            return
        self._is_open = True
        self.urgent.expect()
        for inlet, refill in list(self.refills.items())[len(self._consumers) :]:
            queue = self.mesh.topics.requests(self.processor.name, inlet.schema.fingerprint)
            self._consumers.append(
                await self.mesh.broker.consume(queue, partial(self._receive, inlet), prefetch=self._slots)
            )
            refill.connected()
        self.is_consuming = True

    async def close(self) -> None:
        """Take no more. What has a slot goes on, and the rest returns to the queue."""
        consumers, self._consumers = self._consumers, []
        self._is_open = self.is_consuming = False
        await asyncio.gather(*(each.close() for each in consumers))
        self._inbox.clear()

    def retire(self) -> None:
        """For one that is closed for good while its node runs on."""
        self.floor.on_reopen.remove(self._fill_slots)

    def take_up(self, keys: Iterable[EntityKey]) -> None:
        """Start these queued entities of its own schema now, whatever its slots and its queue say."""
        for inlet in (each for each in self.refills if each.schema is self.processor.accepts):
            for key in keys:
                self._start(inlet, OutOfTurn(key))

    def reconnected(self) -> None:
        # Most were on loan from a connection that is gone, but the new one may have delivered already.
        while self._inbox:
            self._inbox.pop()[1].nack()
        for refill in self.refills.values():
            refill.connected()

    async def suspend(self, job: Job, claim: Claim) -> bool:
        """Give up the slot and all permits. False if the claim is lost, as for `resume`."""
        mesh = self.mesh
        self._set_suspended(job, True)
        self.floor.share(job)
        self._free_slot(job)
        if job.ticket:
            await self.throttle.give_back(job.ticket)
        return await mesh.persist(lambda: mesh.ledger.note_suspended(claim, is_suspended=True))

    async def resume(self, job: Job, claim: Claim) -> bool:
        mesh = self.mesh
        if job.ticket:
            await self.throttle.take_again(job.ticket)
        self._resuming.append((job, seated := asyncio.get_running_loop().create_future()))
        self._fill_slots()
        await seated
        if not await mesh.persist(lambda: mesh.ledger.note_suspended(claim, is_suspended=False)):
            return False
        return claim.deaths < DEATHS_BEFORE_ALONE or await self._isolate(job, claim)

    def _has_room(self) -> bool:
        return self._may_start() and self.mesh.broker.connected

    def _may_start(self) -> bool:
        # Outcomes that the store refuses must not pile up without end.
        return (
            self.in_flight < self._slots
            and self._jobs < 2 * self._slots
            and self._is_open
            and not self.floor.suspects
        )

    def _receive(self, inlet: Inlet, delivery: Delivery) -> None:
        self._inbox.append((inlet, delivery))
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._resuming and self.in_flight < self._slots and not self.floor.suspects:
            job, seated = self._resuming.popleft()
            if not seated.done():
                seated.set_result(None)
                if job in self.floor.jobs:
                    self._set_suspended(job, False)
                    job.has_slot = True
                    self.in_flight += 1
        urgent = self.urgent
        while (self._inbox or urgent.comes_first) and self._may_start():
            if not urgent.comes_first:
                self._start(*self._inbox.popleft())
            elif taken := urgent.take():
                self._start(*taken)
            else:
                return

    def _start(self, inlet: Inlet, delivery: Delivery) -> None:
        job = Job()
        if isinstance(delivery, OutOfTurn):
            job.key = delivery.key
        self.floor.jobs.add(job)
        self.in_flight += 1
        self._jobs += 1
        # A slot is often filled by the job that left it, whose log fields and span must not carry over.
        job.task = asyncio.create_task(self._work(job, inlet, delivery), context=self._context.copy())

    def _free_slot(self, job: Job) -> None:
        self.in_flight -= job.has_slot
        job.has_slot = False
        self._fill_slots()

    def _set_suspended(self, job: Job, is_suspended: bool) -> None:
        self._jobs -= is_suspended - job.is_suspended
        self.floor.set_suspended(job, is_suspended)

    async def _work(self, job: Job, inlet: Inlet, delivery: Delivery) -> None:
        try:
            try:
                await self._serve(job, inlet, delivery)
            except Exception:
                # If there is a claim, the worker finds it unattended and hands it back.
                log.exception("A delivery to '%s' could not be served.", self.processor.name)
                await self.mesh.clock.sleep(self.mesh.tick_s, routine=True)
                delivery.nack()
            if job.ticket:  # A job that is cancelled before this loses its permits with the host's lease.
                await self.throttle.give_back(job.ticket)
        finally:
            if job.is_suspended:
                self._set_suspended(job, False)
            self.floor.leave(job)
            self._jobs -= 1
            self._free_slot(job)
            job.attempt = None  # They refer to each other, and the attempt to its request.

    async def _serve(self, job: Job, inlet: Inlet, delivery: Delivery) -> None:
        mesh = self.mesh
        message: Message | None = delivery.message
        if IN_LEDGER in delivery.message.properties:
            message = await mesh.persist(mesh.courier.fetch, delivery.message)
        if message is None:
            delivery.ack()
            return
        intake = Intake(mesh, inlet, message)
        try:
            if (request := intake.admit()) is None:
                request = await mesh.persist(intake.redeem)
        except FabricError as error:
            await intake.refuse(error)
            request = None
        claim = None
        if request is not None:
            job.key = intake.key
            if self.throttle.rules or inlet.approves_departure:
                claim = await self._claim_if_clear(job, intake, request)
            else:
                claim = await mesh.persist(intake.claim)
        delivery.ack()  # The ledger has it now, so no broker's timer runs against the handler.
        if claim is None or request is None:
            return

        if refill := self.refills.get(inlet):
            refill.claimed(claim, None if isinstance(delivery, OutOfTurn) else delivery.message)
        if claim.deadline is not None:
            mesh.waker.expect(claim.deadline - mesh.clock.now())
        current.set(about := Current(claim.key.id, claim.trace_id, claim.attempt, claim.processor))
        with mesh.tracer.processing(about, intake.header):
            job.attempt = attempt = Attempt(self, inlet, job, claim, intake.header)
            if claim.deaths < DEATHS_BEFORE_ALONE or await self._isolate(job, claim):
                returned = await attempt.start(request)
                if not job.is_alone:
                    self._free_slot(job)
                await attempt.finish(*returned)

    async def _claim_if_clear(self, job: Job, intake: Intake, request: Payload) -> Claim | None:
        """If it may not run now, it waits in the ledger, with no attempt spent."""
        mesh, inlet = self.mesh, intake.inlet
        if (entity := await mesh.persist(intake.queued)) is None:
            return None
        if inlet.approves_departure and entity.decided_by is None:
            if await mesh.persist(mesh.ledger.hold, entity, "approval"):
                await announce(mesh, entity.tree)
            return None
        job.ticket = self.throttle.ticket(inlet.schema, request)
        if not await self.throttle.admit(job.ticket, entity):
            return None
        claim = await mesh.persist(intake.claim)
        self.throttle.move_up(job.ticket, entity)
        return claim

    async def _isolate(self, job: Job, claim: Claim) -> bool:
        log.warning("Its process has died %d times, so nothing else starts here until it ends.", claim.deaths)
        await self.floor.clear_for(job)
        return await self.mesh.persist(self.mesh.ledger.note_alone, claim)
