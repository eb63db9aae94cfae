"""The job that every contestant does: 1 KiB of text goes to a worker, is validated, returns, and is checked.

A contestant is a script. It takes the seconds to spend under load, and prints one line of JSON.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

TEXT = "x" * 1024
IN_FLIGHT = 256
SINGLE_CALLS_S = 2.0


def load_seconds() -> float:
    return float(sys.argv[1])


def check(number: int, reply_number: int, reply_text: str) -> None:
    if (reply_number, reply_text) != (number, TEXT):
        raise SystemExit(f"Call {number} got a wrong reply.")


def report(latencies_s: list[float], calls: int, elapsed_s: float) -> None:
    cuts = statistics.quantiles(latencies_s, n=100)
    print(json.dumps({"calls_per_s": calls / elapsed_s, "p50_ms": cuts[49] * 1e3, "p99_ms": cuts[98] * 1e3}))


async def drive(call: Callable[[int], Awaitable[None]]) -> int:
    """Single calls, then the load with its drain. Returns the number of calls in all."""
    numbers, latencies_s = itertools.count(), []
    await call(next(numbers))
    end = time.perf_counter() + SINGLE_CALLS_S
    while (started := time.perf_counter()) < end:
        await call(next(numbers))
        latencies_s.append(time.perf_counter() - started)

    async def keep_calling() -> None:
        while time.perf_counter() < started + load_seconds():
            await call(next(numbers))

    await asyncio.gather(*(keep_calling() for _ in range(IN_FLIGHT)))
    elapsed_s, total = time.perf_counter() - started, next(numbers)
    report(latencies_s, total - len(latencies_s) - 1, elapsed_s)
    return total
