"""Cancels, deadlines and retention."""

import asyncio
import contextlib
import itertools
import threading
from datetime import timedelta

import pytest

import fabric
from fabric import testing
from tests.runtime.contract import QUICK, Done, Echo, Job, app_of, in_state
from tests.waiting import until


async def test_work_that_is_cancelled_before_any_worker_runs_never_starts():
    async with fabric.connect() as node:
        for id, to in (("unrouted", None), ("routed", "echo")):
            assert await (await node.submit(Job(text=id), id=id, to=to, wait=True)).cancel()
            await node.submit(Job(text=f"after {id}"), id=f"after {id}", to=to, wait=True)
    echo = Echo()
    async with fabric.connect(echo.app) as node:
        for id in ("unrouted", "routed"):
            await node.handle(f"after {id}").result()
            with pytest.raises(fabric.Cancelled):
                await node.handle(id).result()
    assert sorted(echo.starts) == ["after routed", "after unrouted"]


async def test_cancel_drops_queued_work_and_interrupts_running_work_from_another_node():
    echo = Echo(held=True, concurrency=1)
    async with fabric.connect(echo.app) as node, fabric.connect() as other:
        running, queued = await node.submit(Job(text="running")), await node.submit(Job(text="queued"))
        await until(lambda: echo.starts)
        waiter = asyncio.create_task(running.result())
        assert await other.handle(queued.id).cancel() and await other.handle(running.id).cancel()
        with pytest.raises(fabric.Cancelled):
            await waiter
        assert await until(lambda: echo.interrupted) == [("running", True)]
        echo.open.set()
        await node.call(Job(text="next"))
        assert not await running.cancel()
        assert (await running.status()).failures == 0
    assert echo.starts == ["running", "next"]


async def test_a_cancelled_thread_is_told_and_keeps_its_slot_until_it_returns():
    starts, told, leave = [], threading.Event(), threading.Event()

    def handler(job: Job, ctx: fabric.BlockingContext) -> Done:
        starts.append(job.text)
        while job.text == "slow" and not leave.wait(0.001):
            if ctx.cancelled:
                told.set()
        return Done(text="late")

    async with testing.connect(app_of(handler, concurrency=1)) as node:
        slow, later = await node.submit(Job(text="slow")), await node.submit(Job(text="later"))
        await until(lambda: starts)
        await slow.cancel()
        await until(told.is_set)
        assert (await later.status()).state == "queued"
        leave.set()
        await later.result()
        assert (await slow.status()).state == "cancelled"


async def test_a_deadline_ends_running_queued_and_waiting_work():
    echo, clock = Echo(held=True, concurrency=1), testing.FakeClock()
    async with testing.connect(echo.app, clock=clock) as node:
        handles = [
            await node.submit(Job(text="running"), deadline=timedelta(seconds=31)),
            await node.submit(Job(text="queued"), deadline=30),
            await node.submit(Job(text="waiting"), deadline=30, to="absent", wait=True),
        ]
        await clock.advance(29.9)
        assert [(await each.status()).state for each in handles] == ["running", "queued", "waiting"]
        await clock.advance(1.1)
        assert [(await each.status()).state for each in handles] == ["expired"] * 3
        with pytest.raises(fabric.DeadlineExceeded):
            await handles[0].result()
    assert (echo.starts, echo.interrupted) == (["running"], [("running", True)])


async def test_a_deadline_cuts_a_back_off_short():
    async def handler(job: Job) -> Done:
        raise ValueError

    clock = testing.FakeClock()
    async with testing.connect(app_of(handler), clock=clock, config={"retry": {"backoff": 50}}) as node:
        started = clock.now()
        with pytest.raises(fabric.DeadlineExceeded):
            await node.call(Job(text="a"), deadline=10)
        assert clock.now() - started == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("deadline", [0, -5, -1e300])
async def test_a_deadline_in_the_past_is_refused(deadline):
    async with testing.connect(Echo().app) as node:
        with pytest.raises(fabric.DeadlineExceeded):
            await node.submit(Job(text="a"), deadline=deadline)


async def test_a_deadline_at_the_end_of_time_is_accepted():
    async with testing.connect(Echo().app) as node:
        handle = await node.submit(Job(text="a"), deadline=timedelta.max)
        assert (await handle.status()).deadline.year == 9999


ENDINGS = {"result": "completed", "deadline": "expired", "cancel": "cancelled"}


async def outcome_of(handle):
    try:
        await handle.result()
    except (fabric.DeadlineExceeded, fabric.Cancelled) as error:
        return "cancelled" if isinstance(error, fabric.Cancelled) else "expired"
    return "completed"


@pytest.mark.parametrize("turns_apart", [0, 1, 2, 3, 5, None])
@pytest.mark.parametrize("order", list(itertools.permutations(ENDINGS)), ids="-".join)
async def test_result_deadline_and_cancel_race_to_one_ending(order, turns_apart):
    release, clock = asyncio.Event(), testing.FakeClock()

    async def stubborn(job: Job) -> Done:
        while not release.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await release.wait()
        return Done()

    async def finish():
        release.set()
        await clock.settle()

    async with testing.connect(app_of(stubborn), clock=clock, skip_time=False) as node:
        handle = await node.submit(Job(text="a"), deadline=10)
        await until(lambda: in_state(handle, "running"))
        early = asyncio.create_task(outcome_of(handle))
        moves = {"result": finish, "deadline": lambda: clock.advance(10), "cancel": handle.cancel}
        started = {}
        for name in order:
            started[name] = asyncio.create_task(moves[name]())
            if turns_apart is None:
                await started[name]
            for _ in range(turns_apart or 0):
                await asyncio.sleep(0)
        await asyncio.gather(*started.values())

        ending = await handle.status()
        await clock.advance(3600)
        assert (await handle.status()).to_dict() == ending.to_dict()
        assert await early == await outcome_of(node.handle(handle.id)) == ending.state
    assert started["cancel"].result() == (ending.state == "cancelled")
    assert turns_apart is not None or ending.state == ENDINGS[order[0]]


async def test_all_nodes_see_the_same_endings_when_the_race_is_real():
    async def handler(job: Job) -> Done:
        await asyncio.sleep(float(job.text))
        return Done()

    async def race(n):
        handle = await one.submit(Job(text=str(n % 7 / 100)), deadline=0.05 + n % 5 / 100)
        await asyncio.sleep(n % 11 / 100)
        await other.handle(handle.id).cancel()
        return {
            await outcome_of(handle),
            await outcome_of(other.handle(handle.id)),
            (await handle.status()).state,
        }

    app = app_of(handler, concurrency=200)
    async with fabric.connect(app, config=QUICK) as one, fabric.connect(app, config=QUICK) as other:
        seen = await asyncio.gather(*map(race, range(200)), return_exceptions=True)
    # On a slow machine a deadline can pass before its entity is accepted.
    accepted = [each for each in seen if not isinstance(each, fabric.DeadlineExceeded)]
    assert accepted and all(len(each) == 1 for each in accepted)


async def test_retention_counts_from_the_ending_and_then_frees_the_id():
    clock = testing.FakeClock()

    async def handler(job: Job, ctx: fabric.Context) -> Done:
        await ctx.progress("half")
        return Done(text=job.text)

    async with testing.connect(app_of(handler), clock=clock) as node:
        unended = await node.submit(Job(text="a"), to="absent", wait=True)
        await asyncio.gather(*(node.call(Job(text="first"), id=f"x{n}") for n in range(300)))
        await clock.advance(timedelta(days=7, seconds=-10))
        assert (await node.handle("x0").result()).text == "first"
        await clock.advance(11)
        assert [each.id async for each in node.entities()] == [unended.id]
        with pytest.raises(fabric.UnknownEntity):
            await node.handle("x0").result()
        assert await node._mesh.ledger._read("SELECT count(*) FROM progress") == [(0,)]
        assert (await node.call(Job(text="second"), id="x0")).text == "second"
