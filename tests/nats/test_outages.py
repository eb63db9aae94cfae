import asyncio
import contextlib

import nats as nats_py
import pytest

from fabric.base.errors import Unavailable
from fabric.broker.interface import Message, Queue
from fabric.broker.nats.mapping import stream_of, subject_of
from tests.broker.inboxes import listen, take
from tests.servers.process import free_port
from tests.waiting import until


async def until_delivered(connection, queue, taken, payload):
    async def offered():
        with contextlib.suppress(Unavailable):
            await connection.send(Message(queue.topic, payload))
        return payload in taken.payloads

    await until(offered)


@pytest.mark.parametrize("disk", ["kept", "emptied"])
async def test_all_comes_back_after_a_restart(serve, connect, queue, disk):
    server, back = serve(), asyncio.Event()
    connection, idle = await connect(server.url), Queue("idle", "idle")
    connection.on_reconnect(back.set)
    heard, taken = await listen(connection, "news"), await take(connection, queue, prefetch=1)
    await connection.declare(idle)
    await connection.send(Message(idle.topic, b"before"))
    await connection.send(Message(queue.topic, b"before"))
    (stale,) = await taken.at_least(1)

    server.stop()
    await until(lambda: not connection.connected)
    with pytest.raises(Unavailable):
        await connection.send(Message(queue.topic, b"meanwhile"))
    late = await listen(connection, "news")
    if disk == "emptied":
        server.wipe()
    server.start()
    await until(back.is_set)

    assert connection.connected
    if disk == "emptied":
        await connection.send(Message(queue.topic, b"after"))
    fresh = (await taken.at_least(2))[1]
    stale.ack()  # On an empty disk, the new message has the number that this one had.
    fresh.nack()
    assert (await taken.at_least(3)).payloads[1:] == [b"before" if disk == "kept" else b"after"] * 2
    assert [each.depth for each in await connection.queues("idle")] == [disk == "kept"]
    connection.publish(Message("news", b""))
    await asyncio.gather(heard.at_least(1), late.at_least(1))


@pytest.mark.parametrize("deleted", ["stream", "consumer"])
async def test_a_consumer_makes_again_what_was_deleted(nats, connect, queue, deleted):
    connection = await connect(nats.url)
    taken = await take(connection, queue)
    async with await nats_py.connect(nats.url) as operator:
        if deleted == "stream":
            await operator.jetstream().delete_stream(stream_of(queue.name))
        else:
            await operator.jetstream().delete_consumer(stream_of(queue.name), "workers")
    await until_delivered(await connect(nats.url), queue, taken, b"work")
    assert connection.connected


async def test_a_send_to_a_declared_queue_that_was_deleted_fails_and_brings_it_back(nats, connect, queue):
    connection = await connect(nats.url)
    await connection.declare(queue)
    await (await connect(nats.url)).delete_queue(queue.name)
    with pytest.raises(Unavailable, match="was deleted"):
        await connection.send(Message(queue.topic, b""))
    await until(lambda: connection.queues(queue.name))


async def test_it_is_not_connected_while_a_consumer_cannot_come_back(nats, connect, queue, caplog):
    connection, operator = await connect(nats.url), await connect(nats.url)
    taken = await take(connection, queue)
    await operator.delete_queue(queue.name)
    await operator.declare(Queue(f"{queue.name}-squatter", queue.topic))
    await until(lambda: "two queues" in caplog.text)
    assert not connection.connected
    await operator.delete_queue(f"{queue.name}-squatter")
    await until(lambda: connection.connected)
    await until_delivered(operator, queue, taken, b"work")


async def test_a_silent_network_is_noticed_and_fills_no_buffer_without_end(relay, connect, queue, caplog):
    connection = await connect(relay.url)
    taken = await take(connection, queue)
    relay.freeze()
    megabyte = bytes(1024 * 1024)
    receipts = [connection.send(Message(queue.topic, megabyte)) for _ in range(70)]
    assert "more slowly than they are sent" in str(receipts[-1].exception())
    outcomes = await asyncio.gather(*receipts, return_exceptions=True)
    assert all(isinstance(outcome, Unavailable) for outcome in outcomes)
    await until(lambda: "it was silent" in caplog.text)
    assert not connection.connected
    relay.thaw()
    await until_delivered(connection, queue, taken, b"work")


async def test_closing_on_a_silent_network_ends_and_leaves_no_task(relay, connect, queue):
    def ours():
        return [task for task in asyncio.all_tasks() if "Relay" not in repr(task)]

    before = ours()
    connection = await connect(relay.url)
    await take(connection, queue)
    relay.freeze()
    for _ in range(30):
        connection.publish(Message(queue.topic, bytes(1024 * 1024)))
    await connection.close()
    await until(lambda: ours() == before)


async def test_a_dead_host_in_the_list_is_passed_over(nats, connect):
    dead = f"127.0.0.1:{free_port()}"
    for _ in range(6):
        assert (await connect(f"{nats.url},{dead}")).connected
    with pytest.raises(Unavailable, match=f"{dead}: the connection was refused"):
        await connect(f"nats://{dead}")


async def test_a_replicated_queue_outlives_the_server_that_leads_it(serve, connect, queue):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    servers = {
        f"n{port}": serve(
            f"server_name: n{port}\ncluster {{ name: c, listen: 127.0.0.1:{port}, routes: [{routes}] }}"
        )
        for port in ports
    }
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers.values())
    connection = await connect(f"nats://{hosts}?replicas=3")

    async def consuming():
        with contextlib.suppress(Unavailable):
            return [await take(connection, queue, prefetch=1)]

    (taken,) = await until(consuming, timeout=60)
    await connection.send(Message(queue.topic, b"held"))
    await connection.send(Message(queue.topic, b"waiting"))
    await taken.at_least(1)
    async with await nats_py.connect(next(iter(servers.values())).url) as operator:
        cluster = (await operator.jetstream().consumer_info(stream_of(queue.name), "workers")).cluster
    assert len(cluster.replicas) == 2
    servers[cluster.leader].stop()

    def got_the_rest():
        taken[-1].ack()
        return b"waiting" in taken.payloads

    await until(got_the_rest, timeout=60)


async def test_a_subject_that_is_not_text_costs_one_reconnection(nats, connect, queue):
    connection, back = await connect(nats.url), asyncio.Event()
    connection.on_reconnect(back.set)
    await listen(connection, f"{queue.topic}/*")
    _, writer = await asyncio.open_connection("127.0.0.1", nats.port)
    with contextlib.closing(writer):
        writer.write(b'CONNECT {"verbose":false}\r\nPUB %s.\xff 0\r\n\r\n' % subject_of(queue.topic).encode())
        await until(back.is_set)
