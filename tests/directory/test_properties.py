"""Few ids and small numbers, so that random records collide often."""

import random
from contextlib import suppress
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from fabric.base.errors import Conflict
from fabric.contracts.rules import validate
from fabric.directory import tombstones
from fabric.directory.records import Registration, copy_of, id_of, position_of, to_ns
from fabric.directory.replay import replay
from fabric.directory.snapshots import checkpoint_of
from fabric.directory.state import footprint_bytes
from tests.directory.builders import (
    CLUSTER,
    DAY,
    HOUR,
    UNCHANGED,
    Bench,
    capacity,
    node,
    presence,
    processor,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
seeds = st.integers(0, 2**32)


def draw(choose, bench, step):
    """A record that is mostly, and not always, in step with what the directory holds."""
    on, id = choose("abc"), choose("pqr")
    held_node, held_processor = bench.directory.nodes.get(on), bench.directory.processors.get(id)
    node_epoch = max(1, (held_node.advertisement.epoch if held_node else 1) + choose([0] * 8 + [-1, 1]))
    lease = max(
        1, (held_processor.advertisement.lease_epoch if held_processor else 1) + choose([0] * 4 + [1])
    )
    at = (bench.now.wall_ns - to_ns(CLUSTER.created_at)) // 10**9 + choose([0, 0, 0, -HOUR, HOUR])
    seq, ttl = choose([1, step + 1, step + 1, step + 1]), choose([5, 90, 90, DAY])
    load = {"max_in_flight": choose([2, 2, 3]), "in_flight": choose([0, 2])}
    return choose(
        [
            node(on, node_epoch, seq, at, ttl, capabilities=choose([[], [], ["gpu"]])),
            presence(on, node_epoch, seq, at, ttl, state=choose([1, 1, 2, 3, 4])),
            processor(id, on, lease, seq, at, ttl, node_epoch, provider=choose(["", "", "x"])),
            capacity(id, on, lease, seq, at, **load),
            capacity("", on, node_epoch, seq, at, **load),
        ]
    )


def history(seed, bench, gaps=(1, 10, 60), steps=120):
    """Drives the bench through records, sweeps and steps of the wall clock. Yields each accepted record."""
    choose, steady, wall, sent = random.Random(seed).choice, 0, 0, []
    for step in range(steps):
        if choose(range(10)) == 0:
            gap = choose(gaps)
            steady, wall = steady + gap, wall + gap + choose([0, 0, 0, -HOUR])
            bench.at(steady, wall).sweep()
        sent.append(choose(sent) if sent and choose(range(6)) == 0 else draw(choose, bench, step))
        before = bench.directory.copy()
        try:
            bench.apply(sent[-1])
        except Conflict:
            assert whole(bench.directory) == whole(before)
        else:
            yield sent[-1]


def departed(directory):
    graves = directory.departed_nodes, directory.departed_processors
    return [sorted(each.standing(directory.last_event_ns)) for each in graves]


def whole(directory):
    tables = directory.nodes, directory.processors, directory.capacities
    return directory.seq, directory.last_event_ns, *map(dict, tables), departed(directory)


def durable(directory):
    return (
        directory.seq,
        {id: copy_of(n.advertisement, ("seq", "advertised_at", "ttl")) for id, n in directory.nodes.items()},
        {
            id: copy_of(each.advertisement, ("seq", "advertised_at", "lease_expires_at"))
            for id, each in directory.processors.items()
        },
        {
            key: copy_of(each, ("seq", "observed_at", "in_flight"))
            for key, each in directory.capacities.items()
        },
        departed(directory),
    )


@seeded
@given(seeds)
def test_every_record_has_its_owner_and_positions_only_rise(seed):
    bench, highest = Bench(), {}
    directory = bench.directory
    for record in history(seed, bench):
        if isinstance(record, Registration):
            assert position_of(record) >= highest.get(id_of(record), (0, 0))
            highest[id_of(record)] = position_of(record)
        for each in directory.nodes.values():
            assert each.presence.node_epoch == each.advertisement.epoch
        for each, _ in directory.processors.values():
            assert each.node_epoch == directory.nodes[each.node_id].advertisement.epoch
        for (node_id, id), each in directory.capacities.items():
            owner = (directory.processors[id] if id else directory.nodes[node_id]).advertisement
            assert (owner.node_id, position_of(owner).epoch) == (node_id, each.source_epoch)

    held = [*directory.nodes.values(), *directory.processors.values()]
    assert directory.size_bytes == sum(footprint_bytes(each.advertisement) for each in held)
    assert [event.seq for event in bench.events] == list(range(1, directory.seq + 1))
    times = [to_ns(event.occurred_at) for event in bench.events]
    assert times == sorted(times)
    validate(bench.snapshot())


@seeded
@given(seeds)
def test_repeats_change_nothing(seed):
    bench, accepted = Bench(), []
    for record in history(seed, bench):
        before = whole(bench.directory)
        assert bench.apply(record) == (UNCHANGED, [])
        assert whole(bench.directory) == before
        accepted.append(record)

    before = durable(bench.directory)
    for record in accepted:
        if isinstance(record, Registration):
            with suppress(Conflict):
                assert bench.apply(record) == (UNCHANGED, [])
    assert durable(bench.directory) == before


@seeded
@given(seeds, st.integers(0, 60), st.sampled_from([1, 1024]))
def test_a_replay_equals_the_live_directory_but_for_soft_state(seed, checkpoint_after, max_tombstones):
    bench, checkpoint = Bench(), None
    with patch.object(tombstones, "MAX_TOMBSTONES", max_tombstones):
        for count, _ in enumerate(history(seed, bench, gaps=(1, 10, 60, DAY / 2, 2 * DAY))):
            if count == checkpoint_after:
                checkpoint = checkpoint_of(bench.directory)
        later = bench.events[checkpoint.state.snapshot_seq if checkpoint else 0 :]
        for log in (bench.log(), bench.log(checkpoint=checkpoint, events=later)):
            assert durable(replay(log, CLUSTER, 0)) == durable(bench.directory)


@seeded
@given(st.permutations([node(epoch=e, seq=s, capabilities=[f"c{s}"]) for e in (1, 2) for s in (1, 2, 3)]))
def test_in_any_order_the_newest_advertisement_wins(records):
    bench = Bench()
    for record in records:
        with suppress(Conflict):
            bench.apply(record)
    assert bench.snapshot().nodes[0].advertisement == node(epoch=2, seq=3, capabilities=["c3"])
