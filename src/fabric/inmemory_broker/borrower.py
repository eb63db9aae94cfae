"""A channel to the exchange that another process lends."""

from __future__ import annotations

import asyncio
import socket
from collections import deque

from fabric.base.errors import Unavailable
from fabric.broker.interface import Message, Queue
from fabric.inmemory_broker.channel import Receiver, refused, unavailable
from fabric.inmemory_broker.frames import Frame, Kind
from fabric.inmemory_broker.pipe import FULL_BYTES, Pipe


class BorrowedChannel(Pipe):
    """Implements `Channel`. Every wait here ends when the lender answers, dies or falls silent."""

    def __init__(self, peer: socket.socket, silence_s: float, receiver: Receiver) -> None:
        super().__init__(peer, silence_s)
        self._receiver = receiver
        self._receipts: deque[asyncio.Future[None]] = deque()

    def publish(self, message: Message) -> None:
        if self.unsent_bytes < FULL_BYTES:
            self.write(Frame.carrying(message, Kind.PUBLISH))

    def send(self, message: Message) -> asyncio.Future[None]:
        if self.unsent_bytes >= FULL_BYTES:
            return refused("The process that lends the broker is not keeping up.")
        return self._request(Frame.carrying(message, Kind.SEND))

    def declare(self, queue: Queue) -> None:
        self.write(Frame(Kind.DECLARE, number=queue.max_bytes, texts=[queue.name, queue.topic]))

    def subscribe(self, key: int, pattern: str) -> None:
        self.write(Frame(Kind.SUBSCRIBE, key, texts=[pattern]))

    def consume(self, key: int, queue_name: str, prefetch: int) -> None:
        self.write(Frame(Kind.CONSUME, key, prefetch, [queue_name]))

    def cancel(self, key: int) -> None:
        self.write(Frame(Kind.CANCEL, key))

    def settle(self, key: int, tag: int, *, requeue: bool) -> None:
        self.write(Frame(Kind.NACK if requeue else Kind.ACK, key, tag))

    async def sync(self) -> bool:
        try:
            await self._request(Frame(Kind.SYNC))
        except Unavailable:
            return False
        return not self.closed.is_set()

    def on_frame(self, frame: Frame) -> None:
        match frame.kind:
            case Kind.MESSAGE:
                self._receiver.hear(frame.key, frame.message())
            case Kind.DELIVERY | Kind.REDELIVERY:
                self._receiver.deliver(
                    frame.key, frame.number, frame.message(), frame.kind == Kind.REDELIVERY
                )
            case Kind.RECEIPT:
                self._answer(refusal=frame.texts[0])
            case _:
                raise ValueError(f"a lender cannot send a frame of kind {frame.kind}")

    def on_close(self) -> None:
        while self._receipts:
            self._answer(refusal="The broker was lost before it confirmed the message.")

    def _request(self, frame: Frame) -> asyncio.Future[None]:
        if self.closed.is_set():
            return refused("The broker is not connected.")
        self.write(frame)
        self._receipts.append(self._loop.create_future())
        return self._receipts[-1]

    def _answer(self, refusal: str) -> None:
        receipt = self._receipts.popleft()
        if receipt.cancelled():
            return
        if refusal:
            receipt.set_exception(unavailable(refusal))
        else:
            receipt.set_result(None)
