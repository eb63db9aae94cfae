"""Several real processes on one state folder, with real signals."""

import asyncio
import base64
import os
import random
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

import fabric
from tests.runtime.contract import Done, Echo, Job, in_state
from tests.waiting import until

SHORT_LEASE = {"lease": {"renew": 0.25, "ttl": 2}}


def replicas_seen(node):
    return sorted(each.node_id for each in node.directory.eligible(Job))


async def test_eight_processes_that_start_at_once_on_an_empty_folder_are_one_mesh(fleet):
    for replica in [fleet.start("twin", concurrency=1) for _ in range(8)]:
        await replica.ready()
    async with fabric.connect() as node:
        await until(lambda: len(replicas_seen(node)) == 8)
        assert replicas_seen(node) == ["twin", *(f"twin-{n}" for n in range(2, 9))]
        handles = [await node.submit(Job(text="await go")) for _ in range(8)]
        await until(lambda: all(replica.said("start") for replica in fleet))
        Path("go-twin").touch()
        assert [(await each.result()).attempt for each in handles] == [1] * 8
    assert [replica.log for replica in fleet] == [""] * 8


async def test_a_killed_processs_work_is_taken_over_without_waiting_for_its_lease(fleet):
    long_lease = {"lease": {"renew": 1, "ttl": 300}}
    first = await fleet.start("first", long_lease).ready()
    async with fabric.connect(config=long_lease) as node:
        handle = await node.submit(Job(text="await go"))
        await until(lambda: first.said("start"))
        await fleet.start("second", long_lease).ready()
        Path("go-second").touch()
        first.process.kill()  # It lent the broker and kept the directory too.
        assert await handle.result(timeout=60) == Done(text="await go by second", attempt=2)
        assert (await handle.status()).failures == 0


def freeze_between_writes(replica):
    """A process that is frozen inside a commit would keep SQLite's lock."""
    with closing(sqlite3.connect(".fabric/fabric.db", timeout=30, isolation_level=None)) as store:
        store.execute("BEGIN IMMEDIATE")
        replica.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, replica.process.pid, os.WSTOPPED)
        store.execute("ROLLBACK")


async def test_a_frozen_process_is_fenced_and_rejoins_when_it_thaws(fleet):
    frozen = await fleet.start("a", {**SHORT_LEASE, "roles": "worker"}).ready()
    async with fabric.connect(config=SHORT_LEASE) as node:
        handle = await node.submit(Job(text="await go stubbornly"))
        await until(lambda: frozen.said("start"))
        other = await fleet.start("b", SHORT_LEASE).ready()
        freeze_between_writes(frozen)
        await until(lambda: other.said("start"))

        Path("go-a").touch()
        frozen.process.send_signal(signal.SIGCONT)
        await until(lambda: frozen.said("refused"))
        await until(lambda: replicas_seen(node) == ["a", "b"])
        assert (await handle.status()).node == "b", "the thawed attempt's result was refused"
        Path("go-b").touch()
        assert await handle.result() == Done(text="await go stubbornly by b", attempt=2)
        assert [(event.attempt, event.text) async for event in handle.events()] == [(2, "b")]

        other.process.kill()
        assert (await node.call(Job(text="next"))).text == "next by a"


async def test_a_handler_that_blocks_its_loop_for_three_leases_starts_once_and_is_named(fleet):
    for replica in [fleet.start(name, SHORT_LEASE) for name in "ab"]:
        await replica.ready()
    async with fabric.connect(config=SHORT_LEASE) as node:
        assert (await node.call(Job(text="block 6"))).attempt == 1
    [start] = fleet.said("start")
    log = fleet["ab".index(start["by"])].log
    assert "The handler of 'echo'" in log and "blocked the event loop" in log


async def test_a_process_that_stalls_for_too_long_exits(fleet):
    stalled = await fleet.start("a", {"lease": {"renew": 0.25, "ttl": 2, "max_stall": 1}}).ready()
    async with fabric.connect() as node:
        await node.submit(Job(text="block 600"), id="stall")
        assert await stalled.exited() == 70
    async with fabric.connect(Echo().app) as node:
        assert (await node.handle("stall").result()).attempt == 2


async def test_a_handler_that_kills_its_process_becomes_a_dead_letter_and_spares_the_others(fleet):
    async def restart_for_ever():
        while True:
            await fleet.start("a", max_attempts=3).exited()

    async with fabric.connect() as node:
        texts = ["sleep 0.3 before", "die", "sleep 0.3 after"]
        before, killer, after = [await node.submit(Job(text=text), wait=True) for text in texts]
        supervisor = asyncio.create_task(restart_for_ever())
        with pytest.raises(fabric.ProcessorFailed, match="died during attempt 5, which ran alone"):
            await killer.result()
        await asyncio.gather(before.result(), after.result())
        supervisor.cancel()
        assert [(s.reason, s.failures) async for s in node.entities()] == [("", 0), ("crashed", 3), ("", 0)]
    assert Counter(each["text"] for each in fleet.said("start"))["die"] == 5


async def test_a_node_that_restarts_is_back_at_once_with_a_higher_epoch(fleet):
    async with fabric.connect() as node:

        def epochs():
            return [each.node_epoch for each in node.directory.eligible(Job) if each.node_id == "a"]

        first = await fleet.start("a").ready()
        [before] = await until(epochs)
        first.process.kill()
        await first.exited()
        await fleet.start("a").ready()
        await until(lambda: epochs() and epochs()[0] > before)
        assert (await node.call(Job(text="back"))).text == "back by a"


async def test_sigterm_finishes_what_is_running_and_leaves_the_rest(fleet):
    first = await fleet.start("a", concurrency=3).ready()
    async with fabric.connect() as node:
        handles = [await node.submit(Job(text="await go")) for _ in range(53)]
        await until(lambda: len(first.said("start")) == 3)
        first.process.terminate()
        await until(lambda: in_state(handles[-1], "waiting"))
        Path("go-a").touch()
        assert await first.exited() == 0
        Path("go-b").touch()
        fleet.start("b")
        results = Counter([((done := await each.result()).text, done.attempt) for each in handles])
    assert results == {("await go by a", 1): 3, ("await go by b", 1): 50}


async def test_kill_9_during_2000_submits_loses_nothing_and_changes_no_ending(fleet):
    chance, total = random.Random(7), 2000
    marks = {"capabilities": ["secret-capability"], "provider": "secret-provider", "max_attempts": 50}
    endings, kills = {}, 0

    def accepted():
        return {each["number"] for each in fleet.said("accepted")}

    def stored_endings():
        with closing(sqlite3.connect(".fabric/fabric.db", timeout=30)) as store:
            rows = store.execute("SELECT id, state, ended_at, result FROM entities WHERE ended_at NOT NULL")
            return {id: ending for id, *ending in rows}

    def assert_nothing_in_clear():
        files = [path for path in Path(".fabric").rglob("*") if path.is_file()]
        assert {"fabric.db", "events.pb.enc"} <= {path.name for path in files}
        for path in files:
            assert b"secret-" not in path.read_bytes(), path
            assert base64.b64encode(b"secret-pa") not in path.read_bytes(), path

    while left := sorted(set(range(total)) - accepted()):
        # Two processes share the work, so one is killed as the broker's lender and one as its borrower.
        pair = [fleet.start(f"p{len(fleet)}", submit=left[half::2][:250], **marks) for half in range(2)]
        for replica in chance.sample(pair, 2):
            await replica.has_said("accepted", min(chance.randint(1, 150), len(replica.to_submit)))
            replica.process.kill()
            await replica.exited()
            kills += 1
        now = stored_endings()
        assert {id: now.get(id) for id in endings} == endings
        endings = now
        assert_nothing_in_clear()

    await fleet.start("last", **marks).ready()
    async with fabric.connect() as node:
        results = [await node.handle(f"job-{number}").result() for number in range(total)]
        assert len([each async for each in node.entities()]) == total
    assert all(each.text.startswith(f"secret-payload {n} by ") for n, each in enumerate(results))
    assert all(results[seen["number"]].text == seen["text"] for seen in fleet.said("ended"))
    assert endings.items() <= stored_endings().items() and kills >= 8
    assert_nothing_in_clear()
