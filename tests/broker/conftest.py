import uuid
from contextlib import AsyncExitStack

import pytest

from fabric.broker.interface import Queue
from fabric.inmemory_broker import InMemoryBroker, SharedBroker


class Harness:
    """All that the conformance suite knows of a broker. An adapter joins the suite with a subclass."""

    def __init__(self, folder, stack):
        self._folder = folder
        self._stack = stack
        self._root = f"test-{uuid.uuid4().hex}"

    async def start(self):
        """Bring up the server, if there is one."""

    def new_connection(self):
        raise NotImplementedError

    async def cut(self, connection):
        """Break the connection once, as a network would. It must then come back by itself."""
        raise NotImplementedError

    async def connect(self):
        connection = self.new_connection()
        self._stack.push_async_callback(connection.close)
        await connection.start()
        return connection

    def topic(self, below):
        """A topic or a pattern that no other test uses, since a real broker outlives a test."""
        return f"{self._root}/{below}"

    def queue(self, name="jobs", *, captures=None, **options):
        return Queue(self.topic(f"q/{name}"), self.topic(captures or name), **options)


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


@pytest.fixture(params=[InProcess, Borrowed])
async def harness(request, tmp_path):
    async with AsyncExitStack() as stack:
        harness = request.param(tmp_path, stack)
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
