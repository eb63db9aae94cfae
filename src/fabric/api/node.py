"""A program's place in the mesh."""

from __future__ import annotations

import asyncio
import typing
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from fabric.api.handle import Handle
from fabric.base.clock import Duration, seconds
from fabric.base.errors import ConfigError, FabricError, InvalidEntity, PolicyDenied
from fabric.base.text import kind_of
from fabric.contracts import pb
from fabric.contracts.names import entity_id_for, new_entity_id
from fabric.contracts.schema import Schema, schema_of
from fabric.contracts.text import as_message, in_kind
from fabric.runtime.entity import MESH, EntityKey, State
from fabric.runtime.listing import statuses
from fabric.runtime.records import PAGE
from fabric.runtime.search import Wanted
from fabric.runtime.status import Status
from fabric.runtime.verdicts import redrive
from fabric.runtime.wishes import Deadline, Wishes, processor_name, wishes_from

if TYPE_CHECKING:
    from fabric.coordination.agents import Agents
    from fabric.coordination.board import Board
    from fabric.delegation.service import Delegation
    from fabric.directory import View
    from fabric.links.service import Links
    from fabric.runtime.caller import Caller
    from fabric.runtime.callers import Notary
    from fabric.runtime.mesh import Mesh
    from fabric.runtime.outcomes import Outcomes
    from fabric.runtime.submitter import Draft, Submitter
    from fabric.runtime.worker import Worker

EntityId = str | uuid.UUID


class Directory:
    """Who is here, as this node has heard it. Both calls answer from memory."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._lists = view.lists

    def snapshot(self) -> pb.ClusterSnapshot:
        """All nodes, processors and capacities, with those that have lapsed but are not yet swept."""
        return self._whole().snapshot()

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
        return self._whole().eligible(type, fingerprint, capability, payload_bytes)

    def _whole(self) -> View:
        if not self._lists:
            raise ConfigError(
                "This node does not keep the whole directory, since `cluster.listing` is off.",
                remedy="Turn it on for this process, or use `fabric nodes`.",
            )
        return self._view


class Node:
    """Get one from `fabric.connect`."""

    def __init__(
        self,
        mesh: Mesh,
        submitter: Submitter,
        outcomes: Outcomes,
        view: View,
        worker: Worker | None,
        board: Board,
        agents: Agents,
        delegation: Delegation,
        links: Links | None,
    ) -> None:
        self._links = links
        self._delegation = delegation
        self._worker = worker
        self._mesh = mesh
        self._submitter = submitter
        self._outcomes = outcomes
        self._owner = MESH
        self._sign: Callable[[pb.EntityEnvelope], Awaitable[None]] | None = None
        self._sees_all = True
        self.directory = Directory(view)
        self.mesh = board
        self.agents = agents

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
        message: Message | str,
        *,
        id: EntityId | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        timeout: Duration | None = None,
        wait: bool = False,
        priority: int | None = None,
        delay: Deadline | None = None,
    ) -> Any:
        """Submit the message, and wait for its result. `timeout` ends only the wait."""
        timeout_s = None if timeout is None else seconds(timeout, "timeout")
        wishes = self._wishes(to, deadline, wait, priority, delay)
        sent, message = type(message), as_message(message)
        schema, entity_id = schema_of(message), _entity_id(id)
        reply = self._outcomes.listen(key := EntityKey(self._owner, entity_id))
        try:
            with self._mesh.tracer.submitting("call", schema.type_name, entity_id):
                draft = await self._submitter.draft(schema.serialize(message), schema, entity_id, wishes)
                del message  # The wait may be long and the callers many, so none holds on to its request.
                is_new = await self._submitter.accept(draft)
                del draft
                result = await self._outcomes.result(key, timeout_s, schema, reply if is_new else None)
                return in_kind(sent, result)
        finally:
            self._outcomes.unlisten(key, reply)

    async def submit(
        self,
        message: Message | str,
        *,
        id: EntityId | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        timeout: Duration | None = None,
        wait: bool = False,
        priority: int | None = None,
        delay: Deadline | None = None,
    ) -> Handle:
        """Record the message durably, and return without waiting for it to run.

        `id` makes the submission safe to repeat. `to` names a processor. `deadline` ends the entity.
        `timeout` is the default for the handle's `result`. `wait` accepts work that has no processor yet.
        A higher `priority`, up to 9, runs sooner. `delay` puts off its start, by a duration or to a time.
        """
        timeout_s = None if timeout is None else seconds(timeout, "timeout")
        wishes = self._wishes(to, deadline, wait, priority, delay)
        schema, entity_id = schema_of(request := as_message(message)), _entity_id(id)
        with self._mesh.tracer.submitting("submit", schema.type_name, entity_id):
            is_new = await self._submit(request, schema, entity_id, wishes)
        return Handle(self, entity_id, self._owner, schema, timeout_s, joined=not is_new)

    async def submit_many(
        self,
        messages: Iterable[Message | str],
        *,
        ids: Iterable[EntityId] | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        timeout: Duration | None = None,
        wait: bool = False,
        priority: int | None = None,
        delay: Deadline | None = None,
    ) -> list[Handle]:
        """`submit` each, in order, with shared commits. All are checked before any is recorded."""
        timeout_s = None if timeout is None else seconds(timeout, "timeout")
        wishes = self._wishes(to, deadline, wait, priority, delay)
        drafts = []
        for position, (message, id) in enumerate(_paired(messages, ids)):
            drafts.append(await self._draft(position, as_message(message), id, wishes))
            if position % PAGE == PAGE - 1:
                await asyncio.sleep(0)
        are_new = await self._submitter.accept_all(drafts)
        return [
            Handle(self, draft.key.id, self._owner, draft.schema, timeout_s, joined=not is_new)
            for draft, is_new in zip(drafts, are_new, strict=True)
        ]

    def handle(self, id: EntityId, *, owner: str | None = None) -> Handle:
        """The handle of an id, as it was given to `submit` or as a handle shows it.

        `owner` is needed only if several outside callers have used that id.
        """
        return Handle(self, entity_id_for(id), self._visible(owner))

    async def entities(
        self,
        *,
        state: State | tuple[State, ...] | None = None,
        reason: str | None = None,
        processor: str | None = None,
        owner: str | None = None,
        newest_first: bool = False,
        after: Handle | None = None,
    ) -> AsyncGenerator[Status]:
        """The status of each retained entity that matches, in the order of their submission.

        A list goes on from the entity that is given as `after`.
        """
        states = typing.get_args(State)
        wanted = states if state is None else state if isinstance(state, tuple) else (state,)
        if not all(each in states for each in wanted):
            raise ConfigError(f"state={state!r} is not valid.", remedy=f"Pass one of {', '.join(states)}.")
        if not isinstance(after, Handle | None):
            raise ConfigError(f"after= is {kind_of(after)}.", remedy="Pass `node.handle(status.id)`.")
        name = processor and processor_name(processor)
        asked = Wanted(self._visible(owner), wanted, name, reason=reason)
        start = await after._entity() if after else None
        if wanted:
            async with aclosing(statuses(self._mesh, asked, newest_first=newest_first, after=start)) as found:
                async for status in found:
                    yield status

    async def redrive(self, id: EntityId, *, to: str | None = None, owner: str | None = None) -> Handle:
        """Run a dead letter again, as a new entity that names it. Repeating this gives the same entity."""
        key = await self.handle(id, owner=owner)._key()
        return Handle(self, await redrive(self._mesh, self._submitter, key, processor_name(to)), key.owner)

    def _acting_for(self, caller: Caller, notary: Notary, *, sees_all: bool) -> Node:
        """This node as an entrypoint lends it to an outside caller."""
        lent, identity = copy(self), {"id": caller.id, "name": caller.name, "kind": "agent"}
        lent._owner, lent._sign, lent._sees_all = caller.id, partial(notary.sign, caller), sees_all
        lent.mesh = type(self.mesh)(self.mesh._coordination, lambda: identity)
        lent.agents = type(self.agents)(self.mesh._coordination, lambda: identity)
        return lent

    def _visible(self, owner: str | None) -> str | None:
        """The owner whose entities are looked at, or None for all."""
        if owner is not None and not (isinstance(owner, str) and owner.isprintable()):
            raise ConfigError(f"owner={owner!r} is not valid.", remedy="Pass the `owner` of a status.")
        if not self._sees_all and owner not in (None, self._owner):
            raise PolicyDenied(
                "A caller sees only its own entities.", remedy="Ask for the scope 'all-entities'."
            )
        return owner if self._sees_all else self._owner

    def _wishes(
        self,
        to: str | None,
        deadline: Deadline | None,
        wait: bool,
        priority: int | None,
        delay: Deadline | None,
    ) -> Wishes:
        wishes = wishes_from(self._mesh.clock, to, deadline, wait, priority, delay)
        return wishes._replace(owner=self._owner, sign=self._sign) if self._sign else wishes

    async def _submit(self, message: Message, schema: Schema, entity_id: str, wishes: Wishes) -> bool:
        submitter = self._submitter
        return await submitter.accept(
            await submitter.draft(schema.serialize(message), schema, entity_id, wishes)
        )

    async def _draft(self, position: int, message: Message, id: EntityId | None, wishes: Wishes) -> Draft:
        try:
            schema, entity_id = schema_of(message), _entity_id(id)
            draft = await self._submitter.draft(schema.serialize(message), schema, entity_id, wishes)
            if draft.refusal:
                await self._submitter.join(draft)
        except FabricError as error:
            error.message = (
                f"Nothing is submitted, as the message at position {position} is refused. {error.message}"
            )
            error.details["position"] = str(position)
            raise
        return draft


def _entity_id(given: EntityId | None) -> str:
    return new_entity_id() if given is None else entity_id_for(given)


def _paired(
    messages: Iterable[Message | str], ids: Iterable[EntityId] | None
) -> list[tuple[Message | str, EntityId | None]]:
    for name, given in (("messages", messages), ("ids", () if ids is None else ids)):
        if isinstance(given, Message | str | bytes) or not isinstance(given, Iterable):
            raise InvalidEntity(f"Expected {name}, and got a {type(given).__name__}.", remedy="Pass a list.")
    listed = list(messages)
    named: list[EntityId | None] = [None] * len(listed) if ids is None else list(ids)
    if len(named) != len(listed):
        raise InvalidEntity(
            f"There are {len(listed):,} messages and {len(named):,} ids.", remedy="Give one id for each."
        )
    return list(zip(listed, named, strict=True))
