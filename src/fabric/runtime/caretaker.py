"""The housekeeping that every node does: takeover, routing what waited for a processor, and retention."""

from __future__ import annotations

import asyncio
import logging

from fabric.base.current import about
from fabric.base.errors import AmbiguousRoute
from fabric.base.tasks import repeat
from fabric.routing.router import choose
from fabric.runtime import retries
from fabric.runtime.entity import Ending, Entity
from fabric.runtime.mesh import Mesh
from fabric.runtime.records import PAGE

log = logging.getLogger("fabric.runtime")


class Caretaker:
    """Each chore takes a page, and asks for another round at once if that was full."""

    def __init__(self, mesh: Mesh, *, forgets: bool) -> None:
        self._mesh = mesh
        self._forgets = forgets
        self.nudge = asyncio.Event()

    async def run(self) -> None:
        await repeat(self._mesh.clock, self._mesh.tick_s, self.round, "Housekeeping", self.nudge)

    async def round(self) -> None:
        mesh = self._mesh
        await mesh.host.bury_the_dead()
        done = [await self._take_over(), await mesh.ledger.forget(mesh.retention_s) if self._forgets else 0]
        done += [await self._route(schema) for schema in await mesh.ledger.unrouted_schemas()]
        if PAGE in done:
            self.nudge.set()

    async def _take_over(self) -> int:
        orphans = await self._mesh.ledger.orphaned()
        await asyncio.gather(*map(self._free, orphans))
        return len(orphans)

    async def _free(self, entity: Entity) -> None:
        ending = retries.crashed(entity)
        if not await self._mesh.ledger.take_over(entity, ending):
            return
        with about(entity.latest_attempt):
            log.info("Took over from the node '%s', which died or froze.", entity.node)
        if ending:
            self._mesh.courier.failure(entity.reply_to, entity.id, ending)
        else:
            await self._mesh.courier.request_again([entity])

    async def _route(self, schema: tuple[str, str]) -> int:
        mesh = self._mesh
        try:
            route: str | Ending | None = choose(mesh.router.live(schema[0]), *schema, to="")
        except AmbiguousRoute as error:
            route = Ending("rejected", error.code, error)
        if route is None:
            return 0
        waiting = await mesh.ledger.queued("", schema, float("inf"))
        await asyncio.gather(*(self._send_on(each, route) for each in waiting))
        return len(waiting)

    async def _send_on(self, entity: Entity, route: str | Ending) -> None:
        mesh = self._mesh
        if isinstance(route, Ending):
            if await mesh.ledger.reject(entity, route):
                mesh.courier.failure(entity.reply_to, entity.id, route)
        elif await mesh.ledger.route(entity, route):
            await mesh.courier.request_again([entity._replace(processor=route)])
