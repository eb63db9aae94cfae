"""A process of the mesh, for tests to kill and freeze. It prints a JSON line for each thing that it does.

Its one argument is JSON: `name`, `config`, `options` for its processor, what to `submit`, and its `wait`.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import fabric

ARGUMENTS = json.loads(sys.argv[1])
jobs = fabric.load_proto("jobs.proto")
app = fabric.App()


def say(event, **facts):
    os.write(
        1, json.dumps({"event": event, "by": ARGUMENTS["name"], "at": time.time(), **facts}).encode() + b"\n"
    )


async def report_on(flag, ctx):
    while not Path(f"{flag}-{ARGUMENTS['name']}").exists():
        await asyncio.sleep(0.01)
    try:
        await ctx.progress(ARGUMENTS["name"])
    except fabric.Cancelled:
        say("refused")


@app.processor(**ARGUMENTS["options"])
async def echo(job: jobs.Job, ctx: fabric.Context) -> jobs.Done:
    say("start", text=job.text, attempt=ctx.attempt)
    match job.text.split():
        case ["block", seconds]:
            time.sleep(float(seconds))
        case ["die"]:
            await asyncio.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)
        case ["await", flag]:
            await report_on(flag, ctx)
        case ["await", flag, "stubbornly"]:
            reporting = asyncio.create_task(report_on(flag, ctx))
            while not reporting.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([reporting])
        case ["sleep", seconds, *_]:
            await asyncio.sleep(float(seconds))
    return jobs.Done(text=f"{job.text} by {ARGUMENTS['name']}", attempt=ctx.attempt)


async def submit(node, numbers):
    for number in numbers:
        handle = await node.submit(
            jobs.Job(text=f"secret-payload {number}"), id=f"job-{number}", wait=ARGUMENTS["wait"]
        )
        say("accepted", number=number)
        if number % 3 == 0:
            say("ended", number=number, text=(await handle.result()).text)


async def watch_readiness(node):
    while True:
        say("readiness", ready=(ready := node.ready))
        while node.ready == ready:
            await asyncio.sleep(0.02)


async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with fabric.connect(app, name=ARGUMENTS["name"], config=ARGUMENTS["config"]) as node:
        watching = asyncio.create_task(watch_readiness(node))
        await asyncio.sleep(0)
        say("ready", node=node.id)
        numbers = iter(ARGUMENTS["submit"])
        await asyncio.gather(*(submit(node, numbers) for _ in range(16)))
        await stop.wait()
        watching.cancel()


asyncio.run(main())
