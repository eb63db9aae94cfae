"""Runs the HTTP application on the node's own event loop."""

from __future__ import annotations

import asyncio
import importlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import cast

import uvicorn
from starlette.routing import BaseRoute, Router

from fabric.base.addresses import Host
from fabric.fronts.console import routes as console
from fabric.fronts.entrypoint.door import Door
from fabric.fronts.entrypoint.listening import listen
from fabric.fronts.http import actions, entities, hooks, openapi, processors
from fabric.fronts.http.connections import Connection
from fabric.fronts.http.guard import Guard

log = logging.getLogger("fabric.entrypoint")

_SHARERS = ("mcp", "a2a")
"""Each is an extra, its library, and a package whose `open_routes(door)` yields its routes."""

_LEAST_GRACE_S = 2
"""Enough for each wait to notice that the replica stops, and to answer."""

_IDLE_S = 75
"""Longer than the minute for which load balancers keep a connection, so that they are the ones to close."""


class _Server(uvicorn.Server):
    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:  # Twice a second.
            for each in self.open_connections():
                each.inspect()
        return await super().on_tick(counter)

    def open_connections(self) -> list[Connection]:
        return [each for each in self.server_state.connections if isinstance(each, Connection)]

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's to handle."""
        yield


@asynccontextmanager
async def open_routes(door: Door) -> AsyncIterator[list[BaseRoute]]:
    async with AsyncExitStack() as stack:
        ours = (processors, actions, entities, hooks, openapi)
        routes: list[BaseRoute] = [route for each in ours for route in each.routes(door)]
        if door.settings.console:
            routes += console.routes(door)
        for name in _SHARERS:
            if find_spec(name):
                sharer = await asyncio.to_thread(importlib.import_module, f"fabric.fronts.{name}")
                routes += await stack.enter_async_context(sharer.open_routes(door))
            elif door.logins is None:  # Whoever asked for a console does not miss them.
                log.warning(
                    "/%s is not served. For that, install fabric-mesh with the extra '%s'.", name, name
                )
        yield routes


@asynccontextmanager
async def open_front(door: Door, address: Host) -> AsyncIterator[Host]:
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(address, "HTTP"))
        # asyncio sets this only on sockets that it made. Without it each answer waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        routes = await stack.enter_async_context(open_routes(door))
        config = uvicorn.Config(
            Guard(door, address, Router(routes, redirect_slashes=False)),
            http=cast("type[Connection]", partial(Connection, door.settings)),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            reset_contextvars=True,
            timeout_keep_alive=_IDLE_S,
            timeout_graceful_shutdown=max(round(door.shared.settings.shutdown_grace), _LEAST_GRACE_S),
        )
        config.load()
        config.ssl = door.tls
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]), name="The HTTP front")
        try:
            yield Host(address.name, listener.getsockname()[1])
        finally:
            server.should_exit = True
            try:
                await serving
            finally:
                for each in server.open_connections():
                    each.transport.abort()
