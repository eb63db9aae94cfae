"""One consumer's binding to its queue, for as long as the session and the broker keep it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from solace.messaging.config.message_acknowledgement_configuration import Outcome
from solace.messaging.errors.pubsubplus_client_error import PubSubPlusClientError
from solace.messaging.receiver.message_receiver import MessageHandler
from solace.messaging.resources.queue import Queue as Endpoint
from solace.messaging.utils.life_cycle_control import TerminationNotificationListener

from fabric.broker.interface import Delivery, Message, Queue
from fabric.broker.solace import native, refusals
from fabric.broker.solace.handoff import read
from fabric.broker.solace.library import listener
from fabric.broker.solace.session import Session


@dataclass(eq=False, slots=True)
class _Loan:
    message: Message
    redelivered: bool
    inbound: Any = field(repr=False)
    flow: Flow = field(repr=False)

    def ack(self) -> None:
        self.flow.settle(self, Outcome.ACCEPTED)

    def nack(self) -> None:
        self.flow.settle(self, Outcome.FAILED)


class Flow:
    """It starts to bind at once, and delivers from `open` on."""

    def __init__(
        self, session: Session, queue: Queue, prefetch: int, deliver: Callable[[Delivery], None]
    ) -> None:
        self._session = session
        self._queue = queue
        self._prefetch = prefetch
        self._deliver = deliver
        self._receiver: Any = None
        self._arrived: deque[_Loan] = deque()
        """The flow's limit on unacknowledged messages bounds it."""
        self._lent: dict[_Loan, None] = {}
        self._is_open = False
        self._is_over = False
        self.bound = session.request(queue.name, f"let this node consume '{queue.name}'", self._bind)

    @property
    def is_dead(self) -> bool:
        failed = self.bound.done() and self.bound.exception() is not None
        return failed or self._is_over or not self._session.is_up

    def open(self) -> None:
        self._is_open = True
        self._lend()

    def recall(self) -> None:
        """Return what is on loan to the queue, as a disconnection would."""
        self._is_open = False
        for loan in list(self._lent):
            loan.nack()

    def close(self) -> Future[None]:
        self._end()
        return self._session.request(self._queue.name, f"unbind '{self._queue.name}'", self._unbind)

    def settle(self, loan: _Loan, outcome: Any) -> None:
        if loan in self._lent and self._session.is_up:
            del self._lent[loan]
            with suppress(PubSubPlusClientError):  # The flow has just died, so the message is back anyway.
                self._receiver.settle(loan.inbound, outcome)
            self._lend()

    def _lend(self) -> None:
        while self._arrived and len(self._lent) < self._prefetch and self._is_open:
            loan = self._arrived.popleft()
            self._lent[loan] = None
            self._deliver(loan)

    def _arrive(self, loan: _Loan) -> None:
        if not self._is_over and self._session.is_up:
            self._arrived.append(loan)
            self._lend()

    def _lose(self, cause: str) -> None:
        if not self._is_over and self._session.is_up:
            self._end()
            self._session.on_trouble(f"Solace stopped delivering from '{self._queue.name}': {cause}")

    def _end(self) -> None:
        self._is_over = True
        self._arrived.clear()
        self._lent.clear()

    def _bind(self) -> None:
        self._session.ensure(self._queue)
        self._receiver = (
            self._session.service.create_persistent_message_receiver_builder()
            .from_properties(native.flow_properties(self._prefetch))
            .with_required_message_outcome_support(Outcome.FAILED)
            .build(Endpoint.durable_non_exclusive_queue(self._queue.name))
        )
        self._receiver.set_termination_notification_listener(
            listener(TerminationNotificationListener, self._on_termination)
        )
        self._receiver.start()
        self._receiver.receive_async(listener(MessageHandler, self._on_inbound))

    def _unbind(self) -> None:
        """This sends the acks that the client still holds."""
        if self._receiver:
            with suppress(PubSubPlusClientError):  # It complains of unread messages, which go back.
                self._receiver.terminate(0)

    def _on_inbound(self, inbound: Any) -> None:
        self._session.handoff.put(self._arrive, _Loan(read(inbound), inbound.is_redelivered(), inbound, self))

    def _on_termination(self, event: Any) -> None:
        self._session.handoff.put(self._lose, refusals.reason(event.cause))
