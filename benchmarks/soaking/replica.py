"""The soak's worker. Its handler notes each start and each return in a journal that outlives it."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import fabric
from benchmarks.harness.nodes import serve

SLOTS = 32

Step = Literal["started", "returned"]

soak = fabric.load_proto("soak.proto")
app = fabric.App()


class Attempt(NamedTuple):
    number: int
    attempt: int
    node: str


@app.processor(concurrency=SLOTS)
async def work(task: soak.Task, ctx: fabric.Context) -> soak.Done:
    attempt = Attempt(task.number, ctx.attempt, node=sys.argv[2])
    _note("started", attempt)
    await asyncio.sleep(task.duration_s)
    _note("returned", attempt)
    return soak.Done(**attempt._asdict())


def journal(folder: Path, step: Step) -> list[Attempt]:
    lines = [line.split() for path in folder.glob(f"*.{step}") for line in path.read_text().splitlines()]
    return [Attempt(int(number), int(attempt), node) for number, attempt, node in lines]


def _note(step: Step, attempt: Attempt) -> None:
    with Path(f"{attempt.node}.{step}").open("a") as file:
        file.write(" ".join(map(str, attempt)) + "\n")


if __name__ == "__main__":
    asyncio.run(serve(app, name=sys.argv[2]))
