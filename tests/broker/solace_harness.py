from fabric.base.addresses import parse_address
from fabric.broker.access import Access
from tests.broker.harness import Harness
from tests.servers.relay import Relay


class Solace(Harness):
    """Each connection has a relay of its own, so that one can be cut on any broker."""

    server_fixture = "solace"

    async def start(self):
        self.relays = {}
        self._stack.callback(self.server.remove, self._root)

    async def connect(self, **login):
        from fabric.broker.solace import SolaceBroker

        relay = await self._stack.enter_async_context(Relay(self.server.host, self.server.port))
        url = self.server.url_for(port=relay.port, **login)
        connection = SolaceBroker(Access(parse_address(url, "broker")))
        self.relays[connection] = relay
        self._stack.push_async_callback(connection.close)
        await connection.start()
        return connection

    async def cut(self, connection):
        self.relays[connection].cut()

    def queue(self, name="jobs", **options):
        queue = super().queue(name, **options)
        if "max_bytes" in options:  # On Solace, a queue's cap comes from a template.
            self.server.configure(
                "POST",
                "queueTemplates",
                queueTemplateName=queue.name,
                queueNameFilter=queue.name,
                accessType="non-exclusive",
                maxMsgSpoolUsage=queue.max_bytes >> 20,
            )
        return queue
