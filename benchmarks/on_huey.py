"""Huey on SQLite with fsync on. Its consumer is a second process, whose 2 threads poll every 1 ms."""

import itertools
import subprocess
import sys
import time
from collections import deque

import job
from huey import SqliteHuey
from huey.api import Result
from pydantic import BaseModel, Field

POLL_S = 0.001

huey = SqliteHuey(filename="huey.db", fsync=True, timeout=60)


class Echo(BaseModel):
    number: int
    text: str = Field(min_length=1)


@huey.task()
def echo(request: str) -> str:
    return Echo.model_validate_json(request).model_dump_json()


def submit(number: int) -> tuple[int, Result]:
    return number, echo(Echo(number=number, text=job.TEXT).model_dump_json())


def collect(number: int, result: Result) -> None:
    reply = Echo.model_validate_json(result.get(blocking=True, timeout=60, backoff=1, max_delay=POLL_S))
    job.check(number, reply.number, reply.text)


def drive() -> None:
    numbers, latencies_s = itertools.count(), []
    collect(*submit(next(numbers)))
    end = time.perf_counter() + job.SINGLE_CALLS_S
    while (started := time.perf_counter()) < end:
        collect(*submit(next(numbers)))
        latencies_s.append(time.perf_counter() - started)

    window: deque[tuple[int, Result]] = deque()
    while time.perf_counter() < started + job.load_seconds():
        window.append(submit(next(numbers)))
        if len(window) == job.IN_FLIGHT:
            collect(*window.popleft())
    for pending in window:
        collect(*pending)
    job.report(latencies_s, next(numbers) - len(latencies_s) - 1, time.perf_counter() - started)


if sys.argv[1] == "consume":
    huey.create_consumer(workers=2, initial_delay=POLL_S, max_delay=POLL_S, backoff=1, periodic=False).run()
else:
    with subprocess.Popen([sys.executable, __file__, "consume"]) as consumer:
        try:
            drive()
        finally:
            consumer.kill()
