"""One login to the broker, from its start to its loss. It never reconnects: a new one takes its place."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from solace.messaging.errors.pubsubplus_client_error import PubSubPlusClientError
from solace.messaging.messaging_service import MessagingService, ServiceInterruptionListener
from solace.messaging.receiver.message_receiver import MessageHandler
from solace.messaging.resources.topic_subscription import TopicSubscription

from fabric.base.errors import PolicyDenied
from fabric.broker.access import Access
from fabric.broker.interface import Message, Queue
from fabric.broker.messages import footprint_bytes
from fabric.broker.solace import login, native, refusals
from fabric.broker.solace.handoff import Handoff, read
from fabric.broker.solace.library import listener
from fabric.broker.solace.outbox import Outbox

_THREADS = 8
_MAX_UNREAD_MESSAGES = 10_000


class Session:
    def __init__(
        self, access: Access, on_message: Callable[[Message], None], on_trouble: Callable[[str], None]
    ) -> None:
        self.is_up = False
        self.service: Any = None
        self.handoff = Handoff()
        self.outbox = Outbox(self.handoff, self._lose)
        self.on_trouble = on_trouble
        self._access = access
        self._on_message = on_message
        self._is_over = False
        self._subscribed: dict[str, Future[None]] = {}
        self._unanswered: set[Future[None]] = set()
        self._threads = [ThreadPoolExecutor(1, "fabric-solace") for _ in range(_THREADS)]
        self._released: Future[None] | None = None

    async def open(self) -> None:
        await outcome(self._threads[0].submit(self._connect))
        if self._is_over:
            raise refusals.disconnected()
        self.is_up = True

    def close(self) -> Future[None]:
        """The future tells when the client's threads and socket are gone."""
        if self._released is None:
            self._end()
            last = ThreadPoolExecutor(1, "fabric-solace")
            self._released = last.submit(self._disconnect)
            last.shutdown(wait=False)
        return self._released

    def request(self, subject: str, action: str, call: Callable[[], None]) -> Future[None]:
        """Make a blocking call on a thread. Those about one subject keep their order.

        The answer fails as soon as the session ends, though the client may wait on for its own timeout.
        """
        answer: Future[None] = Future()

        def run() -> None:
            if not answer.done():
                try:
                    call()
                except PubSubPlusClientError as error:
                    raise refusals.of_request(error, action) from None

        def conclude(ran: Future[None]) -> None:
            if answer in self._unanswered:
                self._unanswered.remove(answer)
                if error := ran.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(None)

        if self._is_over:
            answer.set_exception(refusals.disconnected())
        else:
            self._unanswered.add(answer)
            thread = self._threads[hash(subject) % _THREADS]
            thread.submit(run).add_done_callback(lambda ran: self.handoff.put(conclude, ran))
        return answer

    def subscribe(self, pattern: str) -> Future[None]:
        """All patterns share one receiver, so one more costs a round trip, and one that is held nothing."""
        known = self._subscribed.get(pattern)
        if known is None or (known.done() and known.exception()):
            self._subscribed[pattern] = self.request(
                pattern,
                f"take a subscription to '{pattern}'",
                lambda: self._receiver.add_subscription(TopicSubscription.of(pattern)),
            )
        return self._subscribed[pattern]

    def unsubscribe(self, pattern: str) -> None:
        if self._subscribed.pop(pattern, None):
            self.request(
                pattern,
                f"end the subscription to '{pattern}'",
                lambda: self._receiver.remove_subscription(TopicSubscription.of(pattern)),
            )

    def declare(self, queue: Queue) -> Future[None]:
        return self.request(queue.name, f"create the queue '{queue.name}'", lambda: self.ensure(queue))

    def ensure(self, queue: Queue) -> None:
        """Blocks. A queue that an operator made may be one that this login can neither create nor change."""
        created = _tolerating(
            ("PERMISSION_NOT_ALLOWED", "ENDPOINT_PROPERTY_MISMATCH"),
            lambda: native.create_queue(self.service, queue.name),
        )
        subscribed = _tolerating(
            ("PERMISSION_NOT_ALLOWED", *(["UNKNOWN_QUEUE_NAME"] if created else [])),
            lambda: native.subscribe_queue(self.service, queue.name, queue.topic),
        )
        if subscribed == "UNKNOWN_QUEUE_NAME":
            raise PolicyDenied(
                f"Solace has no queue '{queue.name}', and this login may not create it.",
                remedy="Run `fabric provision APP`, and log in with the username of this node's role.",
            )

    def _connect(self) -> None:
        try:
            with login.properties(self._access) as properties:
                self.service = MessagingService.builder().from_properties(properties).build()
                self.service.add_service_interruption_listener(
                    listener(ServiceInterruptionListener, self._on_interruption)
                )
                self.service.connect()
            self.outbox.start(self.service)
            builder = self.service.create_direct_message_receiver_builder()
            self._receiver = builder.on_back_pressure_drop_oldest(_MAX_UNREAD_MESSAGES).build()
            self._receiver.start()
            self._receiver.receive_async(listener(MessageHandler, self._on_inbound))
        except PubSubPlusClientError as error:
            raise refusals.of_login(error, self._access.address) from None

    def _disconnect(self) -> None:
        for thread in self._threads:
            thread.shutdown()
        if self.service:
            with suppress(PubSubPlusClientError):
                self.service.disconnect()
            native.release(self.service)

    def _on_inbound(self, inbound: Any) -> None:
        message = read(inbound)
        self.handoff.offer(self._on_message, message, footprint_bytes(message))

    def _on_interruption(self, event: Any) -> None:
        self.handoff.put(self._lose, refusals.reason(event.get_message()))

    def _lose(self, cause: str) -> None:
        was_up = self.is_up
        self._end()
        if was_up:
            self.on_trouble(f"The connection to Solace at {self._access.address} is lost: {cause}")

    def _end(self) -> None:
        self.is_up, self._is_over = False, True
        self.outbox.abandon()
        while self._unanswered:
            self._unanswered.pop().set_exception(refusals.disconnected())


async def outcome(call: Future[None]) -> None:
    """Others may await the same call, so giving up on it does not cancel it."""
    answer = asyncio.wrap_future(call)
    answer.add_done_callback(asyncio.Future.exception)  # Or asyncio logs one that comes too late.
    await asyncio.shield(answer)


def _tolerating(sub_codes: tuple[str, ...], call: Callable[[], None]) -> str:
    """The sub-code that the call failed with, or nothing."""
    try:
        call()
    except PubSubPlusClientError as error:
        if (sub_code := refusals.sub_code(error)) in sub_codes:
            return sub_code
        raise
    return ""
