"""One processor as an agent: its card, and the requests in its queue. A delivery may be any bytes at all."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from fabric.agent_mesh import wire
from fabric.agent_mesh.answers import Answers, refusal_for
from fabric.agent_mesh.cards import card_of
from fabric.agent_mesh.debts import OWNER, Debt
from fabric.agent_mesh.inputs import request_in
from fabric.agent_mesh.post import Post
from fabric.agent_mesh.tasks import Origin, TaskViews
from fabric.agent_mesh.wire import Code, Json, RpcError
from fabric.base.errors import PolicyDenied
from fabric.base.tasks import Tasks, repeat
from fabric.broker.interface import Delivery, Subscription
from fabric.broker.topics import REPLY_TO, STATUS_TO, Topics
from fabric.contracts.names import entity_id_for
from fabric.runtime import verdicts
from fabric.runtime.entity import Entity, EntityKey
from fabric.runtime.mesh import Mesh
from fabric.runtime.processor import Processor
from fabric.runtime.submitter import Submitter
from fabric.runtime.wishes import Wishes

PREFETCH = 32

_OVERTAKING_S = (0.05, 0.2, 0.75)
"""A cancel may overtake its task at another replica, so it looks again after each of these pauses."""


class Services(NamedTuple):
    """What all desks of a node share."""

    mesh: Mesh
    submitter: Submitter
    answers: Answers
    views: TaskViews
    post: Post


class Sender(NamedTuple):
    """A topic is empty if the request gave none that is allowed."""

    reply_to: str
    status_to: str
    depth: int


def sender_of(properties: Mapping[str, str], topics: Topics) -> Sender:
    client, depth = properties.get(wire.CLIENT, ""), properties.get(wire.CALL_DEPTH, "")
    reply_to = properties.get(REPLY_TO) or topics.client_response(None).removesuffix("*") + client
    status_to = properties.get(STATUS_TO, "")
    return Sender(
        reply_to if topics.is_agent_reply(reply_to) else "",
        status_to if topics.is_agent_reply(status_to) else "",
        int(depth) if depth.isascii() and depth.isdigit() and len(depth) < 20 else 0,
    )


class Desk:
    def __init__(self, services: Services, processor: Processor, card_interval_s: float) -> None:
        self._mesh, self._submitter, self._answers, self._views, self._post = services
        self._processor = processor
        self._card_interval_s = card_interval_s
        self._card: Json | None = None
        self._consumer: Subscription | None = None
        self._is_denied = False
        self._recording: dict[EntityKey, asyncio.Event] = {}
        self._nudge = asyncio.Event()
        self._tasks = Tasks()

    async def start(self) -> None:
        """In the background, so that neither the start nor the readiness of the node depends on it."""
        mesh, name = self._mesh, f"Offering '{self._processor.name}' to agents"
        mesh.broker.on_reconnect(self._reconnected)
        self._tasks.spawn(repeat(mesh.clock, self._card_interval_s, self._offer, name, self._nudge), name)

    async def close(self) -> None:
        """What is unsettled returns to the queue, and joins its entity at another replica."""
        await self._tasks.close()
        if self._consumer:
            await self._consumer.close()
        await self._tasks.close()

    def _reconnected(self) -> None:
        self._is_denied = False
        self._nudge.set()

    async def _offer(self) -> None:
        """The card follows the queue, so that whoever has heard it loses no request."""
        mesh, name, post = self._mesh, self._processor.name, self._post
        if self._is_denied:
            return
        await post.connection()
        try:
            self._consumer = self._consumer or await mesh.broker.consume(
                mesh.topics.agent_requests(name), self._receive, prefetch=PREFETCH
            )
            if not any(each.name == name for each in mesh.router.live()):
                return
            if self._card:
                post.tell(mesh.topics.agent_cards(), self._card)
            else:
                await post.try_out(mesh.topics.agent_cards(), card := card_of(self._processor, mesh.topics))
                self._card = card
        except PolicyDenied as error:
            self._is_denied = True
            post.lacks_rights(error)

    def _receive(self, delivery: Delivery) -> None:
        self._tasks.spawn(self._serve(delivery), f"An agent's request to '{self._processor.name}'")

    async def _serve(self, delivery: Delivery) -> None:
        """Nothing goes back to the queue, and a response is not answered, so nothing can go round."""
        sender, body = sender_of(delivery.message.properties, self._mesh.topics), None
        try:
            body = wire.decode(delivery.message.payload)
            result = None if wire.is_response(body) else await self._carry_out(body, sender)
            answer = result and wire.success(wire.id_of(body), result)
        except Exception as error:  # noqa: BLE001 (the delivery is settled here, whatever went wrong)
            answer = wire.failure(wire.id_of(body), refusal_for(error))
        if answer and sender.reply_to:
            await self._post.reply(sender.reply_to, answer)
        elif answer and "error" in answer:
            cause = f"A request to '{self._processor.name}' is refused with {answer['error']['code']}"
            self._post.complain(cause, f"{cause}, and has no `replyTo` that an answer may go to.")
        delivery.ack()

    async def _carry_out(self, body: Json, sender: Sender) -> Json | None:
        """The task, unless its answer is owed for later."""
        mesh = self._mesh
        if (method := wire.method_of(body)) in (wire.SEND, wire.STREAM):
            await self._submit(body, sender)
            return None
        task_id = wire.task_id_in(body)
        entity = await (self._cancel(task_id) if method == wire.CANCEL else self._find(task_id))
        return await mesh.persist(self._views.task, entity)

    async def _submit(self, body: Json, sender: Sender) -> None:
        mesh, name, schema = self._mesh, self._processor.name, self._processor.accepts
        if sender.depth > wire.MAX_CALL_DEPTH:
            cause = f"The call depth is past {wire.MAX_CALL_DEPTH}: agents may be calling in a circle."
            raise RpcError(Code.INVALID_REQUEST, cause)
        send, key = wire.send_in(body), self._key(task_id := str(body["id"]))
        value = schema.serialize(request_in(send, schema))
        origin = Origin(task_id, send.context_id or task_id, sender.depth)
        wishes = Wishes(to=name, wait=True, owner=OWNER, memo=origin.memo())

        async def record() -> None:
            await self._submitter.accept(await self._submitter.draft(value, schema, key.id, wishes))

        recorded = self._recording[key] = asyncio.Event()
        try:
            await mesh.persist(record)
        finally:
            recorded.set()
            self._recording.pop(key, None)
        if sender.reply_to:
            await self._answers.owe(Debt(key.id, sender.reply_to, sender.status_to, body["id"]))

    async def _cancel(self, task_id: str) -> Entity:
        mesh, key = self._mesh, (await self._find(task_id, _OVERTAKING_S)).key
        await mesh.persist(verdicts.cancel, mesh, key)
        if (entity := await self._find(task_id)).state != "cancelled":
            raise RpcError(Code.TASK_NOT_CANCELABLE, f"The task has already ended as {entity.state}.")
        return entity

    async def _find(self, task_id: str, pauses_s: tuple[float, ...] = ()) -> Entity:
        mesh, key = self._mesh, self._key(task_id)
        if recording := self._recording.get(key):
            await recording.wait()
        if entity := await mesh.persist(mesh.ledger.get, key):
            return entity
        if not pauses_s:
            raise RpcError(Code.TASK_NOT_FOUND, f"'{self._processor.name}' has no task {task_id!r}.")
        await mesh.clock.sleep(pauses_s[0])
        return await self._find(task_id, pauses_s[1:])

    def _key(self, task_id: str) -> EntityKey:
        return EntityKey(OWNER, entity_id_for(f"{self._processor.name} {task_id}"))
