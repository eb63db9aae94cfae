from fabric.base.addresses import parse_address
from fabric.broker.access import Access
from fabric.broker.nats import NatsBroker
from tests.broker.harness import Harness
from tests.servers.relay import Relay


class Nats(Harness):
    server_fixture = "nats"

    async def start(self):
        self._relays = {}

    async def connect(self):
        """Each connection has a relay of its own, so that one can be cut alone."""
        self._relay = await self._stack.enter_async_context(Relay("127.0.0.1", self.server.port))
        return await super().connect()

    def new_connection(self):
        connection = NatsBroker(Access(parse_address(f"nats://127.0.0.1:{self._relay.port}", "broker")))
        self._relays[connection] = self._relay
        return connection

    async def cut(self, connection):
        self._relays[connection].cut()
