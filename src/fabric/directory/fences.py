"""The reasons for which a directory refuses a valid record. Each has a `reason` in its error's details."""

from __future__ import annotations

from fabric.base.errors import Conflict, Unavailable
from fabric.contracts import pb
from fabric.directory.records import SECOND_NS, Record, Registration, id_of, position_of, subject_of, to_ns
from fabric.directory.state import Directory, footprint_bytes
from fabric.directory.tombstones import MAX_AGE_NS

MAX_SIZE_BYTES = 7 * 1024 * 1024
"""This leaves room for tombstones in the log's 8 MiB, and keeps each list within a snapshot's limit."""

RACES = frozenset({"unregistered", "wrong-epoch", "stale"})
"""The reasons that healthy nodes give rise to, when a message is late, lost or repeated."""


def check_order(directory: Directory, record: Record, at_ns: int) -> None:
    """The fences that live traffic and a replay have in common."""
    ours = directory.cluster.cluster_id
    if isinstance(record, pb.NodeAdvertisement | pb.NodePresence) and record.cluster_id != ours:
        why = f"it is for the cluster '{record.cluster_id}', and this is '{ours}'"
        raise _refusal(record, "other-cluster", why, "Give all nodes of a namespace one cluster id.")
    if not isinstance(record, pb.NodeAdvertisement):
        _check_owner(directory, record)
    _check_position(directory, record, at_ns)


def check_age(record: Registration, wall_ns: int) -> None:
    if wall_ns - to_ns(record.advertised_at) > MAX_AGE_NS:
        why = f"it was advertised more than {MAX_AGE_NS // (3600 * SECOND_NS)} hours ago"
        raise _refusal(record, "too-old", why, "Advertise it afresh, and check the clocks of both hosts.")


def check_room(directory: Directory, record: Registration) -> None:
    growth_bytes = footprint_bytes(record) - footprint_bytes(directory.held(record))
    if directory.size_bytes + growth_bytes > MAX_SIZE_BYTES:
        raise Unavailable(
            f"The directory has no room for the {subject_of(record)}: {len(directory.nodes):,} nodes and "
            f"{len(directory.processors):,} processors fill its {MAX_SIZE_BYTES:,} bytes.",
            remedy="Wait for departed nodes to be swept, or split the mesh into namespaces.",
            details={"reason": "full"},
        )


def _check_owner(
    directory: Directory, record: pb.NodePresence | pb.ProcessorAdvertisement | pb.CapacityAdvertisement
) -> None:
    if (node := directory.nodes.get(record.node_id)) is None:
        why = f"the node '{record.node_id}' is not registered"
        raise _refusal(record, "unregistered", why, "Register the node first.")
    owner: Registration = node.advertisement
    if isinstance(record, pb.CapacityAdvertisement) and record.processor_id:
        processor = directory.processors.get(record.processor_id)
        if processor is None or processor.advertisement.node_id != record.node_id:
            why = f"the node '{record.node_id}' has no such processor"
            raise _refusal(record, "unregistered", why, "Register the processor first.")
        owner = processor.advertisement

    named = record.source_epoch if isinstance(record, pb.CapacityAdvertisement) else record.node_epoch
    if named != (current := position_of(owner).epoch):
        why = f"it names epoch {named}, and the {subject_of(owner)} is at epoch {current}"
        raise _refusal(record, "wrong-epoch", why, "Register again with a higher epoch, and name that one.")


def _check_position(directory: Directory, record: Record, at_ns: int) -> None:
    held, offered = directory.held(record), position_of(record)
    fence = position_of(held) if held else None
    if held is None and isinstance(record, Registration):
        fence = directory.tombstones(record).fence(id_of(record), at_ns)
    if fence is None:
        return
    if offered <= fence:
        why = f"its position {offered} is not newer than {fence}"
        raise _refusal(record, "stale", why, "Raise the seq with each change, and the epoch with each start.")
    if held and held.node_id != record.node_id and offered.epoch == fence.epoch:
        why = f"the node '{held.node_id}' has it at {fence}, and {offered} is no new lease"
        raise _refusal(record, "taken", why, "Move it with a higher lease_epoch, or give it another id.")


def _refusal(record: Record, reason: str, why: str, remedy: str) -> Conflict:
    return Conflict(
        f"The directory refuses the {subject_of(record)}: {why}.", remedy=remedy, details={"reason": reason}
    )
