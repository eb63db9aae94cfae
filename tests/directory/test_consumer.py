import asyncio

import pytest

from fabric.base.errors import ConfigError, Conflict, InvalidEntity, Unavailable
from fabric.contracts import pb
from fabric.contracts.failures import from_failure
from fabric.directory import consumer, tombstones
from fabric.directory.replay import MAX_MISSED_TURNS
from tests.directory.builders import (
    DAY,
    DRAINING,
    GONE,
    HOUR,
    REGISTERED,
    UNCHANGED,
    UPDATED,
    Bench,
    capacity,
    node,
    presence,
    processor,
    told,
)
from tests.directory.mesh import LOG_KEY, TOPICS, Mesh, offer, stop
from tests.waiting import until


@pytest.fixture
async def serving(mesh):
    task = await mesh.consume()
    await mesh.shown()
    return task


def error_of(reply):
    return from_failure(reply.failure)


async def intrude(mesh, record):
    base = await mesh.log.load()
    bench = Bench(record, directory=base.directory)
    await mesh.log.save(base, bench.directory, bench.events)


async def test_nodes_that_were_there_first_are_logged_and_their_heartbeats_write_nothing(mesh):
    load = iter(range(1000))
    await mesh.join("a", offer(in_flight=lambda: next(load)))
    await mesh.clock.advance(1)
    await mesh.consume()
    await until(mesh.stored)
    await mesh.pass_time(120)
    events = (await mesh.log.load()).content.events
    assert told(events) == ["node_registered a", "processor_registered a.count", "capacity_updated a.count"]
    assert mesh.blobs.puts == 1


async def test_the_verbs_answer_with_commits_snapshots_and_sweeps(mesh, serving):
    records = [node(), presence(seq=1), presence(), processor(), capacity(), presence(seq=3, state=GONE)]
    commits = [(await mesh.ask(record)).commit for record in records]
    assert [each.outcome for each in commits] == [
        REGISTERED,
        UNCHANGED,
        UPDATED,
        REGISTERED,
        REGISTERED,
        UPDATED,
    ]
    assert [each.snapshot_seq for each in commits] == [1, 1, 1, 2, 3, 3]
    assert (await mesh.ask(snapshot={})).snapshot.fingerprint == commits[-1].snapshot_fingerprint
    swept = (await mesh.ask(sweep={})).sweep
    assert (told(swept.events), swept.snapshot_seq) == (["processor_expired p", "node_expired a"], 5)


async def test_a_refusal_crosses_the_broker_as_itself(mesh, serving, caplog):
    assert isinstance(error_of(await mesh.ask(presence())), Conflict)
    assert error_of(await mesh.ask(node(seq=0))).violations[0].field == "seq"
    for payload in (b"", b"\xff"):
        assert isinstance(error_of(await mesh.ask(payload=payload)), InvalidEntity)


async def test_no_reply_leaves_the_namespace_and_the_request_still_counts(mesh, serving):
    outside = await mesh.listen("other/>")
    await mesh.send(pb.DirectoryRequest(node=node()).SerializeToString(), "other/a2a/v1/gateway/response/a/b")
    await until(mesh.shown)
    assert not outside


async def test_a_snapshot_that_is_too_large_for_the_broker_is_an_error_and_not_silence():
    async with Mesh(max_payload_bytes=1000) as mesh:
        await mesh.consume()
        for number in range(20):
            await mesh.ask(node(f"n{number}"))
        assert "too large" in (await mesh.ask(snapshot={})).failure.message


async def test_a_node_that_came_by_verb_reaches_all_views_and_lapses_in_each_on_time(mesh, serving):
    early = await mesh.join("early")
    for record in (node(), processor(), capacity(max_in_flight=3)):
        await mesh.ask(record)
    await until(early.live)
    await mesh.pass_time(80)
    late = await mesh.join("late")
    await late.view.probe(["a"], 60)
    assert (late.live(), late.view.snapshot().capacities[0].max_in_flight) == (["p"], 3)
    await mesh.pass_time(10)
    assert early.live() == late.live() == []


async def test_a_node_that_registered_days_ago_and_still_beats_is_relayed(mesh, serving):
    await mesh.ask(node(at=-DAY + 1))
    await mesh.pass_time(10)
    await mesh.ask(presence(at=10, state=DRAINING))
    late = await mesh.join("late")
    await late.view.probe(["a"], 60)
    assert late.view.snapshot().nodes[0].presence.state == DRAINING


async def test_the_next_consumer_speaks_for_a_verbs_node_and_not_for_a_killed_one(mesh, serving):
    killed = await mesh.join("killed", offer())
    await mesh.ask(node())
    await mesh.ask(processor())
    killed.broker.detach()
    await stop(serving)
    await mesh.consume()
    late = await mesh.join("late")
    await late.view.probe(["a"], 60)
    assert "killed" in await mesh.shown()
    assert late.live() == ["p"]


async def test_a_change_shows_only_once_it_is_saved_and_readers_do_not_wait(mesh, serving):
    mesh.blobs.answering.clear()
    relayed = await mesh.listen(TOPICS.advertisement(None, None))
    asking = asyncio.create_task(mesh.ask(node()))
    await until(lambda: mesh.blobs.puts)
    assert (await mesh.shown(), relayed, asking.done()) == ([], [], False)
    mesh.blobs.answering.set()
    await asking
    assert await mesh.shown() == ["a"]


async def test_soft_state_survives_an_unrelated_save(mesh, serving):
    for record in (node(), presence(state=DRAINING), node("b")):
        await mesh.ask(record)
    assert (await mesh.ask(snapshot={})).snapshot.nodes[0].presence.state == DRAINING


async def test_a_failed_save_is_unavailable_and_uses_up_no_seq(mesh, serving, caplog):
    await mesh.ask(node())
    mesh.blobs.down = True
    assert isinstance(error_of(await mesh.ask(node("b"))), Unavailable)
    assert (await mesh.ask(presence())).commit.outcome == UPDATED
    assert await mesh.shown() == ["a"]
    mesh.blobs.down = False
    assert (await mesh.ask(node("b"))).commit.snapshot_seq == 2


async def test_a_long_outage_expires_nobody_stops_no_routing_and_is_one_warning(mesh, serving, caplog):
    old = await mesh.join("old")
    await until(mesh.stored)
    mesh.blobs.down = True
    await mesh.join("new", offer())
    await mesh.pass_time(100)
    assert (old.live(), await mesh.shown()) == (["new.count"], ["old"])
    mesh.blobs.down = False
    await mesh.pass_time(30)
    assert await mesh.stored() == ["new", "old"]
    assert "node_expired old" not in told((await mesh.log.load()).content.events)
    assert [each.levelname for each in caplog.records] == ["WARNING"]


async def test_it_waits_out_an_outage_at_its_start(mesh, caplog):
    mesh.blobs.down = True
    await mesh.consume()
    asking = asyncio.create_task(mesh.ask(node()))
    await mesh.pass_time(10)
    mesh.blobs.down = False
    await mesh.pass_time(5)
    assert (await asking).commit.outcome == REGISTERED
    assert len(caplog.records) == 1


async def test_when_fenced_it_reloads_and_loses_neither_writers_change(mesh, serving):
    await mesh.ask(node())
    await intrude(mesh, node("theirs"))
    assert (await mesh.ask(node("ours"))).commit.snapshot_seq == 3
    assert await mesh.stored() == await mesh.shown() == ["a", "ours", "theirs"]


async def test_a_writer_that_is_fenced_again_and_again_answers_with_a_conflict(mesh, serving, caplog):
    async def always_late(key, data, *, replaces):
        raise Conflict("Another writer has changed it.")

    mesh.blobs.put = always_late
    assert isinstance(error_of(await mesh.ask(node())), Conflict)


@pytest.mark.parametrize("while_serving", [False, True])
async def test_a_damaged_log_ends_it_and_is_never_overwritten(mesh, serving, while_serving):
    await mesh.ask(node())
    if not while_serving:
        await stop(serving)
    await mesh.blobs.put(LOG_KEY, b"damaged", replaces=(await mesh.blobs.get(LOG_KEY)).version)
    task = serving if while_serving else await mesh.consume()
    mesh.shout(node("b"))
    with pytest.raises(ConfigError, match=LOG_KEY):
        await task
    assert (await mesh.blobs.get(LOG_KEY)).data == b"damaged"


async def test_it_sweeps_every_30_seconds(mesh, serving):
    await mesh.ask(node(ttl=1))
    await mesh.pass_time(25)
    assert await mesh.shown() == ["a"]
    await mesh.pass_time(5)
    assert await mesh.stored() == []


async def test_after_a_restart_there_is_grace_and_an_old_epoch_is_still_refused(mesh, serving):
    await mesh.ask(node(epoch=1))
    await mesh.ask(node(epoch=2))
    await stop(serving)
    await mesh.clock.advance(HOUR)
    await mesh.consume()
    assert error_of(await mesh.ask(presence(epoch=1, seq=9))).details == {"reason": "wrong-epoch"}
    await mesh.pass_time(85)
    assert not (await mesh.ask(sweep={})).sweep.events
    await mesh.pass_time(5)
    assert await mesh.shown() == []


async def test_it_probes_again_after_a_reconnection(mesh):
    await mesh.consume(broker := await mesh.connect())
    await mesh.shown()
    broker.detach()
    await mesh.join("a")
    await mesh.clock.advance(1)
    await broker.start()
    await until(mesh.stored)


async def test_its_backlog_is_bounded_and_shares_saves(mesh, serving, caplog, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_BACKLOG", 50)
    mesh.blobs.answering.clear()
    mesh.shout(node())
    await until(lambda: mesh.blobs.puts)
    mesh.shout(*(node(f"n{number}") for number in range(200)))
    await mesh.clock.advance(0)
    mesh.blobs.answering.set()
    await until(lambda: mesh.blobs.puts == 2)
    assert len(await mesh.stored()) == 51
    assert len(caplog.records) == 1


async def test_a_stop_saves_the_goodbye_that_was_sent_just_before(mesh):
    member = await mesh.join("a", offer())
    task = await mesh.consume(member.broker)
    await until(mesh.stored)
    await member.advertiser.close()
    await stop(task)
    assert await mesh.stored() == []


async def test_a_stop_ends_though_storage_hangs_and_the_next_consumer_gets_the_request(
    mesh, serving, monkeypatch
):
    monkeypatch.setattr(consumer, "_LAST_SAVE_S", 0.01)
    mesh.blobs.answering.clear()
    asking = asyncio.create_task(mesh.ask(node()))
    await until(lambda: mesh.blobs.puts)
    await stop(serving)
    mesh.blobs.answering.set()
    await mesh.consume()
    assert (await asking).commit.outcome == REGISTERED


@pytest.mark.parametrize("turns", range(0, 12, 2))
async def test_a_stop_at_any_point_of_its_start_leaves_no_task(mesh, turns):
    before = asyncio.all_tasks()
    task = await mesh.consume()
    for _ in range(turns):
        await asyncio.sleep(0)
    await stop(task)
    await until(lambda: asyncio.all_tasks() <= before)


@pytest.mark.parametrize("killed", [False, True])
async def test_short_lived_holders_of_the_role_do_not_make_the_log_grow(mesh, killed, monkeypatch):
    monkeypatch.setattr(tombstones, "MAX_TOMBSTONES", 8)
    monkeypatch.setattr(mesh.log, "_max_events", 8)
    await mesh.join("steady")
    for number in range(3 * MAX_MISSED_TURNS):
        member = await mesh.join(f"call-{number}")
        task = await mesh.consume(member.broker)
        await mesh.clock.advance(0.1)
        if killed:
            member.broker.detach()
        await member.advertiser.close()
        await stop(task)
        await member.view.close()
    saved = await mesh.log.load()
    assert "steady" in saved.directory.nodes
    assert len(saved.directory.nodes) <= (MAX_MISSED_TURNS + 2 if killed else 1)
    assert len(saved.content.checkpoint.node_positions) <= 8 + MAX_MISSED_TURNS + 3
