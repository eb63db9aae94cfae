"""The broker loses, repeats or hoards a message, or the store goes away. That costs only time."""

import asyncio

import pytest

import fabric
from fabric import testing
from tests.runtime.contract import QUICK, Echo, Job, in_state
from tests.waiting import until


class Tap:
    """Counts a node's requests, and drops its requests or its direct messages on demand."""

    def __init__(self, node):
        self.sent, self.drop_requests, self.drop_direct = [], False, False
        broker = node._mesh.broker
        self.send, publish = broker.send, broker.publish

        def send(message):
            self.sent.append(message)
            return self.send(message._replace(topic="nowhere") if self.drop_requests else message)

        broker.send = send
        broker.publish = lambda message: self.drop_direct or publish(message)


async def test_a_lost_request_is_published_again_when_a_worker_is_idle():
    async with testing.connect(Echo().app) as node:
        tap = Tap(node)
        tap.drop_requests = True
        handles = await asyncio.gather(*(node.submit(Job(text="a")) for _ in range(1000)))
        tap.drop_requests = False
        results = await asyncio.gather(*(each.result() for each in handles))
    assert {each.attempt for each in results} == {1}
    assert len(tap.sent) == 2000


async def test_a_lost_request_is_published_again_when_later_ones_overtake_it():
    echo, clock = Echo(held=True, concurrency=1), testing.FakeClock()
    async with testing.connect(echo.app, clock=clock, skip_time=False) as node:
        tap, first = Tap(node), await node.submit(Job(text="first"))
        tap.drop_requests = True
        await node.submit(Job(text="lost"))
        tap.drop_requests = False
        await clock.advance(2)
        await node.submit(Job(text="later"))
        await first.cancel()
        await clock.advance(2)
        assert echo.starts == ["first", "later"], "the worker is never idle"
        assert tap.sent[-1].payload == tap.sent[1].payload and len(tap.sent) == 4


@pytest.mark.parametrize(("to", "other", "says"), [(None, "echo", "no `to`"), ("echo", None, "to='echo'")])
async def test_a_request_that_outlives_its_row_is_joined_by_an_exact_repeat(to, other, says):
    echo = Echo()
    async with testing.connect(echo.app, clock=testing.FakeClock()) as node:
        tap = Tap(node)
        tap.drop_requests = True
        await node.submit(Job(text="a"), id="x", to=to)
        await node._mesh.ledger._database.write("DELETE FROM entities", {})  # As a restore does.
        await tap.send(tap.sent[0])
        await until(lambda: echo.starts)
        assert (await node.submit(Job(text="a"), id="x", to=to)).joined
        with pytest.raises(fabric.Conflict, match=says):
            await node.submit(Job(text="a"), id="x", to=other)
    assert echo.starts == ["a"]


async def test_a_long_queue_is_not_flooded():
    echo, clock = Echo(held=True, concurrency=1), testing.FakeClock()
    async with testing.connect(echo.app, clock=clock) as node:
        tap, handles = Tap(node), []
        for _ in range(30):
            handles += await asyncio.gather(*(node.submit(Job(text="a")) for _ in range(30)))
            await clock.advance(2)
        for handle in handles[:30]:
            await handle.cancel()
            await clock.advance(2)
        echo.open.set()
        await asyncio.gather(*(each.result() for each in handles[30:]))
    assert len(tap.sent) == 900


async def test_a_backlog_larger_than_the_queue_drains_from_the_ledger():
    echo = Echo(held=True)
    async with testing.connect(echo.app) as node:
        handles = [await node.submit(Job(text="a", blob=bytes(4_000_000))) for _ in range(40)]
        echo.open.set()
        assert [(await each.result()).attempt for each in handles] == [1] * 40


async def test_a_repeated_request_runs_once():
    echo = Echo(held=True)
    async with testing.connect(echo.app) as node:
        tap, handle = Tap(node), await node.submit(Job(text="a"))
        for _ in range(5):
            await tap.send(tap.sent[0])
        await until(lambda: echo.starts)
        echo.open.set()
        await handle.result()
        await tap.send(tap.sent[0])
        await node.call(Job(text="b"))
    assert echo.starts == ["a", "b"]


async def test_a_lost_reply_and_a_lost_cancel_are_found_in_the_ledger():
    echo = Echo()
    async with testing.connect(echo.app) as node:
        Tap(node).drop_direct = True
        assert (await node.call(Job(text="a"))).text == "a"
        echo.open.clear()
        handle = await node.submit(Job(text="b"))
        await until(lambda: "b" in echo.starts)
        await handle.cancel()
        await node._mesh.clock.advance(1)
    assert echo.interrupted == [("b", True)]


async def test_an_idle_replica_gets_the_work_that_a_busy_one_hoards():
    busy, idle = Echo(held=True, concurrency=1), Echo(concurrency=1)
    async with fabric.connect(busy.app, config=QUICK) as node:
        await node.submit(Job(text="long"))
        handles = [await node.submit(Job(text=str(n))) for n in range(20)]
        async with fabric.connect(idle.app, config=QUICK):
            await asyncio.gather(*(each.result() for each in handles))
    assert busy.starts == ["long"] and len(idle.starts) >= 20


class Outage:
    def __init__(self, node, *, after_commit=False):
        self.on, self.refused = False, 0
        database = node._mesh.ledger._database
        write = database.write

        async def failing(sql, parameters):
            if not self.on:
                return await write(sql, parameters)
            if after_commit:
                await write(sql, parameters)
            self.refused += 1
            raise fabric.Unavailable("The store is away.")

        database.write = failing


async def test_work_in_hand_outlasts_a_store_outage_and_starts_once():
    echo, clock = Echo(held=True, concurrency=2), testing.FakeClock()
    async with testing.connect(echo.app, clock=clock) as node:
        outage = Outage(node)
        handles = [await node.submit(Job(text=str(n))) for n in range(6)]
        await until(lambda: len(echo.starts) == 2)
        outage.on = True
        echo.open.set()
        for _ in range(40):
            await clock.advance(1)
        with pytest.raises(fabric.Unavailable):
            await node.submit(Job(text="refused"))
        assert len(echo.starts) == 2
        outage.on = False
        assert [(await each.result()).attempt for each in handles] == [1] * 6


async def test_a_claim_whose_answer_was_lost_is_handed_back():
    echo, clock = Echo(), testing.FakeClock()
    async with testing.connect(echo.app, clock=clock) as node:
        outage = Outage(node, after_commit=True)
        handle = await node.submit(Job(text="a"))
        outage.on = True
        await until(lambda: outage.refused)
        outage.on = False
        assert await in_state(handle, "running") and not echo.starts
        assert (await handle.result()).attempt == 2
        assert (await handle.status()).failures == 0


async def test_a_busy_worker_that_reconnects_leaves_no_delivery_unsettled():
    echo = Echo(held=True, concurrency=1)
    async with testing.connect(echo.app) as node:
        handles = [await node.submit(Job(text=text)) for text in "abc"]
        await until(lambda: echo.starts)
        node._mesh.broker.detach()
        await node._mesh.broker.start()
        echo.open.set()
        assert [(await each.result(timeout=30)).text for each in handles] == echo.starts == list("abc")


async def test_a_buried_node_learns_its_new_id_although_the_answer_to_its_enrolment_is_lost():
    clock = testing.FakeClock()
    async with testing.connect(clock=clock) as node:
        host = node._mesh.host
        first, enrol = host.identity, host.leases.enrol

        async def enrol_unheard(*arguments):
            del host.leases.enrol
            await enrol(*arguments)
            raise fabric.Unavailable("The store does not answer.", remedy="Try again.")

        host.leases.enrol = enrol_unheard
        await host.leases.bury(host.id)
        for _ in range(3):
            await clock.advance(5)
        enrolled = await node._mesh.ledger._read("SELECT id, epoch FROM nodes WHERE expires_at IS NOT NULL")
        assert enrolled == [host.identity] != [first]
