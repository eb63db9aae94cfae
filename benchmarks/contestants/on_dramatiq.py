"""Dramatiq on Redis, with results stored. A worker is one process of 8 threads."""

import os
import signal

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks import job
from benchmarks.contestants.model import Echo

URL = os.environ["BENCH_URL"]

broker = RedisBroker(url=URL)
broker.add_middleware(Results(backend=RedisBackend(url=URL)))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def echo(request: dict[str, object]) -> dict[str, object]:
    return Echo.model_validate(request).model_dump()


def submit(number: int) -> dramatiq.Message:
    return echo.send(Echo(number=number, text=job.TEXT).model_dump())


def collect(number: int, message: dramatiq.Message) -> None:
    reply = Echo.model_validate(message.get_result(block=True, timeout=job.TIMEOUT_S * 1000))
    job.check(number, reply.number, reply.text)


if job.is_worker():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=8).start()
    job.announce_ready()
    signal.pause()
else:
    job.drive_blocking(submit, collect)
