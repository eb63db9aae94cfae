"""Celery on Redis, with results stored and late acknowledgement. A worker uses the solo pool."""

import os

from celery import Celery, signals
from celery.result import AsyncResult

from benchmarks import job
from benchmarks.contestants.model import Echo

URL = os.environ["BENCH_URL"]

app = Celery(broker=URL, backend=URL)


@app.task(name="echo", pydantic=True, acks_late=True)
def echo(request: Echo) -> Echo:
    return request


def submit(number: int) -> AsyncResult:
    return echo.delay(Echo(number=number, text=job.TEXT).model_dump())


def collect(number: int, result: AsyncResult) -> None:
    reply = Echo.model_validate(result.get(timeout=job.TIMEOUT_S))
    job.check(number, reply.number, reply.text)


if job.is_worker():
    signals.worker_ready.connect(lambda **_: job.announce_ready(), weak=False)
    app.worker_main(["worker", "--pool=solo", f"--hostname={os.getpid()}", "--without-mingle"])
else:
    job.drive_blocking(submit, collect)
