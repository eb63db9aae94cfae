"""A program's place in the mesh."""

from __future__ import annotations

import asyncio
import typing
import uuid
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from fabric.api.handle import Handle
from fabric.base.clock import Duration, seconds
from fabric.base.errors import ConfigError
from fabric.contracts import pb
from fabric.contracts.names import check_slug, entity_id_for, new_entity_id
from fabric.contracts.schema import Schema, schema_of
from fabric.runtime.entity import MESH, State
from fabric.runtime.status import Status, status_of

if TYPE_CHECKING:
    from fabric.directory import View
    from fabric.runtime.mesh import Mesh
    from fabric.runtime.outcomes import Outcomes
    from fabric.runtime.submitter import Submitter
    from fabric.runtime.worker import Worker

EntityId = str | uuid.UUID
Deadline = Duration | datetime


class Directory:
    """Who is here, as this node has heard it. Both calls answer from memory."""

    def __init__(self, view: View) -> None:
        self._view = view

    def snapshot(self) -> pb.ClusterSnapshot:
        """All nodes, processors and capacities, with those that have lapsed but are not yet swept."""
        return self._view.snapshot()

    def eligible(
        self,
        type: type[Message] | str = "",
        fingerprint: str = "",
        capability: str = "",
        payload_bytes: int = 0,
    ) -> list[pb.ProcessorAdvertisement]:
        """The live replicas that match and have room. A class stands for its name and its fingerprint."""
        if not isinstance(type, str):
            type, fingerprint = schema_of(type()).identity
        return self._view.eligible(type, fingerprint, capability, payload_bytes)


class Node:
    """Get one from `fabric.connect`."""

    def __init__(
        self, mesh: Mesh, submitter: Submitter, outcomes: Outcomes, view: View, worker: Worker | None
    ) -> None:
        self._worker = worker
        self._mesh = mesh
        self._submitter = submitter
        self._outcomes = outcomes
        self.directory = Directory(view)

    def __repr__(self) -> str:
        return f"Node({self.id!r}, namespace={self.namespace!r})"

    @property
    def id(self) -> str:
        """The node's name, with a number added if another live node has the same."""
        return self._mesh.host.identity.node_id

    @property
    def namespace(self) -> str:
        return self._mesh.topics.namespace

    @property
    def ready(self) -> bool:
        """Whether it has the broker and the store, and each of its processors consumes or is paused."""
        mesh = self._mesh
        return mesh.broker.connected and mesh.host.in_touch and (self._worker is None or self._worker.ready)

    async def call(
        self,
        message: Message,
        *,
        id: EntityId | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        timeout: Duration | None = None,
        wait: bool = False,
    ) -> Any:
        """Submit the message, and wait for its result. `timeout` ends only the wait."""
        timeout_s = None if timeout is None else seconds(timeout, "timeout")
        schema, entity_id = schema_of(message), new_entity_id() if id is None else entity_id_for(id)
        reply = self._outcomes.listen(entity_id)
        try:
            with self._mesh.tracer.submitting("call", schema.type_name, entity_id):
                is_new = await self._submit(message, schema, entity_id, to, deadline, wait)
                return await self._outcomes.result(entity_id, timeout_s, schema, reply if is_new else None)
        finally:
            self._outcomes.unlisten(entity_id, reply)

    async def submit(
        self,
        message: Message,
        *,
        id: EntityId | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        timeout: Duration | None = None,
        wait: bool = False,
    ) -> Handle:
        """Record the message durably, and return without waiting for it to run.

        `id` makes the submission safe to repeat. `to` names a processor. `deadline` ends the entity.
        `timeout` is the default for the handle's `result`. `wait` accepts work that has no processor yet.
        """
        timeout_s = None if timeout is None else seconds(timeout, "timeout")
        schema, entity_id = schema_of(message), new_entity_id() if id is None else entity_id_for(id)
        with self._mesh.tracer.submitting("submit", schema.type_name, entity_id):
            is_new = await self._submit(message, schema, entity_id, to, deadline, wait)
        return Handle(self, entity_id, schema, timeout_s, joined=not is_new)

    def handle(self, id: EntityId) -> Handle:
        """The handle of an id, as it was given to `submit` or as a handle shows it."""
        return Handle(self, entity_id_for(id))

    async def entities(
        self,
        *,
        state: State | None = None,
        reason: str | None = None,
        processor: str | None = None,
        newest_first: bool = False,
    ) -> AsyncGenerator[Status]:
        """The status of each retained entity that matches, in the order of their submission."""
        states = typing.get_args(State)
        if state is not None and state not in states:
            raise ConfigError(f"state={state!r} is not valid.", remedy=f"Pass one of {', '.join(states)}.")
        # A queued row shows as waiting while its processor is away.
        stored = [each for each in states if state in (None, each) or (each, state) == ("queued", "waiting")]
        name = processor and _processor_name(processor)
        async for found in self._mesh.ledger.scan(MESH, stored, name, newest_first=newest_first):
            for entity in found:
                status = await status_of(self._mesh, entity)
                if state in (None, status.state) and reason in (None, status.reason):
                    yield status
            await asyncio.sleep(0)

    async def redrive(self, id: EntityId, *, to: str | None = None) -> Handle:
        """Run a dead letter again, as a new entity that names it. Repeating this gives the same entity."""
        return Handle(self, await self._submitter.redrive(entity_id_for(id), _processor_name(to)))

    async def _submit(
        self,
        message: Message,
        schema: Schema,
        entity_id: str,
        to: str | None,
        deadline: Deadline | None,
        wait: bool,
    ) -> bool:
        deadline_ns = None
        if isinstance(deadline, datetime):
            if deadline.utcoffset() is None:
                raise ConfigError(
                    f"The deadline {deadline} has no time zone.", remedy="Add one, or pass a duration."
                )
            deadline_ns = round(deadline.timestamp() * 1e6) * 1000
        elif deadline is not None:
            deadline_ns = self._mesh.clock.now_ns() + round(
                min(max(seconds(deadline, "deadline"), 0), 1e12) * 1e9
            )
        return await self._submitter.submit(
            message, schema, entity_id, _processor_name(to), deadline_ns, wait=wait
        )


def _processor_name(to: str | None) -> str:
    return "" if to is None else check_slug(to, "processor name", 80)
