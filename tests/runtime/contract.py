"""The contract and the small apps that the runtime's tests share."""

import asyncio
from pathlib import Path

import fabric

PROTO = Path(__file__).with_name("jobs.proto")
jobs = fabric.load_proto(PROTO)
Job, Done, Other = jobs.Job, jobs.Done, jobs.Other

QUICK = {"lease": {"renew": 0.2, "ttl": 1}, "retry": {"backoff": 0.02}, "shutdown_grace": 0.1}


def second_version(folder):
    """The same contract with one more field."""
    path = folder / "v2" / PROTO.name
    path.parent.mkdir()
    path.write_text(PROTO.read_text().replace("bytes blob = 3;", "bytes blob = 3; int32 pages = 4;", 1))
    return fabric.load_proto(path)


class Echo:
    """An app that echoes, notes each start, and holds its handlers while `open` is clear."""

    def __init__(self, contract=jobs, *, held=False, **options):
        self.app = fabric.App()
        self.starts = []
        self.interrupted = []
        self.open = asyncio.Event()
        if not held:
            self.open.set()

        @self.app.processor(**{"name": "echo", **options})
        async def echo(job: contract.Job, ctx: fabric.Context) -> contract.Done:
            self.starts.append(job.text)
            try:
                await self.open.wait()
            except asyncio.CancelledError:
                self.interrupted.append((job.text, ctx.cancelled))
                raise
            return contract.Done(text=job.text, attempt=ctx.attempt, blob=job.blob)


def app_of(handler, **options):
    app = fabric.App()
    app.processor(**options)(handler)
    return app


async def in_state(handle, state):
    status = await handle.status()
    return status if status.state == state else None
