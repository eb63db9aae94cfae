"""Tells the broker what the ledger has decided. Any of it may be lost, which costs only time."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from functools import lru_cache, partial

from fabric.base.errors import ConfigError
from fabric.broker.interface import Broker, Message
from fabric.broker.topics import OWNER, REPLY_TO, STATUS_TO, Topics
from fabric.contracts import pb
from fabric.contracts.failures import to_failure
from fabric.contracts.names import TOOL_WORKER
from fabric.directory import View
from fabric.routing.scout import Scout
from fabric.runtime.entity import MESH, TERMINAL, Claim, Ending, Entity, EntityKey, Submission
from fabric.runtime.ledger import Ledger
from fabric.runtime.records import Request
from fabric.store.keys import Damaged

log = logging.getLogger("fabric.runtime")

REPUBLISHED_AT = "republishedAt"
"""A property of each copy but the first: when it was sent, on the store's clock."""

ROUTED = "routed"
"""A property of a request whose caller named no processor, for a worker that finds no row to tell it so."""

IN_LEDGER = "inLedger"
"""A property that stands for an envelope, such as one too large for the broker. It is the entity's id."""

ATTENTION = "attention"
"""A property of an empty message on a root's status topic: its tree begins or ceases to wait for a person."""

_HEADROOM_BYTES = 4096
"""For the topic and the properties, which some brokers count against their limit."""


def tool_worker_in(capabilities: Iterable[str]) -> str:
    return next((each.removeprefix(TOOL_WORKER) for each in capabilities if each.startswith(TOOL_WORKER)), "")


class Courier:
    def __init__(
        self,
        broker: Broker,
        topics: Topics,
        ledger: Ledger,
        view: View | None = None,
        scout: Scout | None = None,
    ) -> None:
        self._broker = broker
        self._topics = topics
        self._view = view
        self._scout = scout
        self._topic_of = lru_cache(maxsize=1024)(self._find_topic)
        if view:
            view.on_change(self._topic_of.cache_clear)
        self._ledger = ledger
        self._awaiting_receipt: set[str] = set()
        self._last_refusal = ""

    def request(self, submission: Submission, envelope: bytes, *, is_urgent: bool = False) -> None:
        properties = {OWNER: submission.owner, REPLY_TO: submission.reply_to, STATUS_TO: submission.status_to}
        self._send(submission, envelope, properties)
        if is_urgent:
            self._urge(submission.processor)

    async def request_again(self, entities: Iterable[Entity]) -> None:
        """Requests are read one by one, so a page of large ones is never in memory at once."""
        if not (routed := [each for each in entities if each.processor]):
            return
        if self._scout and not self._scout.hears_all:  # Only the view tells which of them are for tools.
            await asyncio.gather(*map(self._scout.follow, sorted({each.type_name for each in routed})))
        now = repr(await self._ledger.now())
        for entity in routed:
            if request := await self._stored(entity):
                replies = {REPLY_TO: request.reply_to, STATUS_TO: request.status_to}
                self._send(entity, request.envelope, {OWNER: entity.owner, REPUBLISHED_AT: now, **replies})
        for processor in dict.fromkeys(each.processor for each in routed if each.priority):
            self._urge(processor)

    async def fetch(self, stand_in: Message) -> Message | None:
        """The message that one with `IN_LEDGER` stands for, unless its entity no longer needs it."""
        key = EntityKey(stand_in.properties.get(OWNER) or MESH, stand_in.properties[IN_LEDGER])
        entity = await self._ledger.get(key) if "".join(key).isprintable() else None
        request = await self._stored(entity) if entity and entity.state == "queued" else None
        return stand_in._replace(payload=request.envelope) if request else None

    def result(self, reply_to: str, entity_id: str, result: pb.Body) -> None:
        """An outcome without its result sends the caller to the ledger."""
        outcome = pb.Outcome(entity_id=entity_id, state=pb.TERMINAL_STATE_COMPLETED, result=result)
        if not self._fits(data := outcome.SerializeToString()):
            outcome.ClearField("result")
            data = outcome.SerializeToString()
        self._broker.publish(Message(reply_to, data))

    def failure(self, reply_to: str, entity_id: str, ending: Ending) -> None:
        outcome = pb.Outcome(
            entity_id=entity_id, state=TERMINAL[ending.state], failure=to_failure(ending.error)
        )
        if not self._fits(outcome.SerializeToString()):
            outcome.ClearField("failure")
        self._broker.publish(Message(reply_to, outcome.SerializeToString()))

    def interruption(self, entity: Entity, ending: Ending) -> None:
        """An ending that came from outside the handler, which may still be running."""
        self.failure(entity.reply_to, entity.id, ending)
        self._broker.publish(Message(self._topics.cancel(entity.id), b""))

    def progress(self, claim: Claim, number: int, progress: bytes) -> None:
        properties = {"seq": str(number), "attempt": str(claim.attempt)}
        self._broker.publish(Message(claim.status_to, progress if self._fits(progress) else b"", properties))

    def attention(self, root: Entity) -> None:
        self._broker.publish(Message(root.status_to, b"", {ATTENTION: "1"}))

    async def _stored(self, entity: Entity) -> Request | None:
        try:
            return await self._ledger.request(entity)
        except Damaged as error:
            ending = Ending("rejected", "damaged", error)
            if await self._ledger.reject(entity, ending):
                self.failure(entity.reply_to, entity.id, ending)
        except ConfigError as error:  # Another node may have its key, and it must not hold up the rest.
            log.warning("Entity %s cannot be published from here. %s", entity.id, error)
        return None

    def _urge(self, processor: str) -> None:
        """A broker's queue keeps its order, so workers are told to look in the ledger for what goes first."""
        self._broker.publish(Message(self._topics.urgent(processor), b""))

    def _fits(self, payload: bytes) -> bool:
        return len(payload) + _HEADROOM_BYTES <= self._broker.max_payload_bytes

    def _find_topic(self, processor: str, type_name: str, fingerprint: str) -> str:
        """A tool with no live replica may get the wrong one. It reads the ledger when it is back."""
        live = self._view.live(type_name) if self._view else ()
        if any(
            schema.descriptor_fingerprint == fingerprint
            for each in live
            if each.processor_name == processor and tool_worker_in(each.capabilities)
            for schema in each.accepted_schemas
        ):
            return self._topics.tool_call(processor)
        return self._topics.requests(processor, fingerprint).topic

    def _send(self, entity: Submission | Entity, envelope: bytes, properties: dict[str, str]) -> None:
        topic = self._topic_of(entity.processor, entity.type_name, entity.fingerprint)
        if not entity.target:
            properties[ROUTED] = "1"
        if not self._fits(envelope):
            envelope, properties[IN_LEDGER] = b"", entity.id
        message = Message(topic, envelope, properties)
        # Receipts serve only to warn, and for that one at a time says enough about a queue.
        if topic in self._awaiting_receipt:
            self._broker.enqueue(message)
        elif (receipt := self._broker.send(message)).done():
            self._note_receipt(topic, receipt)
        else:
            self._awaiting_receipt.add(topic)
            receipt.add_done_callback(partial(self._note_receipt, topic))

    def _note_receipt(self, topic: str, receipt: asyncio.Future[None]) -> None:
        """A broker that is up and refuses is worth a warning, once for each cause in a row."""
        self._awaiting_receipt.discard(topic)
        if not receipt.cancelled() and (error := receipt.exception()):
            is_news = self._broker.connected and str(error) != self._last_refusal
            self._last_refusal = str(error)
            level = logging.WARNING if is_news else logging.DEBUG
            log.log(level, "A request will be published again from the ledger. %s", error)
