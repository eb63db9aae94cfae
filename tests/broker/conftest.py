from contextlib import AsyncExitStack

import pytest

from fabric.inmemory_broker import InMemoryBroker, SharedBroker
from tests.broker.harness import Harness
from tests.broker.nats_harness import Nats
from tests.broker.solace_harness import Solace


class InProcess(Harness):
    async def start(self):
        self._broker = InMemoryBroker()

    def new_connection(self):
        return self._broker.connect()

    async def cut(self, connection):
        connection.detach()
        await connection.start()


class Borrowed(Harness):
    async def start(self):
        await self.connect()  # The first connection lends, so all of a test's own go over the socket.

    def new_connection(self):
        return SharedBroker(self._folder)

    async def cut(self, connection):
        connection.detach()


@pytest.fixture(params=[InProcess, Borrowed, Nats, Solace])
def kind(request):
    name = request.param.server_fixture
    return request.param, name and request.getfixturevalue(name)


@pytest.fixture
async def harness(kind, tmp_path):
    harness_class, server = kind
    async with AsyncExitStack() as stack:
        harness = harness_class(tmp_path, stack, server)
        await harness.start()
        yield harness


@pytest.fixture
async def join(tmp_path):
    """Starts a `SharedBroker` in this process, and closes it after the test."""
    async with AsyncExitStack() as stack:

        async def join(folder=tmp_path, **options):
            connection = SharedBroker(folder, **options)
            stack.push_async_callback(connection.close)
            await connection.start()
            return connection

        yield join
