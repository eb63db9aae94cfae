import hashlib

import pytest

from fabric.base.errors import Conflict, InvalidEntity, Unavailable
from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory import fences, tombstones
from fabric.directory.records import to_ns
from fabric.directory.snapshots import checkpoint_of
from tests.directory.builders import (
    ACTIVE,
    CLUSTER,
    DAY,
    DRAINING,
    GONE,
    HOUR,
    REGISTERED,
    SUSPECT,
    UNCHANGED,
    UPDATED,
    V1,
    V2,
    Bench,
    capacity,
    node,
    presence,
    processor,
)

each_kind = pytest.mark.parametrize("build", [node, presence, processor, capacity])


@pytest.fixture
def bench():
    return Bench(node(), processor(), capacity(), capacity(""))


class TestPositions:
    def test_a_first_record_registers_and_is_one_event(self):
        bench = Bench()
        assert bench.apply(node()) == (REGISTERED, ["node_registered a"])
        assert bench.apply(processor()) == (REGISTERED, ["processor_registered p"])
        assert bench.apply(capacity()) == (REGISTERED, ["capacity_updated p"])
        assert bench.apply(capacity("")) == (REGISTERED, ["capacity_updated a"])
        assert bench.apply(presence()) == (UPDATED, [])
        assert [event.seq for event in bench.events] == [1, 2, 3, 4]

    @each_kind
    def test_a_refresh_is_soft_and_its_repeat_changes_nothing(self, bench, build):
        assert bench.apply(build(seq=5, at=9)) == (UPDATED, [])
        assert bench.apply(build(seq=5, at=9)) == (UNCHANGED, [])
        assert bench.snapshot().snapshot_seq == 4

    @each_kind
    def test_other_content_at_the_same_position_is_a_conflict(self, bench, build):
        bench.apply(build(seq=5))
        assert bench.refuses(build(seq=5, at=1)) == "stale"

    @each_kind
    def test_a_record_that_was_replaced_is_a_conflict(self, bench, build):
        bench.apply(build(seq=5), build(seq=6))
        assert bench.refuses(build(seq=5)) == "stale"

    def test_a_higher_epoch_wins_with_any_seq(self):
        bench = Bench(node(seq=99))
        assert bench.apply(node(epoch=2, seq=1)) == (UPDATED, ["node_registered a"])
        assert bench.refuses(node(epoch=1, seq=100)) == "stale"

    def test_a_refusal_names_both_positions(self):
        with pytest.raises(Conflict, match=r"node 'a'.*\(epoch 1, seq 2\).*\(epoch 3, seq 4\)"):
            Bench(node(epoch=3, seq=4), node(epoch=1, seq=2))

    def test_a_change_beyond_a_refresh_is_durable(self, bench):
        assert bench.apply(node(seq=2, capabilities=["gpu"])) == (UPDATED, ["node_registered a"])
        assert bench.apply(processor(seq=2, provider="x")) == (UPDATED, ["processor_registered p"])
        assert bench.apply(capacity(seq=2, max_in_flight=4)) == (UPDATED, ["capacity_updated p"])

    def test_load_is_soft(self, bench):
        assert bench.apply(capacity(seq=2, in_flight=3)) == (UPDATED, [])
        assert bench.snapshot().capacities[0].in_flight == 3

    @each_kind
    def test_an_invalid_record_is_refused_before_anything_else(self, build):
        with pytest.raises(InvalidEntity):
            Bench(build(seq=0))

    def test_a_record_is_not_affected_by_what_its_sender_does_with_it_later(self):
        bench = Bench(sent := node())
        sent.seq = 9
        assert bench.snapshot().nodes[0].advertisement.seq == 1

    @pytest.mark.parametrize(
        ("record", "reason"),
        [
            (node("b", cluster_id="other"), "other-cluster"),
            (presence(cluster_id="other"), "other-cluster"),
            (presence("b"), "unregistered"),
            (presence(epoch=2), "wrong-epoch"),
            (processor("q", on="b"), "unregistered"),
            (processor("q", node_epoch=2), "wrong-epoch"),
            (capacity("", on="b"), "unregistered"),
            (capacity("q"), "unregistered"),
            (capacity("p", on="c"), "unregistered"),
            (capacity("", epoch=2), "wrong-epoch"),
            (capacity("p", epoch=2), "wrong-epoch"),
        ],
    )
    def test_a_record_needs_its_owner_at_the_epoch_that_it_names(self, bench, record, reason):
        bench.apply(node("c"))
        assert bench.refuses(record) == reason

    def test_a_processors_capacity_names_its_lease_epoch_and_not_the_nodes(self):
        bench = Bench(node(), processor(epoch=7))
        assert bench.refuses(capacity(epoch=1)) == "wrong-epoch"
        assert bench.apply(capacity(epoch=7))[0] == REGISTERED

    def test_a_processor_changes_node_only_with_a_higher_lease_and_loses_its_capacity(self, bench):
        bench.apply(node("b"))
        assert bench.refuses(processor(on="b", seq=2)) == "taken"
        assert bench.apply(processor(on="b", epoch=2)) == (UPDATED, ["processor_registered p"])
        assert not bench.snapshot().capacities

    def test_a_full_directory_refuses_newcomers_and_still_refreshes(self, bench, monkeypatch):
        monkeypatch.setattr(fences, "MAX_SIZE_BYTES", bench.directory.size_bytes)
        with pytest.raises(Unavailable, match="no room for the node 'b'"):
            bench.apply(node("b"))
        assert bench.apply(node(seq=1000))[0] == UPDATED
        bench.at(90).sweep()
        assert bench.apply(node("b"))[0] == REGISTERED


class TestPresence:
    def test_registering_implies_a_heartbeat_with_the_same_seq(self):
        bench = Bench(node(seq=7, at=3, ttl=20))
        assert bench.apply(presence(seq=7, at=3, ttl=20)) == (UNCHANGED, [])
        assert bench.refuses(presence(seq=7, at=4, ttl=20)) == "stale"

    def test_an_update_in_the_same_epoch_keeps_state_and_heartbeat_seq(self, bench):
        bench.apply(presence(seq=4, state=DRAINING), node(seq=9, at=10))
        assert bench.snapshot().nodes[0].presence == presence(seq=4, at=10, state=DRAINING)

    @pytest.mark.parametrize(
        ("at", "ttl", "replaces"), [(11, 5, True), (10, 91, True), (10, 89, False), (9, 500, False)]
    )
    def test_an_update_replaces_the_window_only_with_a_later_one(self, bench, at, ttl, replaces):
        bench.apply(presence(at=10), node(seq=2, at=at, ttl=ttl))
        assert bench.snapshot().nodes[0].presence == (
            presence(at=at, ttl=ttl) if replaces else presence(at=10)
        )

    def test_a_new_epoch_expires_the_processors_first_and_starts_afresh(self, bench):
        bench.apply(processor("b"), presence(seq=50, state=DRAINING))
        _, events = bench.apply(node(epoch=2))
        assert events == ["processor_expired b", "processor_expired p", "node_registered a"]
        snapshot = bench.snapshot()
        assert list(snapshot.nodes) == [
            pb.NodeRecord(advertisement=node(epoch=2), presence=presence(epoch=2, seq=1))
        ]
        assert not snapshot.capacities

    def test_a_heartbeat_can_shorten_the_window(self, bench):
        bench.apply(presence(ttl=5))
        assert bench.at(5).eligible() == []

    @pytest.mark.parametrize("state", [ACTIVE, GONE])
    def test_a_heartbeat_revives_a_node_until_it_is_swept(self, state):
        bench = Bench(node(), processor(ttl=500), presence(state=state))
        assert bench.at(100).eligible() == []
        assert bench.apply(presence(seq=3, at=100)) == (UPDATED, [])
        assert bench.eligible() == ["p"]


class TestSweep:
    def test_lapsed_processors_go_first_and_then_each_node_after_its_own(self):
        bench = Bench(node("c"), node("b", ttl=10), node("a"), presence("a", state=GONE))
        bench.apply(processor("z", "c", ttl=10), processor("y", "b", ttl=10), processor("x", "b"))
        bench.apply(processor("w", "a"), processor("v", "a"), capacity("w"), capacity(""))
        assert bench.at(10).sweep() == [
            *("processor_expired y", "processor_expired z"),
            *("processor_expired v", "processor_expired w", "node_expired a"),
            *("processor_expired x", "node_expired b"),
        ]
        assert list(bench.directory.nodes) == ["c"]
        assert not bench.directory.capacities

    @pytest.mark.parametrize("state", [ACTIVE, SUSPECT, DRAINING])
    def test_nothing_goes_a_nanosecond_early(self, bench, state):
        bench.apply(presence(state=state))
        assert bench.at(89.999999999).sweep() == []
        assert bench.snapshot().nodes[0].presence.state == state

    def test_an_expiry_carries_the_advertisement_last_held(self, bench):
        bench.apply(node(seq=8), processor(seq=9))
        bench.at(90).sweep()
        assert (bench.events[-2].processor, bench.events[-1].node) == (processor(seq=9), node(seq=8))


class TestTombstones:
    def test_coming_back_needs_a_strictly_newer_position(self, bench):
        bench.at(90).sweep()
        assert bench.refuses(node()) == "stale"
        assert bench.apply(node(seq=2))[0] == REGISTERED
        assert bench.refuses(processor()) == "stale"
        assert bench.apply(processor(seq=2))[0] == REGISTERED
        assert bench.apply(capacity())[0] == REGISTERED

    def test_when_a_tombstone_goes_what_it_fenced_is_too_old(self, bench):
        bench.at(90).sweep()
        assert bench.at(90 + DAY).refuses(node(at=DAY)) == "stale"
        assert bench.at(91 + DAY).refuses(node()) == "too-old"
        assert bench.apply(node(at=DAY))[0] == REGISTERED
        assert bench.refuses(processor(seq=2)) == "too-old"
        assert not checkpoint_of(bench.directory).processor_positions

    def test_the_tombstone_of_a_clock_that_runs_ahead_stands_for_longer(self):
        bench = Bench(early := node(at=5 * HOUR))
        bench.at(90).sweep()
        assert bench.at(DAY + 5 * HOUR).refuses(early) == "stale"
        assert bench.at(DAY + 5 * HOUR + 1).refuses(early) == "too-old"

    def test_past_their_limit_the_oldest_go(self, monkeypatch):
        monkeypatch.setattr(tombstones, "MAX_TOMBSTONES", 2)
        bench = Bench(node("c", ttl=1), node("b", ttl=2), node("a", ttl=3))
        for second in (1, 2, 3):
            bench.at(second).sweep()
        assert [each.id for each in checkpoint_of(bench.directory).node_positions] == ["a", "b"]


class TestClocks:
    @pytest.mark.parametrize("skew", [-23 * HOUR, -100, 0, 100, 3650 * DAY])
    def test_a_lease_runs_from_when_it_is_heard_whatever_the_senders_clock(self, skew):
        bench = Bench(node(at=skew), processor(at=skew))
        assert bench.at(89).eligible() == ["p"]
        assert bench.at(90).eligible() == []
        assert bench.sweep() == ["processor_expired p", "node_expired a"]

    def test_a_sender_whose_clock_is_set_back_stays_live(self):
        bench = Bench(node(at=HOUR), processor(at=HOUR))
        bench.at(60).apply(node(seq=2, at=60), processor(seq=2, at=60), presence(seq=3, at=60))
        assert bench.at(149).eligible() == ["p"]

    def test_a_ttl_is_capped_at_an_hour(self):
        bench = Bench(node(ttl=DAY), processor(ttl=DAY), node("b"), presence("b", ttl=DAY))
        assert bench.at(HOUR - 1).sweep() == []
        assert len(bench.at(HOUR).sweep()) == 3

    def test_a_repeat_does_not_extend_a_lease(self, bench):
        bench.at(60).apply(node(), processor())
        assert bench.at(90).eligible() == []

    def test_a_step_of_our_clock_moves_no_lease_and_no_event_backwards(self, bench):
        assert bench.at(10, wall=HOUR).eligible() == ["p"]
        bench.apply(node("b"))
        assert bench.at(90, wall=-HOUR).sweep() == ["processor_expired p", "node_expired a"]
        times = [to_ns(event.occurred_at) for event in bench.events]
        assert times == sorted(times)

    def test_a_ttl_that_ends_after_the_year_9999_is_invalid(self):
        with pytest.raises(InvalidEntity):
            Bench(node(ttl=9000 * 365 * DAY))


class TestEligibility:
    @pytest.mark.parametrize("state", [SUSPECT, GONE, DRAINING])
    def test_the_node_must_be_active(self, bench, state):
        bench.apply(presence(state=state))
        assert bench.eligible() == []

    @pytest.mark.parametrize(("node_ttl", "lease"), [(10, 90), (90, 10)])
    def test_it_ends_at_either_expiry_before_any_sweep(self, node_ttl, lease):
        bench = Bench(node(ttl=node_ttl), processor(ttl=lease))
        assert bench.at(9.999999999).eligible() == ["p"]
        assert bench.at(10).eligible() == []
        assert len(bench.snapshot().processors) == 1

    @pytest.mark.parametrize(
        ("query", "found"),
        [
            ((), ["bare", "p"]),
            (("", V2), ["bare", "p"]),
            (("words.Document",), ["p"]),
            (("words.Document", V1), ["p"]),
            (("words.Document", V2), []),
            (("words.Other", V1), []),
            (("", "", "ocr"), ["p"]),
            (("", "", "gpu"), []),
        ],
    )
    def test_an_empty_part_of_the_query_matches_anything(self, query, found):
        bench = Bench(node(), processor(capabilities=["ocr"]), processor("bare", accepted_schemas=[]))
        assert bench.eligible(*query) == found

    @pytest.mark.parametrize("whose", ["", "p"])
    @pytest.mark.parametrize(
        ("load", "has_room"),
        [
            ({"in_flight": 99, "active_sessions": 99}, True),
            ({"in_flight": 1, "max_in_flight": 2}, True),
            ({"in_flight": 2, "max_in_flight": 2}, False),
            ({"active_sessions": 1, "max_active_sessions": 2}, True),
            ({"active_sessions": 2, "max_active_sessions": 2}, False),
            ({"max_payload_bytes": 100}, True),
            ({"max_payload_bytes": 99}, False),
        ],
    )
    def test_both_the_node_and_the_processor_must_have_room(self, bench, whose, load, has_room):
        bench.apply(capacity(whose, seq=2, **load))
        assert bool(bench.eligible(payload_bytes=100)) is has_room

    def test_the_advertisements_own_session_limit_counts_too(self):
        bench = Bench(node(), processor(max_active_sessions=2), capacity("", active_sessions=5))
        assert bench.eligible() == ["p"]
        bench.apply(capacity(active_sessions=2))
        assert bench.eligible() == []

    def test_a_negative_size_is_an_error(self):
        with pytest.raises(InvalidEntity, match="payload_bytes=-1"):
            Bench().eligible(payload_bytes=-1)


class TestSnapshot:
    def test_its_lists_are_in_plain_character_order(self):
        bench = Bench(node("n10"), node("n2"), node("n-1"), processor("b", "n10"), processor("a", "n2"))
        bench.apply(capacity("a", "n2"), capacity("b", "n10"), capacity("", "n2"))
        snapshot = bench.snapshot()
        validate(snapshot)
        assert [each.advertisement.node_id for each in snapshot.nodes] == ["n-1", "n10", "n2"]
        assert [each.HasField("capacity") for each in snapshot.nodes] == [False, False, True]
        assert [each.processor_id for each in snapshot.processors] == ["a", "b"]
        assert [each.processor_id for each in snapshot.capacities] == ["b", "a"]

    def test_its_fingerprint_covers_all_else_and_so_the_time(self, bench):
        first, later = bench.snapshot(), bench.at(1).snapshot()
        assert first.fingerprint != later.fingerprint
        for message in (first, first.cluster):
            fingerprint, message.fingerprint = message.fingerprint, ""
            assert hashlib.sha256(message.SerializeToString()).hexdigest() == fingerprint

    def test_an_empty_directory_is_at_seq_zero_and_its_cluster_is_named_by_its_id(self):
        snapshot = Bench().snapshot()
        validate(snapshot)
        assert (snapshot.snapshot_seq, snapshot.cluster) == (0, CLUSTER)
        assert (CLUSTER.display_name, list(CLUSTER.protocol_revisions)) == ("demo", [1])
