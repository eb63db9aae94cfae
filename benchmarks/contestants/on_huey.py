"""Huey on SQLite with fsync on. Its consumer is a second process, whose 2 threads poll every 1 ms."""

from huey import SqliteHuey
from huey.api import Result

from benchmarks import job
from benchmarks.contestants.model import Echo

POLL_S = 0.001

huey = SqliteHuey(filename="huey.db", fsync=True, timeout=job.TIMEOUT_S)


@huey.task()
def echo(request: str) -> str:
    return Echo.model_validate_json(request).model_dump_json()


def submit(number: int) -> Result:
    return echo(Echo(number=number, text=job.TEXT).model_dump_json())


def collect(number: int, result: Result) -> None:
    answer = result.get(blocking=True, timeout=job.TIMEOUT_S, backoff=1, max_delay=POLL_S)
    reply = Echo.model_validate_json(answer)
    job.check(number, reply.number, reply.text)


if job.is_worker():
    job.announce_ready()
    huey.create_consumer(workers=2, initial_delay=POLL_S, max_delay=POLL_S, backoff=1, periodic=False).run()
else:
    job.drive_blocking(submit, collect)
