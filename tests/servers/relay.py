"""A TCP relay that stands for the network between a client and a server."""

import asyncio
import contextlib


class Relay:
    """Connect to `port` in place of the server's. Use it with `async with`."""

    def __init__(self, host, port):
        self._target = host, port
        self._writers = set()
        self._pumps = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.refusing = False
        """While it is true, new connections are closed at once."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error):
        self.refusing = True
        self._server.close()
        self.thaw()
        while self._pumps:
            self.cut()
            await asyncio.wait(self._pumps, timeout=0.1)

    def cut(self):
        """Break every connection."""
        for writer in list(self._writers):
            writer.transport.abort()

    def freeze(self):
        """Carry nothing, and close nothing, as a network that loses every packet."""
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    async def _accept(self, reader, writer):
        self._pumps.add(task := asyncio.current_task())
        ends = [writer]
        try:
            with contextlib.suppress(OSError):
                if not self.refusing:
                    far_reader, far_writer = await asyncio.open_connection(*self._target)
                    ends.append(far_writer)
                    self._writers.update(ends)
                    await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        finally:
            for end in ends:
                end.close()
            self._writers.difference_update(ends)
            self._pumps.discard(task)

    async def _pump(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(256 * 1024):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
