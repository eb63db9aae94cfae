"""Measures what each kind of limit costs a desktop, beside the same work with no limit. It has no target.

Each pass is a fresh node on an empty folder, and the order is shuffled.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import time
from pathlib import Path
from statistics import median

import fabric
from benchmarks import job
from benchmarks.harness.running import begin, positive, scratch

bench = fabric.load_proto(Path(__file__).with_name("contestants") / "echo.proto")

ENTITIES, SLOTS = 2000, 8
UNLIMITED = "none"

CASES: dict[str, tuple[list[fabric.Limit], int]] = {
    UNLIMITED: ([], 1),
    "a rate that is never reached": ([fabric.Limit(rate=100_000)], 1),
    "concurrency=8, for each of 50 keys": ([fabric.Limit(concurrency=8, per="text")], 50),
    "concurrency=8": ([fabric.Limit(concurrency=8)], 1),
    "concurrency=1": ([fabric.Limit(concurrency=1)], 1),
    "rate=500, for one key": ([fabric.Limit(rate=500, per="text")], 1),
    "rate=100, for one key": ([fabric.Limit(rate=100, per="text")], 1),
}
"""The limits, and the number of keys that the requests have."""


async def entities_per_s(limits: list[fabric.Limit], keys: int, folder: Path) -> float:
    app = fabric.App()

    @app.processor(concurrency=SLOTS, limits=limits)
    async def echo(request: bench.Echo) -> bench.Echo:
        return request

    requests = [bench.Echo(number=number, text=f"key {number % keys}") for number in range(ENTITIES)]
    async with fabric.connect(app, state_dir=folder) as node:
        started_at = time.perf_counter()
        results = [await handle.result(job.TIMEOUT_S) for handle in await node.submit_many(requests)]
        seconds = time.perf_counter() - started_at
    if results != requests:
        raise SystemExit(f"Under {limits}, an entity got a wrong result.")
    return ENTITIES / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=positive, default=3)
    passes = parser.parse_args().passes
    begin()
    rates: dict[str, list[float]] = {name: [] for name in CASES}
    for _ in range(passes):
        for name in random.sample(list(CASES), len(CASES)):
            with scratch() as folder:
                rates[name].append(asyncio.run(entities_per_s(*CASES[name], folder)))
    print(f"{'limit':36}{'entities/s':>12}{'range':>16}{'share':>8}")
    for name, each in rates.items():
        spread, share = f"{min(each):,.0f}-{max(each):,.0f}", median(each) / median(rates[UNLIMITED])
        print(f"{name:36}{median(each):12,.0f}{spread:>16}{share:8.2f}")


if __name__ == "__main__":
    main()
