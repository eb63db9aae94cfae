"""The time and the peak memory of a fixed number of calls. It prints one line of JSON."""

import asyncio
import json
import os
import time

import fabric
from benchmarks import job
from benchmarks.contestants.on_fabric import bench
from benchmarks.harness.memory import peak_mib

load = json.loads(os.environ["BENCH_LOAD"])
app = fabric.App()
may_run, all_ran = asyncio.Event(), asyncio.Event()
to_run = load["calls"]


@app.processor(concurrency=job.IN_FLIGHT)
async def echo(request: bench.Echo) -> bench.Echo:
    global to_run
    await may_run.wait()
    if (to_run := to_run - 1) == 0:
        all_ran.set()
    return request


async def main() -> None:
    """In a backlog, nothing ends until all has been submitted."""
    numbers, text = iter(range(load["calls"])), "x" * load["text_bytes"]
    async with fabric.connect(app, state_dir="state") as node:
        send = node.submit if load["is_backlog"] else node.call
        if not load["is_backlog"]:
            may_run.set()

        async def keep_sending() -> None:
            for number in numbers:
                await send(bench.Echo(number=number, text=text))

        started_at = time.perf_counter()
        await asyncio.gather(*(keep_sending() for _ in range(load["callers"])))
        may_run.set()
        await all_ran.wait()
        seconds = time.perf_counter() - started_at
    print(json.dumps({"seconds": seconds, "call_us": seconds * 1e6 / load["calls"], "peak_mib": peak_mib()}))


asyncio.run(main())
