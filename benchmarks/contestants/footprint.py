"""fabric's resident memory when idle, and over 100,000 calls. It prints one line of JSON."""

import asyncio
import json
import os
import subprocess
from collections.abc import Iterator

import fabric
from benchmarks import job
from benchmarks.contestants import on_fabric

CALLS, SAMPLES = 100_000, 10


def resident_mib() -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


async def main() -> None:
    async with fabric.connect(on_fabric.app, state_dir="state") as node:
        await on_fabric.call(node, 0)
        await asyncio.sleep(5)
        idle_mib, loaded_mib = resident_mib(), []
        for _ in range(SAMPLES):
            numbers = iter(range(CALLS // SAMPLES))

            async def keep_calling(numbers: Iterator[int] = numbers) -> None:
                for number in numbers:
                    await on_fabric.call(node, number)

            await asyncio.gather(*(keep_calling() for _ in range(job.IN_FLIGHT)))
            loaded_mib.append(resident_mib())
    print(json.dumps({"idle_mib": idle_mib, "loaded_mib": loaded_mib}))


asyncio.run(main())
