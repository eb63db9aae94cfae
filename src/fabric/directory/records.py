"""The four kinds of record, and what can be told from one without a directory."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from fabric.base.clock import Clock
from fabric.broker.topics import Advertisement
from fabric.contracts import pb

SECOND_NS = 10**9
MAX_TTL_NS = 3600 * SECOND_NS
WITHDRAWN_NS = 1
"""The contract has no message for a withdrawal, so the shortest lease that it allows stands for one."""

Record = pb.NodeAdvertisement | pb.ProcessorAdvertisement | pb.CapacityAdvertisement | pb.NodePresence
Registration = pb.NodeAdvertisement | pb.ProcessorAdvertisement
"""The records that hold an id, and leave a tombstone."""

KINDS: dict[type[Record], Advertisement] = {
    pb.NodeAdvertisement: "node",
    pb.ProcessorAdvertisement: "processor",
    pb.CapacityAdvertisement: "capacity",
    pb.NodePresence: "presence",
}
"""Each kind's name: a level of its topic, and its field in an event and in a request."""

_SOFT_FIELDS = {
    "node": ("advertised_at", "ttl", "seq"),
    "processor": ("advertised_at", "lease_expires_at", "seq"),
    "capacity": ("observed_at", "in_flight", "seq"),
}

M = TypeVar("M", bound=Message)


class Instant(NamedTuple):
    """One moment on two clocks. Leases run on the steady one, which nobody can set."""

    wall_ns: int
    steady_ns: int

    @classmethod
    def of(cls, clock: Clock) -> Instant:
        return cls(clock.now_ns(), round(clock.monotonic() * SECOND_NS))


class Position(NamedTuple):
    """Compares epoch first, so a higher epoch wins with any seq."""

    epoch: int
    seq: int

    def __str__(self) -> str:
        return f"(epoch {self.epoch}, seq {self.seq})"


def position_of(record: Record) -> Position:
    match record:
        case pb.NodeAdvertisement():
            return Position(record.epoch, record.seq)
        case pb.ProcessorAdvertisement():
            return Position(record.lease_epoch, record.seq)
        case pb.CapacityAdvertisement():
            return Position(record.source_epoch, record.seq)
        case pb.NodePresence():
            return Position(record.node_epoch, record.heartbeat_seq)


def id_of(record: Record) -> str:
    """The processor that a record is about or, if there is none, the node."""
    return getattr(record, "processor_id", "") or record.node_id


def subject_of(record: Record) -> str:
    kind = KINDS[type(record)]
    return f"{kind} {'' if isinstance(record, Registration) else 'of '}'{id_of(record)}'"


def is_soft(held: Record | None, record: Record) -> bool:
    """Whether `record` would change nothing that must outlive a restart."""
    if isinstance(record, pb.NodePresence):
        return True
    if held is None:
        return False
    fields = _SOFT_FIELDS[KINDS[type(record)]]
    return copy_of(held, without=fields) == copy_of(record, without=fields)


def lease_ns(record: pb.NodePresence | pb.ProcessorAdvertisement) -> int:
    """How long a record holds once it is heard. A length is true even if the sender's clock is wrong."""
    if isinstance(record, pb.NodePresence):
        asked_ns = to_ns(record.ttl)
    else:
        asked_ns = to_ns(record.lease_expires_at) - to_ns(record.advertised_at)
    return 0 if asked_ns <= WITHDRAWN_NS else min(asked_ns, MAX_TTL_NS)


def presence_of(node: pb.NodeAdvertisement) -> pb.NodePresence:
    """The heartbeat that a registration implies."""
    return pb.NodePresence(
        node_id=node.node_id,
        cluster_id=node.cluster_id,
        state=pb.PRESENCE_STATE_ACTIVE,
        last_heartbeat_at=from_ns(to_ns(node.advertised_at)),
        heartbeat_seq=node.seq,
        ttl=from_ns(to_ns(node.ttl)),
        expires_at=from_ns(to_ns(node.advertised_at) + to_ns(node.ttl)),
        node_epoch=node.epoch,
    )


def copy_of(message: M, without: tuple[str, ...] = ()) -> M:
    copy = type(message)()
    copy.CopyFrom(message)
    for field in without:
        copy.ClearField(field)
    return copy


def to_ns(time: Timestamp | Duration) -> int:
    return time.seconds * SECOND_NS + time.nanos


def from_ns(time_ns: int) -> dict[str, int]:
    """The fields of a `Timestamp`, or of a `Duration` that is not negative."""
    seconds, nanos = divmod(time_ns, SECOND_NS)
    return {"seconds": seconds, "nanos": nanos}
