"""The desktop's program, unchanged, on NATS and PostgreSQL."""

import asyncio

from benchmarks import job
from benchmarks.contestants.on_fabric import app, call
from benchmarks.harness.nodes import join, serve


async def main() -> None:
    async with join() as node:
        await job.drive(lambda number: call(node, number))


asyncio.run(serve(app) if job.is_worker() else main())
