"""What the in-memory broker promises beyond the conformance suite."""

import asyncio
import contextvars
import gc
import weakref

import pytest

from fabric.base.errors import ConfigError, Unavailable
from fabric.broker.interface import Message, MessageTooLarge, Queue
from fabric.broker.messages import MAX_PROPERTIES_BYTES, OVERHEAD_BYTES
from fabric.inmemory_broker import InMemoryBroker
from fabric.inmemory_broker.connection import MAX_INBOX_BYTES
from tests.broker.inboxes import Heard, listen, numbered, take
from tests.waiting import until

JOBS = Queue("q/jobs", "jobs")


@pytest.fixture
async def connection():
    connection = InMemoryBroker().connect()
    await connection.start()
    yield connection
    await connection.close()


async def test_consumers_take_turns_and_one_without_room_is_passed_over(connection):
    consumers = [await take(connection, JOBS, prefetch=prefetch) for prefetch in (3, 1, 3)]
    for payload in b"abcdefgh":
        await connection.send(Message("jobs", bytes([payload])))
    await consumers[-1].at_least(3)
    assert [b"".join(taken.payloads) for taken in consumers] == [b"adf", b"b", b"ceg"]


async def test_returned_messages_regain_the_head_of_the_queue_in_order(connection):
    held = await take(connection, JOBS, prefetch=3)
    for payload in numbered(5):
        await connection.send(Message("jobs", payload))
    await held.at_least(3)
    await held.subscription.close()
    taken = await (await take(connection, JOBS)).at_least(5)
    assert taken.payloads == numbered(5)
    assert [delivery.redelivered for delivery in taken] == [True, True, True, False, False]


async def test_queues_capture_direct_messages_and_subscribers_hear_sent_ones(connection):
    inboxes = [
        await take(connection, JOBS),
        await take(connection, Queue("q/all", ">")),
        await listen(connection, "jobs"),
    ]
    connection.publish(Message("jobs", b"published"))
    await connection.send(Message("jobs", b"sent"))
    for inbox in inboxes:
        assert (await inbox.at_least(2)).payloads == [b"published", b"sent"]


async def test_even_empty_and_unsettled_messages_fill_a_queue(connection):
    taken = await take(connection, Queue("q/small", "jobs", max_bytes=3 * OVERHEAD_BYTES))
    for _ in range(2):
        await connection.send(Message("jobs", b""))
    await taken.at_least(2)
    with pytest.raises(Unavailable, match="'q/small' is full"):
        await connection.send(Message("jobs", b""))


async def test_the_size_limit_can_be_chosen():
    connection = InMemoryBroker(max_payload_bytes=10).connect()
    with pytest.raises(MessageTooLarge, match="11 bytes; the limit is 10"):
        connection.publish(Message("jobs", bytes(11)))


async def test_a_sender_cannot_change_a_message_after_sending_it(connection):
    heard = await listen(connection, "news")
    payload, properties = bytearray(b"old"), {"name": "old"}
    connection.publish(Message("news", payload, properties))
    payload[:], properties["name"] = b"new", "new"
    assert await heard.at_least(1) == [Message("news", b"old", {"name": "old"})]


async def test_a_callback_does_not_see_the_context_variables_of_the_sender(connection):
    variable, seen = contextvars.ContextVar("variable", default="unset"), []
    await connection.subscribe("news", lambda message: seen.append(variable.get()))
    variable.set("the sender's")
    connection.publish(Message("news", b""))
    assert await until(lambda: seen) == ["unset"]


async def test_a_consumer_that_always_nacks_does_not_starve_the_loop(connection):
    nacked = []
    await connection.consume(JOBS, lambda delivery: nacked.append(delivery.nack()), prefetch=1)
    await connection.send(Message("jobs", b""))
    for _ in range(10):
        await asyncio.sleep(0)
    assert 0 < len(nacked) <= 10


async def test_a_burst_of_direct_messages_is_cut_off_at_a_bound(connection):
    heard, payload = await listen(connection, "news"), bytes(MAX_INBOX_BYTES // 8)
    for _ in range(20):
        connection.publish(Message("news", payload))
    assert len(await heard.at_least(1)) == 8


async def test_an_outage_drops_publishes_fails_receipts_and_defers_subscriptions(connection):
    connection.detach()
    heard = await listen(connection, "news")
    connection.publish(Message("news", b"lost"))
    with pytest.raises(Unavailable):
        await connection.send(Message("news", b"refused"))
    await connection.start()
    connection.publish(Message("news", b"back"))
    assert (await heard.at_least(1)).payloads == [b"back"]


async def test_the_broker_keeps_nothing_of_a_closed_subscription_or_connection():
    broker, heard = InMemoryBroker(), Heard()
    connection = broker.connect()
    await connection.start()
    await take(connection, JOBS)
    await listen(connection, "news/>")
    await (await connection.subscribe("news/*", heard)).close()
    callback_ref, connection_ref = weakref.ref(heard), weakref.ref(connection)
    del heard
    assert callback_ref() is None
    await connection.close()
    del connection
    gc.collect()
    assert connection_ref() is None


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (Message("a//b", b""), ConfigError),
        (Message("a", b"", {"digest": "a\0b"}), ConfigError),
        (Message("a", b"", {"note": "x" * MAX_PROPERTIES_BYTES}), MessageTooLarge),
    ],
)
async def test_a_message_that_a_real_broker_would_damage_is_refused(connection, message, error):
    with pytest.raises(error):
        connection.publish(message)


@pytest.mark.parametrize(
    ("queue", "prefetch"),
    [(JOBS, 0), (Queue("q", "a*b"), 1), (Queue("", "a"), 1), (Queue("q", "a", max_bytes=-1), 1)],
)
async def test_a_consumer_that_could_never_work_is_refused(connection, queue, prefetch):
    with pytest.raises(ConfigError):
        await take(connection, queue, prefetch=prefetch)
