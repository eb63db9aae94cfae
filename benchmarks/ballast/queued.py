"""A processor that is live and never finishes, and a queue of real entities for it."""

from __future__ import annotations

import asyncio

import nats

import fabric
from benchmarks import job
from benchmarks.harness.mesh import Mesh
from benchmarks.harness.nodes import join, serve

FOR_IT = "processor = 'busy'"

bench = fabric.load_proto("chore.proto")
app = fabric.App()


@app.processor(concurrency=1)
async def busy(chore: bench.Chore) -> bench.Chore:
    await asyncio.Event().wait()
    return chore


async def add_queued(mesh: Mesh, count: int) -> None:
    numbers = iter(range(count))

    async def keep_submitting(node: fabric.Node) -> None:
        for number in numbers:
            await node.submit(bench.Chore(number=number, text=job.TEXT))

    async with join(folder=mesh.folder) as node:
        await asyncio.gather(*(keep_submitting(node) for _ in range(job.IN_FLIGHT)))


async def messages_on_broker(mesh: Mesh) -> int:
    async with await nats.connect(mesh.nats.url) as client:
        streams = await client.jetstream().streams_info()
    return sum(each.state.messages for each in streams if mesh.namespace in (each.config.name or ""))


if __name__ == "__main__":
    asyncio.run(serve(app))
