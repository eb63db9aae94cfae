"""Follows the entities that agents wait for, and sends their progress and their answers.

A request is acknowledged once its debt is stored, so long tasks never stand in the way of a cancel. The
debts of a dead host, and those that found no room, are adopted by whoever has some.
"""

from __future__ import annotations

import asyncio
import logging
from contextlib import aclosing, suppress

from fabric.agent_mesh import wire
from fabric.agent_mesh.debts import OWNER, Debt, Debts
from fabric.agent_mesh.post import Post
from fabric.agent_mesh.tasks import TaskViews, origin_of
from fabric.agent_mesh.wire import Json, RpcError
from fabric.base.errors import FabricError
from fabric.base.tasks import Tasks, repeat
from fabric.runtime.entity import Entity
from fabric.runtime.mesh import Mesh
from fabric.runtime.outcomes import Outcomes
from fabric.runtime.records import PAGE
from fabric.runtime.stored import require

log = logging.getLogger("fabric.agent_mesh")

MAX_FOLLOWED = 256
"""Past it, a task sends no progress for the time being, and is answered within a tick of its ending."""

_LINGER_S = 1.0


class Answers:
    def __init__(self, mesh: Mesh, outcomes: Outcomes, debts: Debts, views: TaskViews, post: Post) -> None:
        self._mesh = mesh
        self._outcomes = outcomes
        self._debts = debts
        self._views = views
        self._post = post
        self._following: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._arriving = 0
        self._tasks = Tasks()

    async def start(self) -> None:
        mesh, name = self._mesh, "Looking for answers that are owed"
        self._tasks.spawn(repeat(mesh.clock, mesh.tick_s, self._adopt, name), name)

    async def close(self) -> None:
        """What the worker finished while it drained is still answered. The rest is left to other nodes."""
        try:
            with suppress(FabricError, TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    ids = [id for id, _ in self._following][-PAGE:]
                    ended = set(await self._mesh.ledger.ended_among(OWNER, ids)) if ids else set()
                    if due := [task for (id, _), task in self._following.items() if id in ended]:
                        await asyncio.wait(due)
        finally:
            await self._tasks.close()

    async def owe(self, debt: Debt) -> None:
        attend = self._room > 0
        self._arriving += 1
        try:
            if await self._mesh.persist(lambda: self._debts.incur(debt, attend=attend)):
                self._follow(debt)
        finally:
            self._arriving -= 1

    @property
    def _room(self) -> int:
        return MAX_FOLLOWED - len(self._following) - self._arriving

    async def _adopt(self) -> None:
        async def adopt(debt: Debt) -> None:
            if await self._mesh.persist(self._debts.adopt, debt):
                self._follow(debt)

        room = self._room
        found = await self._debts.unattended(only_due=False) if room > 0 else []
        await asyncio.gather(*map(adopt, found[: max(room, 0)]))
        if len(found) >= room and self._room >= -PAGE:
            await asyncio.gather(*map(adopt, await self._debts.unattended(only_due=True)))

    def _follow(self, debt: Debt) -> None:
        if (key := (debt.id, debt.reply_to)) not in self._following:
            self._following[key] = self._tasks.spawn(self._pay(debt), f"Answering for entity {debt.id}")
            self._following[key].add_done_callback(lambda _: self._following.pop(key))

    async def _pay(self, debt: Debt) -> None:
        try:
            answer = wire.success(debt.request_id, await self._ended_task(debt))
        except Exception as error:  # noqa: BLE001 (the debt is settled here, whatever went wrong)
            answer = wire.failure(debt.request_id, refusal_for(error))
        await self._post.reply(debt.reply_to, answer)
        await self._mesh.persist(self._debts.settle, debt)

    async def _ended_task(self, debt: Debt) -> Json:
        mesh = self._mesh
        if debt.status_to:
            await self._relay_progress(debt)
        # A result that is overheard is in the row by then, so the next look finds that ended.
        while not isinstance(ended := await self._outcomes.ending(debt.key), Entity):
            continue
        return await mesh.persist(self._views.task, ended)

    async def _relay_progress(self, debt: Debt) -> None:
        """From the first report, also for a debt that was adopted. A repeat has the same `messageId`."""
        mesh, post, views = self._mesh, self._post, self._views
        entity = await mesh.persist(require, mesh, debt.key)
        origin = await mesh.persist(origin_of, mesh, entity)
        post.tell(debt.status_to, wire.success(debt.request_id, views.accepted(entity, origin)))
        async with aclosing(self._outcomes.reports(debt.key, 0)) as reports:
            async for report in reports:
                with suppress(FabricError):  # It must not cost the answer.
                    update = await views.progress(entity, origin, report)
                    post.tell(debt.status_to, wire.success(debt.request_id, update))


def refusal_for(error: Exception) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if isinstance(error, FabricError):
        return RpcError.of(error)
    log.error("An agent's request could not be served.", exc_info=error)
    return RpcError(wire.Code.INTERNAL_ERROR, "The node failed on this request. Its log has the cause.")
