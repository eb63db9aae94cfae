"""Work that one node at a time does for the whole mesh."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from fabric.base.tasks import Tasks, repeat
from fabric.runtime.mesh import Mesh

_RESTART_S = 30.0


async def play(mesh: Mesh, role: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` whenever this host holds the role. The role passes on when its holder is buried."""
    tasks, playing = Tasks(), False

    async def follow_lease() -> None:
        nonlocal playing
        holds = await mesh.host.leases.hold(role)
        if holds and not playing:
            tasks.spawn(repeat(mesh.clock, _RESTART_S, work, f"The role '{role}'"), role)
        elif playing and not holds:
            await tasks.close()
        playing = holds

    try:
        await repeat(mesh.clock, mesh.tick_s, follow_lease, f"Seeking the role '{role}'")
    finally:
        await tasks.close()
