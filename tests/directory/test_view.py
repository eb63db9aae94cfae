import asyncio
import math

import pytest

from fabric.base.errors import ConfigError
from fabric.broker.interface import Message
from fabric.contracts.rules import validate
from fabric.directory.advertiser import processor_id
from tests.directory.builders import (
    COUNT,
    DAY,
    DRAINING,
    GONE,
    HOUR,
    V1,
    V2,
    capacity,
    node,
    presence,
    processor,
)
from tests.directory.mesh import OTHER_STORE, TOPICS, TTL, offer
from tests.waiting import until


def states(member):
    return {each.presence.node_id: each.presence.state for each in member.view.snapshot().nodes}


@pytest.fixture
async def pair(mesh):
    worker = await mesh.join("worker", offer())
    caller = await mesh.join("caller")
    await caller.view.probe(["worker"], 60)
    await mesh.clock.advance(1)
    return worker, caller


async def test_a_node_sees_its_own_processors_without_the_broker(mesh):
    member = await mesh.join("a", offer(capabilities=("ocr",), provider="acme", model="m"))
    member.broker.detach()
    member.advertiser.offer(offer("late"))
    assert member.live() == ["a.count", "a.late"]
    (found,) = member.view.eligible("words.Document", V1, "ocr")
    assert (found.processor_name, found.result_schema, found.model) == ("count", COUNT, "m")
    assert member.view.eligible("words.Document", V2) == []


async def test_a_newcomer_hears_a_node_in_full_without_waiting_for_its_heartbeat(mesh):
    await mesh.join("a", *(offer(f"p{number}") for number in range(20)))
    await mesh.clock.advance(1)
    newcomer = await mesh.join("b")
    await newcomer.view.probe(["a", "b"], 60)
    assert len(newcomer.live()) == len(newcomer.view.snapshot().capacities) == 20


async def test_a_probe_ends_when_its_time_is_up_or_at_once_if_nobody_is_expected(mesh, pair):
    await pair[1].view.probe([], 60)
    probing = asyncio.create_task(pair[1].view.probe(["worker", "absent"], 2))
    await mesh.clock.advance(1)
    assert not probing.done()
    await mesh.clock.advance(1)
    await probing


async def test_a_probe_is_not_satisfied_by_the_tail_of_an_announcement(mesh):
    view = (await mesh.join("caller")).view
    view.hear(node())
    probing = asyncio.create_task(view.probe(["a"], 60))
    await mesh.clock.advance(0)
    view.hear(presence(seq=2))
    await mesh.clock.advance(0)
    assert not probing.done()
    view.hear(node(seq=3))
    view.hear(presence(seq=4))
    await probing


async def test_a_burst_of_probes_is_coalesced_and_the_last_is_still_answered(mesh, pair):
    answers = await mesh.listen(TOPICS.advertisement("node", "worker"))
    for _ in range(500):
        mesh.client.publish(Message(TOPICS.probe(), b""))
    await until(lambda: answers)
    assert len(answers) < 5
    for _ in range(5):
        await pair[1].view.probe(["worker"], 60)


async def test_a_busy_processor_is_live_and_not_eligible(mesh):
    member = await mesh.join(
        "a", offer(max_in_flight=2, in_flight=lambda: 3), offer("b", max_payload_bytes=9)
    )
    assert member.live() == ["a.b", "a.count"]
    assert [each.processor_name for each in member.view.eligible()] == ["b"]
    assert member.view.eligible(payload_bytes=10) == []


async def test_a_withdrawal_and_a_new_offer_show_everywhere_while_time_stands_still(pair):
    worker, caller = pair
    worker.advertiser.withdraw("count")
    worker.advertiser.withdraw("never-offered")
    assert worker.live() == []
    await until(lambda: not caller.live())
    worker.advertiser.offer(offer())
    await until(caller.live)


async def test_a_draining_node_gets_no_work_even_from_a_newcomer(mesh, pair):
    worker, caller = pair
    worker.advertiser.drain()
    await until(lambda: not caller.live())
    newcomer, seen = await mesh.join("new"), []
    newcomer.view.on_change(lambda: seen.extend(newcomer.live()))
    await mesh.pass_time(2 * TTL)
    assert (states(newcomer)["worker"], seen) == (DRAINING, [])


async def test_a_closed_node_is_gone_at_once_and_says_no_more(mesh, pair):
    worker, caller = pair
    await worker.advertiser.close()
    await until(lambda: states(caller)["worker"] == GONE)
    worker.advertiser.offer(offer("late"))
    await mesh.pass_time(30)
    assert list(states(caller)) == ["caller"]


async def test_a_silent_node_lapses_before_any_sweep_and_is_back_at_once_with_a_higher_epoch(mesh, pair):
    worker, caller = pair
    worker.broker.detach()
    lapses_at = caller.view.valid_until("words.Document")
    await mesh.clock.advance(lapses_at - mesh.clock.now() - 0.001)
    assert caller.live() == ["worker.count"]
    await mesh.clock.advance(0.001)
    assert (caller.live(), caller.view.valid_until("words.Document")) == ([], math.inf)
    assert "worker" in states(caller)
    await mesh.join("worker", offer(), epoch=2)
    await until(caller.live)


async def test_after_a_reconnection_a_node_is_heard_and_hears_what_it_missed(mesh, pair):
    worker, caller = pair
    worker.broker.detach()
    worker.advertiser.withdraw("count")
    worker.advertiser.offer(offer("new"))
    caller.advertiser.offer(offer("other"))
    await worker.broker.start()
    await until(lambda: caller.live() == worker.live() == ["caller.other", "worker.new"])


async def test_a_node_that_takes_a_new_id_leaves_the_old_one_to_its_new_owner(mesh, pair):
    worker, caller = pair
    await mesh.join("worker", offer("heir"), epoch=2)
    worker.advertiser.reidentify("worker-2", 1)
    await until(lambda: caller.live() == worker.live() == ["worker-2.count", "worker.heir"])


async def test_the_revision_ignores_refreshes_and_load(mesh):
    load = [0]
    member = await mesh.join("a", offer(max_in_flight=9, in_flight=lambda: load[0]))
    revision, lapses_at = member.view.revision, member.view.valid_until("words.Document")
    load[0] = 4
    await mesh.pass_time(60)
    assert member.view.revision == revision
    assert member.view.valid_until("words.Document") == pytest.approx(lapses_at + 60, abs=0.01)
    assert member.view.snapshot().capacities[0].in_flight == 4


@pytest.mark.parametrize(
    ("after_s", "record", "changes"),
    [
        (1, processor(seq=2, ttl=20), False),
        (1, presence(), False),
        (1, capacity(), False),
        (1, processor(seq=2, ttl=5), True),
        (1, presence(ttl=5), True),
        (1, presence(state=DRAINING), True),
        (1, processor(seq=2, provider="x"), True),
        (1, processor("q"), True),
        (1, node(epoch=2), True),
        (21, processor(seq=2), True),
    ],
)
async def test_the_revision_changes_when_a_cached_route_could_be_wrong(mesh, after_s, record, changes):
    view, calls = (await mesh.join("caller")).view, []
    view.hear(node())
    view.hear(processor(ttl=20))
    await mesh.clock.advance(after_s)
    before = view.revision
    view.on_change(lambda: calls.append(view.revision))
    view.hear(record)
    assert calls == ([before + 1] if changes else [])


async def test_a_jump_of_a_week_leaves_running_nodes_live(mesh, pair):
    await mesh.consume()
    await mesh.clock.advance(7 * DAY)
    assert pair[0].live() == pair[1].live() == ["worker.count"]


async def test_setting_the_clock_back_neither_drops_the_living_nor_keeps_the_dead(mesh, pair):
    worker, caller = pair
    mesh.clock.offset_ns -= HOUR * 10**9
    await mesh.pass_time(2 * TTL)
    assert caller.live()
    worker.broker.detach()
    await mesh.pass_time(TTL)
    assert not caller.live()


async def test_a_node_with_another_store_gets_no_work_and_is_one_error(mesh, caplog):
    ours = await mesh.join("ours")
    theirs = await mesh.join("theirs", offer(), store_id=OTHER_STORE)
    await mesh.join("storeless", offer(), store_id="")
    await mesh.pass_time(60)
    assert ours.view.strangers() == {"theirs": OTHER_STORE}
    assert ours.live() == [each.processor_id for each in ours.view.eligible()] == ["storeless.count"]
    about = f"The node 'theirs' uses the store {OTHER_STORE} and this one uses 1"
    assert [each.levelname for each in caplog.records if about in each.message] == ["ERROR"]
    await theirs.advertiser.close()
    await until(lambda: not ours.view.strangers())
    await mesh.pass_time(30)
    assert not ours.view.strangers()


@pytest.mark.parametrize(
    ("topic", "payload", "properties"),
    [
        *((f"{kind}/x", b"\xff\xfe", {}) for kind in ("node", "processor", "capacity", "presence")),
        ("node/x", b"", {}),
        ("weather/x", node("x").SerializeToString(), {}),
        ("node/x", node("worker", epoch=9).SerializeToString(), {}),
        ("node/X\n", node("X\n").SerializeToString(), {}),
        ("node/x", node("x", seq=0).SerializeToString(), {}),
        ("node/x", node("x", cluster_id="other").SerializeToString(), {}),
        ("node/x", node("x", at=-2 * DAY).SerializeToString(), {}),
        ("node/x", node("x").SerializeToString(), {"ageNs": "soon"}),
        ("probe", b"junk", {}),
    ],
)
async def test_garbage_is_logged_once_and_harms_nothing(mesh, pair, caplog, topic, payload, properties):
    await mesh.consume()
    await until(mesh.stored)
    garbage = Message(f"acme/prod/a2a/v1/discovery/{topic}", payload, properties)
    mesh.client.publish(garbage)
    await mesh.clock.advance(1)
    logged = list(caplog.records)
    assert {(each.name, each.levelname) for each in logged} == {("fabric.directory", "WARNING")}
    mesh.client.publish(garbage)
    await mesh.clock.advance(1)
    assert caplog.records == logged
    assert pair[1].live() == ["worker.count"]
    assert list(states(pair[1])) == await mesh.stored() == ["caller", "worker"]


async def test_what_no_view_would_accept_is_refused_when_it_is_offered(mesh):
    with pytest.raises(ConfigError, match=r"(?s)processor 'count'.*model-requires-provider"):
        await mesh.join("a", offer(model="m"))


async def test_replicas_never_share_an_id_and_the_longest_names_fit(mesh):
    parts = ["a", "b", "3", "a.b", "b.a", "a.b.3", "b.a.3", "a.1"]
    assert len({processor_id(node_id, name) for node_id in parts for name in parts}) == len(parts) ** 2
    member = await mesh.join("n." + "n" * 38, offer("p" * 80))
    assert len(member.live()) == 1
    validate(member.view.snapshot())
