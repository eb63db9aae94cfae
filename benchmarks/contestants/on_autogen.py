"""autogen-core in one process. It stores nothing."""

import asyncio

from autogen_core import AgentId, MessageContext, RoutedAgent, SingleThreadedAgentRuntime, message_handler

from benchmarks import job
from benchmarks.contestants.model import Echo


class Echoer(RoutedAgent):
    @message_handler
    async def echo(self, message: Echo, ctx: MessageContext) -> Echo:
        return message


async def main() -> None:
    runtime = SingleThreadedAgentRuntime()
    await Echoer.register(runtime, "echo", lambda: Echoer("Echoes."))
    workers = [AgentId("echo", key) for key in "ab"]

    async def call(number: int) -> None:
        reply = await runtime.send_message(Echo(number=number, text=job.TEXT), workers[number % 2])
        job.check(number, reply.number, reply.text)

    runtime.start()
    await job.drive(call)
    await runtime.stop()


asyncio.run(main())
