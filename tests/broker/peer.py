"""A process for the lending tests: `peer.py FOLDER SILENCE_S`, driven by one word a line on its input.

It answers each line with its role. Once started, it answers a roll call with its process id.
"""

import asyncio
import os
import select
import sys
from pathlib import Path

from fabric.broker.interface import Message, Queue
from fabric.inmemory_broker import SharedBroker

JOBS = Queue("q/jobs", "jobs")


async def main(folder, silence_s):
    broker = SharedBroker(Path(folder), silence_s=float(silence_s))
    pid = b"%d" % os.getpid()
    broker.on_reconnect(lambda: broker.publish(Message("back", pid)))
    await broker.subscribe("roll-call", lambda call: broker.publish(Message("here", pid)))
    commands = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
    async for line in commands:
        match line.strip():
            case b"start":
                await broker.start()
            case b"hoard":
                await broker.consume(JOBS, lambda delivery: None, prefetch=1)
            case b"fork":
                fork_a_child_that_lives_until_the_input_closes()
        print("lends" if broker.lending else "borrows" if broker.connected else "apart", flush=True)
    await broker.close()


def fork_a_child_that_lives_until_the_input_closes():
    if os.fork() == 0:
        hang_up = select.poll()
        hang_up.register(sys.stdin, select.POLLHUP)
        hang_up.poll()
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
