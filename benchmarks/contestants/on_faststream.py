"""FastStream on a JetStream work queue on disk, acknowledged after the handler. It stores no outcome."""

import asyncio
import os

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, RetentionPolicy, StorageType

from benchmarks import job
from benchmarks.contestants.model import Echo

STREAM = JStream("jobs", retention=RetentionPolicy.WORK_QUEUE, storage=StorageType.FILE)

# By default it logs two lines for each message.
broker = NatsBroker(os.environ["BENCH_URL"], logger=None)


async def work() -> None:
    @broker.subscriber("echo", queue="workers", stream=STREAM, ack_policy=AckPolicy.NACK_ON_ERROR)
    async def echo(request: Echo) -> Echo:
        return request

    await broker.start()
    job.announce_ready()
    await asyncio.Event().wait()


async def call(number: int) -> None:
    request = Echo(number=number, text=job.TEXT)
    answer = await broker.request(request, "echo", stream=STREAM.name, timeout=job.TIMEOUT_S)
    reply = Echo.model_validate_json(answer.body)
    job.check(number, reply.number, reply.text)


async def main() -> None:
    async with broker:
        await job.drive(call)


asyncio.run(work() if job.is_worker() else main())
