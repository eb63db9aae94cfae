import uuid

from fabric.broker.interface import Queue


class Harness:
    """All that the conformance suite knows of a broker. An adapter joins the suite with a subclass."""

    server_fixture = None
    """The name of the fixture that gives `self.server`."""

    def __init__(self, folder, stack, server=None):
        self.server = server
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
