"""Feeds one processor from its queue, one delivery to each free slot."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections import deque
from typing import Any

from google.protobuf.message import Message as Payload

from fabric.base.current import Current, current
from fabric.base.errors import FabricError
from fabric.broker.interface import Delivery, Message, Subscription
from fabric.runtime.attempt import Attempt
from fabric.runtime.courier import IN_LEDGER
from fabric.runtime.entity import Claim
from fabric.runtime.floor import Floor, Job
from fabric.runtime.intake import Intake
from fabric.runtime.mesh import Mesh
from fabric.runtime.processor import Processor
from fabric.runtime.refill import Refill
from fabric.runtime.retries import DEATHS_BEFORE_ALONE
from fabric.runtime.threads import Threads

log = logging.getLogger("fabric.runtime")


class Lane:
    def __init__(self, mesh: Mesh, floor: Floor, processor: Processor, state: Any) -> None:
        self.processor = processor
        self.state = state
        self.in_flight = 0
        """Slots in use. A job gives up its slot when its handler returns, and then stores the outcome."""
        self._jobs = 0
        self._context = contextvars.copy_context()
        self.refill = Refill(mesh, processor, lambda: self._may_start() and mesh.broker.connected)
        self.threads = Threads(f"fabric-{processor.name}")
        self._mesh = mesh
        self._floor = floor
        self._inbox: deque[Delivery] = deque()
        """The broker's prefetch bounds it."""
        self._consumer: Subscription | None = None
        self._is_open = False
        floor.on_reopen.append(self._fill_slots)

    @property
    def is_consuming(self) -> bool:
        return self._consumer is not None

    async def open(self) -> None:
        if self._consumer is None:
            processor = self.processor
            queue = self._mesh.topics.requests(processor.name, processor.accepts.fingerprint)
            self._is_open = True
            self._consumer = await self._mesh.broker.consume(
                queue, self._receive, prefetch=processor.concurrency
            )
            self.refill.connected()

    async def close(self) -> None:
        """Take no more. What has a slot goes on, and the rest returns to the queue."""
        consumer, self._consumer, self._is_open = self._consumer, None, False
        if consumer:
            await consumer.close()
        self._inbox.clear()

    def reconnected(self) -> None:
        self._inbox.clear()  # They were on loan from a connection that is gone.
        self.refill.connected()

    def _may_start(self) -> bool:
        slots = self.processor.concurrency
        # Outcomes that the store refuses must not pile up without end.
        return (
            self.in_flight < slots and self._jobs < 2 * slots and self._is_open and not self._floor.suspects
        )

    def _receive(self, delivery: Delivery) -> None:
        self._inbox.append(delivery)
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._inbox and self._may_start():
            job = Job()
            self._floor.jobs.add(job)
            self.in_flight += 1
            self._jobs += 1
            # A slot is often filled by the job that left it, whose log fields and span must not carry over.
            job.task = asyncio.create_task(
                self._work(job, self._inbox.popleft()), context=self._context.copy()
            )

    def _free_slot(self, job: Job) -> None:
        self.in_flight -= job.has_slot
        job.has_slot = False
        self._fill_slots()

    async def _work(self, job: Job, delivery: Delivery) -> None:
        try:
            await self._serve(job, delivery)
        except Exception:
            # If there is a claim, the worker finds it unattended and hands it back.
            log.exception("A delivery to '%s' could not be served.", self.processor.name)
            await self._mesh.clock.sleep(self._mesh.tick_s, routine=True)
            delivery.nack()
        finally:
            self._floor.leave(job)
            self._jobs -= 1
            self._free_slot(job)

    async def _serve(self, job: Job, delivery: Delivery) -> None:
        mesh = self._mesh
        message: Message | None = delivery.message
        if IN_LEDGER in delivery.message.properties:
            message = await mesh.persist(lambda: mesh.courier.fetch(delivery.message))
        if message is None:
            delivery.ack()
            return
        intake = Intake(mesh, self.processor, message)
        try:
            request = intake.admit()
        except FabricError as error:
            refusal = error
            mesh.meter.refused("delivery", error.code)
            await mesh.persist(lambda: intake.refuse(refusal))
            delivery.ack()
            return
        job.key = intake.key
        claim = await mesh.persist(intake.claim)
        delivery.ack()  # The ledger has it now, so no broker's timer runs against the handler.
        if claim is None:
            return

        self.refill.claimed(claim, delivery.message)
        if claim.deadline is not None:
            mesh.waker.expect(claim.deadline - mesh.clock.now())
        current.set(about := Current(claim.key.id, claim.trace_id, claim.attempt, claim.processor))
        with mesh.tracer.processing(about, intake.header):
            await self._attempt(job, claim, request)

    async def _attempt(self, job: Job, claim: Claim, request: Payload) -> None:
        mesh = self._mesh
        job.attempt = attempt = Attempt(mesh, self.processor, claim, self.state)
        if claim.deaths < DEATHS_BEFORE_ALONE:
            returned = await attempt.start(request, self.threads)
            self._free_slot(job)
            await attempt.finish(*returned)
            return
        async with self._floor.alone():
            if await mesh.persist(lambda: mesh.ledger.note_alone(claim)):
                await attempt.finish(*await attempt.start(request, self.threads))
