"""How a process joins the mesh that a benchmark has laid out in a folder."""

from __future__ import annotations

import asyncio
import json
import signal
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import fabric
from benchmarks import job

ARGUMENTS = "connect.json"


def join(
    *apps: fabric.App, name: str | None = None, folder: Path = Path()
) -> AbstractAsyncContextManager[fabric.Node]:
    return fabric.connect(*apps, name=name, **json.loads((folder / ARGUMENTS).read_text()))


async def serve(app: fabric.App, name: str | None = None) -> None:
    """Work until SIGTERM."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with join(app, name=name) as node:
        async with asyncio.timeout(job.TIMEOUT_S):
            while not node.ready:  # noqa: ASYNC110 (a node has no event for it)
                await asyncio.sleep(0.02)
        job.announce_ready()
        await stop.wait()
