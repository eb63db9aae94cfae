"""The job that every contestant does: 1 KiB of text goes to a worker, is validated, returns, and is checked.

A contestant is a module. Given the seconds to spend under load, it calls, and prints one line of JSON. Given
`work`, it is a worker until it is stopped.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

TEXT = "x" * 1024
IN_FLIGHT = 256
SINGLE_CALLS_S = 2.0
TIMEOUT_S = 60


def is_worker() -> bool:
    return sys.argv[1] == "work"


def load_seconds() -> float:
    return float(sys.argv[1])


def announce_ready() -> None:
    Path(f"ready-{os.getpid()}").touch()


def check(number: int, reply_number: int, reply_text: str) -> None:
    if (reply_number, reply_text) != (number, TEXT):
        raise SystemExit(f"Call {number} got a wrong reply.")


async def drive(call: Callable[[int], Awaitable[None]]) -> int:
    """One call to warm up, single calls, then the load with its drain. Returns the number of calls in all."""
    numbers = itertools.count()

    async def call_until(end: float, latencies_s: list[float]) -> None:
        while (started := time.perf_counter()) < end:
            await call(next(numbers))
            latencies_s.append(time.perf_counter() - started)

    single_s: list[float] = []
    loaded_s: list[float] = []
    await call(next(numbers))
    await call_until(time.perf_counter() + SINGLE_CALLS_S, single_s)
    start = time.perf_counter()
    await asyncio.gather(*(call_until(start + load_seconds(), loaded_s) for _ in range(IN_FLIGHT)))
    return _report(single_s, loaded_s, time.perf_counter() - start)


def drive_blocking(submit: Callable[[int], T], collect: Callable[[int, T], None]) -> int:
    """The same for a caller that blocks. It keeps a window of calls open, and waits for the oldest."""
    numbers = itertools.count()

    def call_until(end: float, width: int) -> list[float]:
        window: deque[tuple[float, int, T]] = deque()
        latencies_s = []
        while (now := time.perf_counter()) < end or window:
            if now < end and len(window) < width:
                window.append((now, number := next(numbers), submit(number)))
            else:
                started, number, pending = window.popleft()
                collect(number, pending)
                latencies_s.append(time.perf_counter() - started)
        return latencies_s

    collect(first := next(numbers), submit(first))
    single_s = call_until(time.perf_counter() + SINGLE_CALLS_S, 1)
    start = time.perf_counter()
    loaded_s = call_until(start + load_seconds(), IN_FLIGHT)
    return _report(single_s, loaded_s, time.perf_counter() - start)


def _report(single_s: list[float], loaded_s: list[float], elapsed_s: float) -> int:
    calls = 1 + len(single_s) + len(loaded_s)
    figures = {"calls": calls, "calls_per_s": len(loaded_s) / elapsed_s, "loaded_at": time.time() - elapsed_s}
    for prefix, latencies_s in (("", single_s), ("loaded_", loaded_s)):
        cuts = statistics.quantiles(latencies_s, n=100, method="inclusive")
        figures |= {f"{prefix}p50_ms": cuts[49] * 1e3, f"{prefix}p99_ms": cuts[98] * 1e3}
    print(json.dumps(figures))
    return calls
