"""Opens the fronts that the settings give an address."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from fabric.api.node import Node
from fabric.api.settings import Settings
from fabric.api.signing import notary_for
from fabric.base.addresses import Host
from fabric.base.errors import PolicyDenied, Unavailable
from fabric.base.extras import needs_extra, require_extra
from fabric.base.tasks import Tasks
from fabric.broker.interface import Broker, Message
from fabric.broker.topics import Topics
from fabric.fronts.entrypoint.door import Door
from fabric.fronts.entrypoint.listening import tls_context
from fabric.fronts.entrypoint.logins import Logins

FRONTS = {"http": "uvicorn", "grpc": "grpc_health", "mqtt": "amqtt"}
"""Each is a setting, an extra, and a package whose `open_front(door, address)` yields where it listens.

With it goes a library that shows whether the extra is installed.
"""

_REFUSAL_S = 1.0
_NO_CARD = b"\xff"


async def check_login(broker: Broker, topics: Topics, entrypoint: str) -> None:
    """A forbidden card would vanish in silence, and every caller's work would wait for its key."""
    try:
        with suppress(TimeoutError):  # NATS sends no receipt where there is no queue.
            await asyncio.wait_for(broker.send(Message(topics.trust(entrypoint), _NO_CARD)), _REFUSAL_S)
    except PolicyDenied:
        raise PolicyDenied(
            f"This broker login is not that of the entrypoint '{entrypoint}': "
            f"it may not publish to {topics.trust(entrypoint)}.",
            remedy=f"Use its own. On Solace, `fabric provision --entrypoint {entrypoint}` makes it.",
        ) from None


def addresses_of(settings: Settings) -> dict[str, Host]:
    wanted = {name: getattr(settings.entrypoint, name) for name in FRONTS if "entrypoint" in settings.roles}
    return {name: address for name, address in wanted.items() if address}


def require_fronts(settings: Settings) -> None:
    """For before the node starts, so that it takes no work only to stop again."""
    for name in addresses_of(settings):
        require_extra(name, FRONTS[name])
    tls_context(settings.entrypoint)
    if settings.entrypoint.key or settings.profile == "production":  # Or it would make one.
        notary_for(settings)


@asynccontextmanager
async def open_entrypoint(
    node: Node, settings: Settings, logins: Logins | None = None
) -> AsyncIterator[dict[str, Host]]:
    """Yields the address of each front. With `logins` it is a console's, and never open to all."""
    if not (wanted := addresses_of(settings)):
        yield {}
        return
    door, mesh, tasks = Door(node, settings, logins), node._mesh, Tasks()
    for address in wanted.values():
        await door.check_exposure(address)
    with suppress(Unavailable):  # The node reconnects by itself, as when the desktop's lender has just left.
        await check_login(mesh.broker, mesh.topics, settings.entrypoint.id)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(tasks.close)
        tasks.spawn(door.notary.announce(mesh.broker, mesh.topics, mesh.clock), "The entrypoint's key")
        only_looks = logins is not None and settings.roles == {"entrypoint"}
        if not only_looks and (door.settings.callback_hosts or await mesh.callbacks.any_is_open()):
            with needs_extra("http"):
                from fabric.fronts.callbacks.dispatcher import open_dispatcher
            await stack.enter_async_context(open_dispatcher(door))
        listening = {}
        for name, address in wanted.items():
            with needs_extra(name):
                # In a thread, since a first import can take seconds, and processors are at work by now.
                front = await asyncio.to_thread(importlib.import_module, f"fabric.fronts.{name}")
            listening[name] = await stack.enter_async_context(front.open_front(door, address))
        stack.callback(door.closing.set)
        yield listening
