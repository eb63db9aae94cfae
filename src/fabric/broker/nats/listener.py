"""A direct subscription, which outlives each connection."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from fabric.broker.interface import Message
from fabric.broker.nats.jetstream import JetStream
from fabric.broker.nats.link import Link
from fabric.broker.nats.mapping import filter_of, is_widened, message_of
from fabric.broker.wildcards import matches

log = logging.getLogger("fabric.broker")


class Listener:
    def __init__(
        self, pattern: str, callback: Callable[[Message], None], forget: Callable[[Listener], None]
    ) -> None:
        self._pattern = pattern
        self._filter = filter_of(pattern)
        self._is_widened = is_widened(pattern)
        self._callback = callback
        self._forget = forget
        self._is_closed = False
        self._current: tuple[Link, Subscription] | None = None

    def is_on(self, link: Link) -> bool:
        return self._current is not None and self._current[0] is link

    async def attach(self, jetstream: JetStream) -> None:
        link = jetstream.link
        self._current = link, await link.subscribe(self._filter, self._receive)
        if self._is_closed:
            await self.close()

    async def close(self) -> None:
        self._is_closed = True
        self._forget(self)
        if current := self._current:
            self._current = None
            current[0].unsubscribe_soon(current[1])

    async def _receive(self, received: Msg) -> None:
        # A pattern that starts with a wildcard also matches the server's own subjects.
        if self._is_closed or received.subject[0] in "_$":
            return
        message = message_of(received)
        try:
            if not self._is_widened or matches(self._pattern, message.topic):
                self._callback(message)
        except (Exception, asyncio.CancelledError):
            log.exception("A broker callback failed")
