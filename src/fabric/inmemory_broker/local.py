"""A broker for one event loop, with nothing on disk and no timers."""

from __future__ import annotations

from fabric.broker.messages import MAX_PAYLOAD_BYTES
from fabric.inmemory_broker.connection import Connection
from fabric.inmemory_broker.exchange import DirectChannel, Exchange


class InMemoryBroker:
    """Its queues last as long as it does, whichever connections come and go."""

    def __init__(self, max_payload_bytes: int = MAX_PAYLOAD_BYTES) -> None:
        self._max_payload_bytes = max_payload_bytes
        self._exchange = Exchange()

    def connect(self) -> LocalConnection:
        """A new connection, which has yet to be started."""
        return LocalConnection(self._exchange, self._max_payload_bytes)


class LocalConnection(Connection):
    """A `Broker` that never fails by itself. To stage an outage, `detach` it and later `start` it again."""

    def __init__(self, exchange: Exchange, max_payload_bytes: int) -> None:
        super().__init__(max_payload_bytes)
        self._exchange = exchange

    async def start(self) -> None:
        if not self.connected:
            await self.attach(DirectChannel(self._exchange, self))
