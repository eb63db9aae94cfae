"""The two directions of talk between a connection and an exchange, the same in process and over a socket.

The connection names each subscription and consumer with a `key`. The exchange names each delivery with a
`tag`, which its consumer never sees twice.
"""

from __future__ import annotations

import asyncio
from typing import Protocol

from fabric.base.errors import Unavailable
from fabric.broker.interface import Message, Queue


class Channel(Protocol):
    """Towards the exchange. Requests take effect in order, and what they set up ends with the channel."""

    def publish(self, message: Message) -> None: ...

    def send(self, message: Message) -> asyncio.Future[None]: ...

    def declare(self, queue: Queue) -> None: ...

    def subscribe(self, key: int, pattern: str) -> None: ...

    def consume(self, key: int, queue_name: str, prefetch: int) -> None: ...

    def cancel(self, key: int) -> None: ...

    def settle(self, key: int, tag: int, *, requeue: bool) -> None: ...

    async def sync(self) -> bool:
        """Wait until all earlier requests have taken effect. False if the channel ended first."""

    def close(self) -> None: ...


class Receiver(Protocol):
    """From the exchange, which is in mid-step: neither method may call back into it."""

    def hear(self, key: int, message: Message) -> None: ...

    def deliver(self, key: int, tag: int, message: Message, redelivered: bool) -> None: ...


def refused(why: str) -> asyncio.Future[None]:
    """A receipt that has already failed."""
    receipt: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    receipt.set_exception(unavailable(why))
    return receipt


def unavailable(why: str) -> Unavailable:
    return Unavailable(why, remedy="Try again shortly.")
