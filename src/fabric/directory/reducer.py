"""The directory's transitions: functions of a state, a record and a time, with no I/O.

These hold after every call, in whatever order records come:

1. Each presence, processor and capacity belongs to a held node, at that node's epoch. A processor's
   capacity belongs to a held processor, at its lease epoch.
2. The position of an id only rises. It outlives the record as a tombstone, until that is so old that the
   advertisements which it fenced are refused for their age, or until newer tombstones crowd it out.
3. A refusal changes nothing, and neither does a repeat: it does not even extend a lease.
4. Each durable change is one event. Their seqs have no gaps, their times never fall, and replaying them
   gives the same state but for what is soft: heartbeats, refreshes and `in_flight`.
5. A lease runs on our steady clock from the moment that it is heard, for a capped time. No wall clock,
   the sender's or ours, can lengthen or shorten it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory import fences
from fabric.directory.records import (
    KINDS,
    Instant,
    Record,
    Registration,
    copy_of,
    from_ns,
    is_soft,
    presence_of,
)
from fabric.directory.state import Directory

SWEEP_S = 30.0

_STORED = {
    "node": pb.CLUSTER_EVENT_TYPE_NODE_REGISTERED,
    "processor": pb.CLUSTER_EVENT_TYPE_PROCESSOR_REGISTERED,
    "capacity": pb.CLUSTER_EVENT_TYPE_CAPACITY_UPDATED,
}
_EXPIRED = {"node": pb.CLUSTER_EVENT_TYPE_NODE_EXPIRED, "processor": pb.CLUSTER_EVENT_TYPE_PROCESSOR_EXPIRED}


class Applied(NamedTuple):
    outcome: pb.ApplyOutcome
    events: Sequence[pb.ClusterEvent] = ()


def apply(directory: Directory, record: Record, now: Instant, *, vouched: bool = False) -> Applied:
    """Take in one record, or raise `InvalidEntity`, `Conflict` or, when full, `Unavailable`.

    A record is `vouched` for if the consumer relays it as current, and then its age does not matter.
    """
    record = copy_of(record)
    record.DiscardUnknownFields()  # No rule bounds their size.
    held = directory.held(record)
    if record == held:
        return Applied(pb.APPLY_OUTCOME_UNCHANGED)

    validate(record)
    if isinstance(record, pb.NodeAdvertisement):
        validate(presence_of(record))  # A legal time plus a legal TTL may be no legal time.
    fences.check_order(directory, record, _event_time_ns(directory, now))
    if isinstance(record, Registration) and not vouched:
        fences.check_age(record, now.wall_ns)
    soft = is_soft(held, record)
    if isinstance(record, Registration) and not soft:
        fences.check_room(directory, record)

    events = [_expire(directory, each, now) for each in orphaned_by(directory, record)]
    directory.store(record, now.steady_ns)
    if not soft:
        events.append(_event(directory, _STORED[KINDS[type(record)]], record, now))
    return Applied(pb.APPLY_OUTCOME_UPDATED if held else pb.APPLY_OUTCOME_REGISTERED, events)


def sweep(directory: Directory, now: Instant) -> list[pb.ClusterEvent]:
    """Remove the lapsed processors, and then the nodes that have lapsed or are gone, each in order of id."""
    lapsed = sorted(id for id, each in directory.processors.items() if each.lapses_ns <= now.steady_ns)
    events = [_expire(directory, directory.processors[id].advertisement, now) for id in lapsed]
    for node_id in sorted(id for id, node in directory.nodes.items() if not node.is_here(now.steady_ns)):
        events += dismiss(directory, node_id, now)
    return events


def dismiss(directory: Directory, node_id: str, now: Instant) -> list[pb.ClusterEvent]:
    """Remove a node, after its processors."""
    leaving: list[Registration] = [*directory.processors_of(node_id), directory.nodes[node_id].advertisement]
    return [_expire(directory, record, now) for record in leaving]


def orphaned_by(directory: Directory, record: Record) -> list[pb.ProcessorAdvertisement]:
    """The processors of the epoch that `record` ends, if it ends one."""
    node = directory.nodes.get(record.node_id)
    if node and isinstance(record, pb.NodeAdvertisement) and record.epoch != node.advertisement.epoch:
        return directory.processors_of(record.node_id)
    return []


def _expire(directory: Directory, record: Registration, now: Instant) -> pb.ClusterEvent:
    directory.remove(record, _event_time_ns(directory, now))
    return _event(directory, _EXPIRED[KINDS[type(record)]], record, now)


def _event(directory: Directory, what: pb.ClusterEventType, record: Record, now: Instant) -> pb.ClusterEvent:
    directory.seq += 1
    directory.last_event_ns = _event_time_ns(directory, now)
    event = pb.ClusterEvent(
        seq=directory.seq,
        occurred_at=from_ns(directory.last_event_ns),
        type=what,
        node_id=record.node_id,
        processor_id=getattr(record, "processor_id", ""),
    )
    getattr(event, KINDS[type(record)]).CopyFrom(record)
    return event


def _event_time_ns(directory: Directory, now: Instant) -> int:
    return max(now.wall_ns, directory.last_event_ns)
