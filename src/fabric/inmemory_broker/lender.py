"""Serves an exchange to the processes that connect to a socket."""

from __future__ import annotations

import asyncio
import logging
import socket

from fabric.broker.interface import Message, Queue
from fabric.broker.wildcards import check_topic
from fabric.inmemory_broker.exchange import DirectChannel, Exchange
from fabric.inmemory_broker.frames import Frame, Kind
from fabric.inmemory_broker.pipe import FULL_BYTES, Pipe, tick_s
from fabric.inmemory_broker.sockets import adopt

log = logging.getLogger("fabric.broker")

_BEHIND_BYTES = 1024 * 1024
"""With this much unsent to a borrower, queued messages wait in their queue or go to another."""

_DRAIN_POLL_S = 0.005


class Lender:
    """Owns `listener` and a new, empty exchange."""

    def __init__(self, listener: socket.socket, silence_s: float) -> None:
        self.exchange = Exchange()
        self._listener = listener
        self._silence_s = silence_s
        self._loop = asyncio.get_running_loop()
        self._loans: set[_Loan] = set()
        self._retry: asyncio.TimerHandle | None = None
        self._loop.add_reader(listener, self._accept)

    async def drain(self) -> None:
        """Wait until the borrowers have been sent all that is theirs. The caller sets the bound."""
        while any(loan.unsent_bytes for loan in self._loans):  # noqa: ASYNC110 (rare, and over many pipes)
            await asyncio.sleep(_DRAIN_POLL_S)

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for loan in list(self._loans):
            loan.close()

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            # Out of descriptors, most likely. The listener stays readable, and would spin the loop.
            log.warning("Cannot accept a connection to the shared broker: %s", error)
            self._loop.remove_reader(self._listener)
            self._retry = self._loop.call_later(
                tick_s(self._silence_s), self._loop.add_reader, self._listener, self._accept
            )
            return
        self._loans.add(_Loan(adopt(peer), self._silence_s, self.exchange, self._loans))


class _Loan(Pipe):
    """Stands in for one borrower at the exchange, as its `Receiver` and the caller of its channel."""

    def __init__(self, peer: socket.socket, silence_s: float, exchange: Exchange, loans: set[_Loan]) -> None:
        super().__init__(peer, silence_s)
        self._exchange = exchange
        self._channel = DirectChannel(exchange, self)
        self._loans = loans

    def hear(self, key: int, message: Message) -> None:
        if self.unsent_bytes < FULL_BYTES:
            self.write(Frame.carrying(message, Kind.MESSAGE, key))

    def deliver(self, key: int, tag: int, message: Message, redelivered: bool) -> None:
        self.write(Frame.carrying(message, Kind.REDELIVERY if redelivered else Kind.DELIVERY, key, tag))
        if self.unsent_bytes >= _BEHIND_BYTES:
            self._channel.pause()

    def on_frame(self, frame: Frame) -> None:
        match frame.kind:
            case Kind.PUBLISH:
                self._route(frame)
            case Kind.SEND:
                self.write(Frame(Kind.RECEIPT, texts=[self._route(frame)]))
            case Kind.ACK | Kind.NACK:
                self._channel.settle(frame.key, frame.number, requeue=frame.kind == Kind.NACK)
            case Kind.SUBSCRIBE:
                self._channel.subscribe(frame.key, frame.texts[0])
            case Kind.CANCEL:
                self._channel.cancel(frame.key)
            case Kind.SYNC:
                self.write(Frame(Kind.RECEIPT))
            case Kind.DECLARE:
                name, pattern = frame.texts
                self._channel.declare(Queue(name, pattern, max_bytes=frame.number))
            case Kind.CONSUME:
                self._channel.consume(frame.key, frame.texts[0], prefetch=frame.number)
            case _:
                raise ValueError(f"a borrower cannot send a frame of kind {frame.kind}")

    def on_drained(self) -> None:
        self._channel.resume()

    def on_close(self) -> None:
        self._loans.discard(self)
        self._channel.close()

    def _route(self, frame: Frame) -> str:
        # Passed on, a bad topic would harm those who hear it and not the one who sent it.
        check_topic(frame.texts[0])
        return self._exchange.route(frame.message())
