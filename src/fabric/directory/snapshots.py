"""A directory as messages: the cluster's descriptor, snapshots and checkpoints."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from fabric.contracts import pb
from fabric.contracts.names import check_slug
from fabric.directory.records import Registration, copy_of, from_ns, id_of, position_of
from fabric.directory.state import Directory
from fabric.directory.tombstones import Tombstone


def describe_cluster(cluster_id: str, created_at_ns: int) -> pb.ClusterDescriptor:
    cluster = pb.ClusterDescriptor(
        cluster_id=check_slug(cluster_id, "cluster id"),
        display_name=cluster_id,
        protocol_revisions=[1],
        created_at=from_ns(created_at_ns),
    )
    cluster.fingerprint = fingerprint_of(cluster)
    return cluster


def fingerprint_of(message: pb.ClusterDescriptor | pb.ClusterSnapshot) -> str:
    content = copy_of(message, without=("fingerprint",)).SerializeToString(deterministic=True)
    return hashlib.sha256(content).hexdigest()


def snapshot_of(directory: Directory, wall_ns: int) -> pb.ClusterSnapshot:
    """Records are shown as they were sent, with their senders' times, and until they are swept."""
    snapshot = pb.ClusterSnapshot(
        cluster=directory.cluster,
        captured_at=from_ns(wall_ns),
        snapshot_seq=directory.seq,
        nodes=[
            pb.NodeRecord(
                advertisement=node.advertisement,
                presence=node.presence,
                capacity=directory.capacities.get((id, "")),
            )
            for id, node in sorted(directory.nodes.items())
        ],
        processors=[each.advertisement for _, each in sorted(directory.processors.items())],
        capacities=[each for _, each in sorted(directory.capacities.items()) if each.processor_id],
    )
    snapshot.fingerprint = fingerprint_of(snapshot)
    return snapshot


def checkpoint_of(directory: Directory) -> pb.DirectoryCheckpoint:
    """It is dated like the last event, so that the events after it can never be dated earlier."""
    at_ns = directory.last_event_ns
    state = snapshot_of(directory, at_ns)
    nodes = (node.advertisement for node in state.nodes)
    return pb.DirectoryCheckpoint(
        state=state,
        node_positions=_positions(nodes, directory.departed_nodes.standing(at_ns)),
        processor_positions=_positions(state.processors, directory.departed_processors.standing(at_ns)),
    )


def _positions(held: Iterable[Registration], departed: Iterable[Tombstone]) -> list[pb.FencingPosition]:
    positions = [pb.FencingPosition(id=id_of(record), **position_of(record)._asdict()) for record in held]
    positions += (
        pb.FencingPosition(id=id, departed_at=from_ns(departed_ns), **position._asdict())
        for departed_ns, id, position in departed
    )
    return sorted(positions, key=lambda each: each.id)
