"""The Solace adapter's rate as a share of the bare client's, and the time of a single call through a node.

    TEST_SOLACE_URL=tcp://username:password@host:55555 python benchmarks/solace_share.py [SECONDS]

Both sides do the same on one connection: publish 1 KiB with a request's properties, get the receipt, take the
message from a queue, read it and acknowledge it. They take turns, so that a busy machine slows both alike.
The queues under `benchmark/q/` stay on the broker.
"""

from __future__ import annotations

import asyncio
import os
import statistics
import sys
import tempfile
import threading
import time

from google.protobuf.wrappers_pb2 import StringValue

import fabric
from fabric.base.addresses import parse_address
from fabric.broker.access import Access
from fabric.broker.interface import Delivery, Message, Queue
from fabric.broker.solace import SolaceBroker, login
from fabric.broker.solace.library import listener

PAYLOAD = b"x" * 1024
PROPERTIES = {"owner": "mesh", "replyTo": "r" * 90, "a2aStatusTopic": "s" * 90}
QUEUE = Queue("benchmark/q/share", "benchmark/share")
IN_FLIGHT, ROUNDS, SINGLE_CALLS = 256, 5, 300


def bare_rate(access: Access, seconds: float) -> float:
    """The client as its samples use it: its default buffers, and the work done on its own threads."""
    from solace.messaging.messaging_service import MessagingService
    from solace.messaging.publisher.persistent_message_publisher import MessagePublishReceiptListener
    from solace.messaging.receiver.message_receiver import MessageHandler
    from solace.messaging.resources.queue import Queue as Endpoint
    from solace.messaging.resources.topic import Topic

    unconfirmed, unread = threading.Semaphore(IN_FLIGHT), threading.Semaphore(IN_FLIGHT)

    def on_receipt(receipt) -> None:
        assert receipt.is_persisted
        unconfirmed.release()

    def on_message(inbound) -> None:
        assert (inbound.get_payload_as_bytes(), inbound.get_properties()) == (PAYLOAD, PROPERTIES)
        receiver.ack(inbound)
        unread.release()

    def take_turn() -> None:
        if not (unconfirmed.acquire(timeout=30) and unread.acquire(timeout=30)):
            raise SystemExit("The bare client lost a message or a receipt.")

    with login.properties(access) as properties:
        service = MessagingService.builder().from_properties(properties).build().connect()
    endpoint = Endpoint.durable_non_exclusive_queue(QUEUE.name)
    receiver = service.create_persistent_message_receiver_builder().build(endpoint).start()
    receiver.receive_async(listener(MessageHandler, on_message))
    publisher = service.create_persistent_message_publisher_builder().build().start()
    publisher.set_message_publish_receipt_listener(listener(MessagePublishReceiptListener, on_receipt))

    count, topic, started = 0, Topic.of(QUEUE.topic), time.perf_counter()
    while time.perf_counter() < started + seconds:
        take_turn()
        publisher.publish(bytearray(PAYLOAD), topic, None, PROPERTIES)
        count += 1
    for _ in range(IN_FLIGHT):
        take_turn()
    rate = count / (time.perf_counter() - started)
    publisher.terminate()
    receiver.terminate()
    service.disconnect()
    return rate


async def adapter_rate(access: Access, seconds: float) -> float:
    broker, count, read = SolaceBroker(access), 0, asyncio.Semaphore(0)

    def on_delivery(delivery: Delivery) -> None:
        assert (delivery.message.payload, delivery.message.properties) == (PAYLOAD, PROPERTIES)
        delivery.ack()
        read.release()

    async def keep_sending() -> None:
        nonlocal count
        while time.perf_counter() < started + seconds:
            await broker.send(Message(QUEUE.topic, PAYLOAD, PROPERTIES))
            await read.acquire()
            count += 1

    await broker.start()
    try:
        await broker.consume(QUEUE, on_delivery, prefetch=IN_FLIGHT)
        started = time.perf_counter()
        async with asyncio.timeout(seconds + 30):
            await asyncio.gather(*(keep_sending() for _ in range(IN_FLIGHT)))
        return count / (time.perf_counter() - started)
    finally:
        await broker.close()


async def single_calls_ms(url: str) -> list[float]:
    """With one slot, each call has to wait for the ack of the one before it."""
    app, times_ms = fabric.App(), []

    @app.processor(concurrency=1)
    async def reply(request: StringValue) -> StringValue:
        return request

    with tempfile.TemporaryDirectory() as folder:
        async with fabric.connect(app, broker=url, namespace="benchmark", state_dir=folder) as node:
            for _ in range(SINGLE_CALLS):
                started = time.perf_counter()
                await node.call(StringValue(value=PAYLOAD.decode()))
                times_ms.append((time.perf_counter() - started) * 1e3)
    return times_ms


def main() -> None:
    if not (url := os.environ.get("TEST_SOLACE_URL")):
        raise SystemExit(__doc__)
    access, seconds = Access(parse_address(url, "broker")), float(sys.argv[1]) if sys.argv[1:] else 20.0
    turn_s = seconds / ROUNDS / 2
    # The adapter goes first, since it creates the queue.
    rounds = [(asyncio.run(adapter_rate(access, turn_s)), bare_rate(access, turn_s)) for _ in range(ROUNDS)]
    adapter, bare = map(statistics.median, zip(*rounds, strict=True))
    shares = [ours / theirs for ours, theirs in rounds]
    print(f"bare client  {bare:,.0f} messages/s")
    print(f"adapter      {adapter:,.0f} messages/s")
    print(f"share        {statistics.median(shares):.2f} (rounds: {min(shares):.2f} to {max(shares):.2f})")
    cuts = statistics.quantiles(asyncio.run(single_calls_ms(url)), n=100)
    print(f"single call  {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")


if __name__ == "__main__":
    main()
