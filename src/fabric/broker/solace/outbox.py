"""Publishes in order, from the loop, and keeps what the socket or the broker's window cannot take yet."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from solace.messaging.config.solace_properties.message_properties import PERSISTENT_ACK_IMMEDIATELY
from solace.messaging.errors.pubsubplus_client_error import PublisherOverflowError, PubSubPlusClientError
from solace.messaging.publisher.persistent_message_publisher import MessagePublishReceiptListener
from solace.messaging.publisher.publisher_health_check import PublisherReadinessListener
from solace.messaging.resources.topic import Topic

from fabric.base.errors import ConfigError, FabricError, Unavailable
from fabric.broker.interface import Message
from fabric.broker.messages import footprint_bytes
from fabric.broker.solace import native, refusals
from fabric.broker.solace.handoff import Handoff
from fabric.broker.solace.library import listener

log = logging.getLogger("fabric.broker")

MAX_HELD_BYTES = 64 * 1024 * 1024
"""Messages that wait here, and those that the client keeps until their receipt comes."""

MAX_REFUSING_S = 30.0
"""The client repeats a refusal on each later receipt that has no status of its own. A new login ends that."""

RECEIPT_TIMEOUT_S = 10.0
_SENDS_PER_TURN = 64
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(eq=False, slots=True)
class _Letter:
    message: Message
    size_bytes: int
    receipt: asyncio.Future[None] | None
    timer: asyncio.TimerHandle | None = None

    def conclude(self, error: FabricError | None) -> None:
        if self.timer:
            self.timer.cancel()
        if self.receipt is None or self.receipt.done():
            if error:
                log.debug("A message to '%s' may be lost: %s", self.message.topic, error)
        elif error:
            self.receipt.set_exception(error)
        else:
            self.receipt.set_result(None)


class Outbox:
    def __init__(self, handoff: Handoff, on_stuck: Callable[[str], None]) -> None:
        self._handoff = handoff
        self._on_stuck = on_stuck
        self._refusing_since: float | None = None
        self._waiting: deque[_Letter] = deque()
        self._held: set[_Letter] = set()
        self._held_bytes = 0
        self._empty = asyncio.Event()
        self._empty.set()

    def start(self, service: Any) -> None:
        """With no buffer of the client's, a publish goes straight to a socket that never blocks."""
        self._direct = service.create_direct_message_publisher_builder().on_back_pressure_reject(0).build()
        self._persistent = (
            service.create_persistent_message_publisher_builder().on_back_pressure_reject(0).build()
        )
        self._direct.start()
        self._persistent.start()
        self._persistent.set_message_publish_receipt_listener(
            listener(MessagePublishReceiptListener, self._on_receipt)
        )
        self._persistent.set_publisher_readiness_listener(
            listener(PublisherReadinessListener, lambda: self._handoff.put(self._flush))
        )

    def put(self, message: Message, receipt: asyncio.Future[None] | None) -> None:
        _check_properties(message.properties)
        letter = _Letter(message, footprint_bytes(message), receipt)
        if self._held_bytes + letter.size_bytes > MAX_HELD_BYTES:
            letter.conclude(Unavailable("Solace is too far behind this sender.", remedy="Try again later."))
            return
        if receipt:
            letter.timer = receipt.get_loop().call_later(RECEIPT_TIMEOUT_S, _give_up, letter)
        self._held.add(letter)
        self._held_bytes += letter.size_bytes
        self._empty.clear()
        self._waiting.append(letter)
        if len(self._waiting) == 1:
            self._flush()

    async def drained(self) -> None:
        await self._empty.wait()

    def abandon(self) -> None:
        self._waiting.clear()
        for letter in list(self._held):
            self._release(letter, refusals.disconnected())

    def _flush(self) -> None:
        for _ in range(_SENDS_PER_TURN):
            if not self._waiting:
                return
            letter = self._waiting[0]
            try:
                self._transmit(letter)
            except PublisherOverflowError:
                return  # The readiness listener goes on from here.
            except PubSubPlusClientError:
                self._release(letter, _refusal(letter, native.last_error()))
            self._waiting.popleft()
        self._handoff.put(self._flush)

    def _transmit(self, letter: _Letter) -> None:
        topic, payload, properties = letter.message
        if letter.receipt is None:
            self._direct.publish(bytearray(payload), Topic.of(topic), dict(properties))
            self._release(letter, None)
        else:
            # Otherwise the broker may sit on a lone receipt for a second.
            urgent = {**properties, PERSISTENT_ACK_IMMEDIATELY: True}
            self._persistent.publish(bytearray(payload), Topic.of(topic), letter, urgent)

    def _on_receipt(self, receipt: Any) -> None:
        letter = receipt.user_context
        self._handoff.put(self._answer, letter, receipt.exception and _refusal(letter, receipt.exception))

    def _answer(self, letter: _Letter, refusal: FabricError | None) -> None:
        self._release(letter, refusal)
        if refusal is None:
            self._refusing_since = None
        elif self._refusing_since is None:
            self._refusing_since = time.monotonic()
        elif time.monotonic() - self._refusing_since > MAX_REFUSING_S:
            self._on_stuck(f"it has only refused messages for {MAX_REFUSING_S:g} s. {refusal.message}")

    def _release(self, letter: _Letter, error: FabricError | None) -> None:
        if letter in self._held:
            self._held.remove(letter)
            self._held_bytes -= letter.size_bytes
            letter.conclude(error)
            if not self._held:
                self._empty.set()


def _check_properties(properties: Mapping[str, str]) -> None:
    """The client takes a name of its own for an instruction, and fails late on the other two."""
    for name, value in properties.items():
        if not name or name.startswith("solace.messaging.") or _SURROGATE.search(name + value):
            raise ConfigError(
                f"Solace cannot carry the property {name!r}.",
                remedy="Use valid Unicode, and a name that is not empty and not under 'solace.messaging'.",
            )


def _refusal(letter: _Letter, error: Exception) -> FabricError:
    return refusals.of_request(error, f"take a message for '{letter.message.topic}'")


def _give_up(letter: _Letter) -> None:
    letter.conclude(
        Unavailable(
            f"Solace sent no receipt within {RECEIPT_TIMEOUT_S:g} s, and may or may not have the message.",
            remedy="Send it again.",
        )
    )
