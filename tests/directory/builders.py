"""Valid records with defaults. Times are seconds after an arbitrary start."""

import pytest

from fabric.base.errors import Conflict
from fabric.contracts import pb
from fabric.directory import describe_cluster, queries, reducer
from fabric.directory.records import Instant, from_ns
from fabric.directory.snapshots import snapshot_of
from fabric.directory.state import Directory

START_NS = 1_800_000_000 * 10**9
HOUR, DAY = 3600, 86_400
CLUSTER = describe_cluster("demo", START_NS)
V1, V2 = "1" * 64, "2" * 64
DOCUMENT = pb.SchemaReference(type_name="words.Document", descriptor_fingerprint=V1)
COUNT = pb.SchemaReference(type_name="words.Count", descriptor_fingerprint=V1)
REGISTERED, UPDATED, UNCHANGED = 1, 2, 3
ACTIVE, SUSPECT, GONE, DRAINING = 1, 2, 3, 4


def span(seconds):
    return from_ns(round(seconds * 10**9))


def stamp(seconds):
    return from_ns(START_NS + round(seconds * 10**9))


def instant(seconds, wall=None):
    return Instant(START_NS + round((seconds if wall is None else wall) * 10**9), round(seconds * 10**9))


def node(id="a", epoch=1, seq=1, at=0, ttl=90, **fields):
    fields = {"cluster_id": "demo", **fields}
    return pb.NodeAdvertisement(
        node_id=id, epoch=epoch, seq=seq, advertised_at=stamp(at), ttl=span(ttl), **fields
    )


def presence(id="a", epoch=1, seq=2, at=0, ttl=90, state=ACTIVE, cluster_id="demo"):
    times = {"last_heartbeat_at": stamp(at), "ttl": span(ttl), "expires_at": stamp(at + ttl)}
    return pb.NodePresence(
        node_id=id, cluster_id=cluster_id, state=state, node_epoch=epoch, heartbeat_seq=seq, **times
    )


def processor(id="p", on="a", epoch=1, seq=1, at=0, ttl=90, node_epoch=1, **fields):
    fields = {"kind": pb.PROCESSOR_KIND_DETERMINISTIC, "accepted_schemas": [DOCUMENT], **fields}
    times = {"advertised_at": stamp(at), "lease_expires_at": stamp(at + ttl)}
    return pb.ProcessorAdvertisement(
        processor_id=id, node_id=on, node_epoch=node_epoch, lease_epoch=epoch, seq=seq, **times, **fields
    )


def capacity(id="p", on="a", epoch=1, seq=1, at=0, **fields):
    return pb.CapacityAdvertisement(
        processor_id=id, node_id=on, source_epoch=epoch, seq=seq, observed_at=stamp(at), **fields
    )


def told(events):
    """Events as words, like 'node_expired a'."""
    names = (pb.ClusterEventType.Name(each.type).removeprefix("CLUSTER_EVENT_TYPE_") for each in events)
    return [
        f"{name.lower()} {each.processor_id or each.node_id}"
        for name, each in zip(names, events, strict=True)
    ]


class Bench:
    """A reducer, the time, and the events so far."""

    def __init__(self, *records, directory=None):
        self.directory = directory or Directory(CLUSTER)
        self.now = instant(0)
        self.events = []
        self.apply(*records)

    def at(self, seconds, wall=None):
        self.now = instant(seconds, wall)
        return self

    def apply(self, *records):
        """The last record's outcome, and its events."""
        result = None
        for record in records:
            applied = reducer.apply(self.directory, record, self.now)
            self.events += applied.events
            result = applied.outcome, told(applied.events)
        return result

    def refuses(self, record):
        """The reason, once it is sure that nothing changed."""
        before = self.snapshot()
        with pytest.raises(Conflict) as refusal:
            self.apply(record)
        assert self.snapshot() == before
        return refusal.value.details["reason"]

    def sweep(self):
        events = reducer.sweep(self.directory, self.now)
        self.events += events
        return told(events)

    def eligible(self, *query, **named):
        found = queries.eligible(self.directory, self.now.steady_ns, *query, **named)
        return [each.processor_id for each in found]

    def snapshot(self):
        return snapshot_of(self.directory, self.now.wall_ns)

    def log(self, **fields):
        fields = {"events": self.events, **fields}
        return pb.ClusterEventLog(cluster_id="demo", cluster_fingerprint=CLUSTER.fingerprint, **fields)
