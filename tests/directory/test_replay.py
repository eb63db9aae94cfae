import pytest

from fabric.base.errors import Conflict, InvalidEntity
from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory import describe_cluster
from fabric.directory.replay import MAX_MISSED_TURNS, replay
from fabric.directory.snapshots import checkpoint_of, fingerprint_of
from tests.directory.builders import (
    CLUSTER,
    DRAINING,
    GONE,
    HOUR,
    Bench,
    capacity,
    instant,
    node,
    presence,
    processor,
    stamp,
)

NODE_IN, NODE_OUT, PROCESSOR_IN, PROCESSOR_OUT, PRESENCE, CAPACITY = range(1, 7)
DETAILS = dict(enumerate(["node", "node", "processor", "processor", "presence", "capacity"], 1))


def log_of(*steps):
    events = [
        pb.ClusterEvent(
            seq=seq,
            occurred_at=stamp(0),
            type=what,
            node_id=record.node_id,
            processor_id=getattr(record, "processor_id", ""),
            **{DETAILS[what]: record},
        )
        for seq, (what, record) in enumerate(steps, 1)
    ]
    return Bench().log(events=events)


def restarted(log, at=0):
    validate(log)
    return Bench(directory=replay(log, CLUSTER, instant(at).steady_ns)).at(at)


def folded(bench):
    return bench.log(events=[], checkpoint=checkpoint_of(bench.directory))


either_form = pytest.mark.parametrize("stored", [Bench.log, folded])


@either_form
def test_a_restart_gives_one_ttl_of_grace(stored):
    bench = restarted(stored(Bench(node(), processor())), at=5 * HOUR)
    assert bench.at(5 * HOUR + 89).sweep() == []
    assert bench.at(5 * HOUR + 90).sweep() == ["processor_expired p", "node_expired a"]


@either_form
def test_a_heartbeat_from_an_old_epoch_is_refused_after_a_restart(stored):
    bench = Bench(node(), processor())
    assert bench.at(90).eligible() == []
    bench.apply(node(epoch=2, at=90), processor(epoch=2, node_epoch=2, at=90))
    assert bench.eligible() == ["p"]
    assert restarted(stored(bench)).refuses(presence(epoch=1, seq=99)) == "wrong-epoch"


@either_form
def test_a_tombstone_outlives_a_restart_at_the_position_of_an_unlogged_refresh(stored):
    bench = Bench(node(), node(seq=7))
    bench.at(90).sweep()
    assert restarted(stored(bench), at=90).refuses(node(seq=7)) == "stale"


def test_a_checkpoint_holds_soft_state_and_a_node_that_was_gone_gets_no_grace():
    bench = Bench(node(), presence(state=DRAINING), node(seq=9, at=1), node("b"), presence("b", state=GONE))
    again = restarted(folded(bench))
    assert again.snapshot() == bench.snapshot()
    assert again.sweep() == ["node_expired b"]


def test_grace_ends_for_a_node_that_is_silent_through_many_restarts():
    log = Bench(node("a"), node("b")).log(missed_turns={"a": MAX_MISSED_TURNS, "b": MAX_MISSED_TURNS - 1})
    bench = restarted(log)
    assert bench.sweep() == ["node_expired a"]
    bench.apply(presence("b"))
    assert bench.directory.nodes["b"].missed_turns == 0


def test_what_only_older_writers_log_is_replayed():
    log = log_of(
        (NODE_IN, node()),
        (NODE_IN, node(seq=2, at=1)),
        (PRESENCE, presence(state=DRAINING)),
        (CAPACITY, capacity("")),
        (CAPACITY, capacity("", seq=2, in_flight=3)),
    )
    snapshot = restarted(log).snapshot()
    record = snapshot.nodes[0]
    assert (snapshot.snapshot_seq, record.presence.state, record.capacity.in_flight) == (5, DRAINING, 3)


def test_an_undated_tombstone_ages_from_its_checkpoint():
    log = folded(Bench(node()))
    log.checkpoint.node_positions.add(id="b", epoch=4, seq=4)
    assert restarted(log).refuses(node("b")) == "stale"


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([(NODE_OUT, node())], "still has processors"),
        ([(NODE_IN, node(epoch=2))], "still has processors"),
        ([(NODE_OUT, node("b"))], "not held"),
        ([(PROCESSOR_OUT, processor(seq=4))], "not held"),
        ([(PROCESSOR_OUT, processor(epoch=2, seq=5))], "not held"),
        ([(PROCESSOR_OUT, processor(seq=5)), (PROCESSOR_IN, processor(seq=5))], "not newer"),
        ([(PROCESSOR_IN, processor("q", on="b"))], "not registered"),
        ([(NODE_IN, node("b", cluster_id="other"))], "cluster 'other'"),
    ],
)
def test_an_incoherent_log_is_refused(steps, why):
    with pytest.raises(Conflict, match=why):
        restarted(log_of((NODE_IN, node()), (PROCESSOR_IN, processor(seq=5)), *steps))


@pytest.mark.parametrize(
    ("field", "error"),
    [({"seq": 3}, Conflict), ({"occurred_at": {"seconds": 1}}, Conflict), ({"type": 9}, InvalidEntity)],
)
def test_a_gap_a_step_back_or_an_unknown_type_is_refused(field, error):
    log = log_of((NODE_IN, node()), (NODE_IN, node("b")))
    log.events[1].MergeFrom(pb.ClusterEvent(**field))
    with pytest.raises(error):
        restarted(log)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda state: state.cluster.CopyFrom(describe_cluster("demo", 1)), "another cluster"),
        (lambda state: state.nodes.reverse(), "out of order"),
        (lambda state: state.nodes[0].presence.CopyFrom(presence(epoch=2)), "presence of another"),
        (lambda state: state.nodes[0].capacity.CopyFrom(capacity("", on="b")), "capacity of another"),
        (lambda state: state.nodes[0].capacity.CopyFrom(capacity("", epoch=2)), "epoch 2"),
        (lambda state: state.processors[0].CopyFrom(processor(node_epoch=2)), "epoch 2"),
        (lambda state: state.processors[0].CopyFrom(processor(seq=1)), "behind its own fence"),
        (lambda state: state.capacities.append(capacity("")), "out of its place"),
        (lambda state: state.capacities.append(capacity(epoch=2)), "epoch 2"),
    ],
)
def test_an_incoherent_checkpoint_is_refused(spoil, why):
    log = folded(Bench(node(), node("b"), processor(seq=2)))
    spoil(state := log.checkpoint.state)
    state.fingerprint = fingerprint_of(state)
    with pytest.raises(Conflict, match=why):
        restarted(log)


def test_a_checkpoint_must_match_its_fingerprint():
    log = folded(Bench(node()))
    log.checkpoint.state.snapshot_seq += 1
    with pytest.raises(Conflict, match="fingerprint"):
        restarted(log)
