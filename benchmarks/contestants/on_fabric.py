"""fabric with its default settings: the gate, sealing, and three synced commits for each call."""

import asyncio

import fabric
from benchmarks import job

bench = fabric.load_proto("echo.proto")
app = fabric.App()


@app.processor(concurrency=job.IN_FLIGHT)
async def echo(request: bench.Echo) -> bench.Echo:
    return request


async def call(node: fabric.Node, number: int) -> None:
    reply = await node.call(bench.Echo(number=number, text=job.TEXT))
    job.check(number, reply.number, reply.text)


async def main() -> None:
    async with fabric.connect(app, state_dir="state") as node:
        calls = await job.drive(lambda number: call(node, number))
        stored = sum([1 async for _ in node.entities(state="completed")])
    if stored != calls:
        raise SystemExit(f"{calls} calls left {stored} completed entities.")


if __name__ == "__main__":
    asyncio.run(main())
