"""Part of every run: the plain processor, and a last look at each entity through the public API."""

from __future__ import annotations

import fabric
from simulator.history import HOME, Asked, Awaits
from simulator.workloads.jobs import Jobs


class Entities(Jobs):
    def equip(self, home: fabric.App, far: fabric.App) -> None:
        limits = [fabric.Limit(concurrency=2)] if self.stage.plan.has_limit else []
        home.processor(name="perform", concurrency=self.dice.choice((1, 2, 4)), limits=limits)(self.perform)

    async def unsettled(self) -> list[str]:
        never = {each.key for each in self.stage.history.facts(Asked) if not each.may_run}
        rows = self.servers.store.rows.values()
        left = [f"{it.key} is {it.state} {it.reason}" for it in rows if not (it.has_ended or it.key in never)]
        return left or [f"A place in '{name}' is still taken." for name in self.servers.store.permits_held()]

    async def audit(self, node: fabric.Node) -> None:
        for key, row in list(self.servers.store.rows.items()):
            if key.namespace != HOME:
                continue
            if row.has_ended:
                await self.await_outcome(node.handle(key.id), key)
            else:
                status = await node.handle(key.id).status()
                self.note(Awaits(key, status.state, status.reason, status.detail))
