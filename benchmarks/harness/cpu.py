"""Which of a pass's processes the CPU time goes to, by the kernel's own account."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import psutil

from benchmarks.harness.race import Figures

PARTS = ("Caller", "Workers", "Broker", "PostgreSQL")

_SAMPLE_S = 1.0


def with_cpu(run: Callable[[float], Figures], seconds: float) -> Figures:
    """Do one pass, and add each part's microseconds for each call, from the samples that fall under load."""
    samples: list[tuple[float, Counter[str]]] = []
    spent_s: dict[tuple[int, str], float] = {}
    over = threading.Event()

    def keep_sampling() -> None:
        while not over.wait(_SAMPLE_S):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):  # It has ended, and keeps its last account.
                    spent_s[process.pid, _part_of(process)] = sum(process.cpu_times()[:2])
            by_part: Counter[str] = Counter()
            for (_, part), each in spent_s.items():
                by_part[part] += each
            samples.append((time.time(), by_part))

    (sampler := threading.Thread(target=keep_sampling)).start()
    try:
        figures = run(seconds)
    finally:
        over.set()
        sampler.join()
    loaded = [each for each in samples if 0 < each[0] - figures["loaded_at"] < seconds]
    if len(loaded) < 2:
        return figures | dict.fromkeys(PARTS, float("nan"))
    (first_at, first), (last_at, last) = loaded[0], loaded[-1]
    calls = figures["calls_per_s"] * (last_at - first_at)
    return figures | {part: (last[part] - first[part]) * 1e6 / calls for part in PARTS}


def _part_of(process: psutil.Process) -> str:
    name = process.name()
    if name in ("nats-server", "redis-server"):
        return "Broker"
    if name == "postgres":
        return "PostgreSQL"
    return "Workers" if "work" in process.cmdline() else "Caller"
