"""Tells the broker what the ledger has decided. Any of it may be lost, which costs only time."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from functools import lru_cache

from fabric.broker.interface import Broker, Message
from fabric.broker.topics import OWNER, REPLY_TO, STATUS_TO, Topics
from fabric.contracts import pb
from fabric.contracts.failures import to_failure
from fabric.runtime.entity import TERMINAL, Claim, Ending, Entity, Submission
from fabric.runtime.ledger import Ledger
from fabric.store.keys import Damaged

log = logging.getLogger("fabric.runtime")

REPUBLISHED_AT = "republishedAt"
"""A property of each copy but the first: when it was sent, on the store's clock."""


class Courier:
    def __init__(self, broker: Broker, topics: Topics, ledger: Ledger) -> None:
        self._broker = broker
        self._topics = topics
        self._queue_of = lru_cache(maxsize=1024)(topics.requests)
        self._ledger = ledger

    def request(self, submission: Submission, envelope: bytes) -> None:
        properties = {OWNER: submission.owner, REPLY_TO: submission.reply_to, STATUS_TO: submission.status_to}
        self._send(submission, envelope, properties)

    async def request_again(self, entities: Iterable[Entity]) -> None:
        """Requests are read one by one, so a page of large ones is never in memory at once."""
        now = repr(await self._ledger.now())
        for entity in entities:
            try:
                request = await self._ledger.request(entity)
            except Damaged as error:
                ending = Ending("rejected", "damaged", error)
                if await self._ledger.reject(entity, ending):
                    self.failure(entity.reply_to, entity.id, ending)
                continue
            if request:
                replies = {REPLY_TO: request.reply_to, STATUS_TO: request.status_to}
                self._send(entity, request.envelope, {OWNER: entity.owner, REPUBLISHED_AT: now, **replies})

    def result(self, reply_to: str, entity_id: str, result: pb.Body) -> None:
        outcome = pb.Outcome(entity_id=entity_id, state=pb.TERMINAL_STATE_COMPLETED, result=result)
        self._broker.publish(Message(reply_to, outcome.SerializeToString()))

    def failure(self, reply_to: str, entity_id: str, ending: Ending) -> None:
        outcome = pb.Outcome(
            entity_id=entity_id, state=TERMINAL[ending.state], failure=to_failure(ending.error)
        )
        self._broker.publish(Message(reply_to, outcome.SerializeToString()))

    def interruption(self, entity: Entity, ending: Ending) -> None:
        """An ending that came from outside the handler, which may still be running."""
        self.failure(entity.reply_to, entity.id, ending)
        self._broker.publish(Message(self._topics.cancel(entity.id), b""))

    def progress(self, claim: Claim, number: int, progress: bytes) -> None:
        properties = {"seq": str(number), "attempt": str(claim.attempt)}
        self._broker.publish(Message(claim.status_to, progress, properties))

    def _send(self, entity: Submission | Entity, envelope: bytes, properties: dict[str, str]) -> None:
        topic = self._queue_of(entity.processor, entity.fingerprint).topic
        receipt = self._broker.send(Message(topic, envelope, properties))
        if receipt.done():
            _note_refusal(receipt)
        else:
            receipt.add_done_callback(_note_refusal)


def _note_refusal(receipt: asyncio.Future[None]) -> None:
    if not receipt.cancelled() and (error := receipt.exception()):
        log.debug("A request will be published again from the ledger: %s", error)
