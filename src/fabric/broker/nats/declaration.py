"""A declared queue, which is declared again on each connection."""

from __future__ import annotations

from collections.abc import Callable

from fabric.broker.interface import Queue
from fabric.broker.nats.jetstream import JetStream, check_queue
from fabric.broker.nats.link import Link


class Declaration:
    def __init__(self, queue: Queue, forget: Callable[[Declaration], None]) -> None:
        self.queue = check_queue(queue)
        self._forget = forget
        self._link: Link | None = None

    def is_on(self, link: Link) -> bool:
        return self._link is link

    async def attach(self, jetstream: JetStream) -> None:
        await jetstream.ensure_stream(self.queue)
        self._link = jetstream.link

    def doubt(self) -> None:
        self._link = None

    async def close(self) -> None:
        self._forget(self)
