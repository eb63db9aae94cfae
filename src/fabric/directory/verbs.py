"""The directory's requests and replies, as they cross the broker."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from fabric.base.errors import FabricError, InvalidEntity
from fabric.broker.interface import Broker, Delivery, Message, MessageTooLarge
from fabric.broker.topics import REPLY_TO, Topics
from fabric.contracts import pb
from fabric.contracts.failures import to_failure
from fabric.directory.records import Record
from fabric.directory.reducer import Applied

Verb = Record | pb.GetSnapshotRequest | pb.SweepRequest


def parse(message: Message) -> Verb:
    try:
        request = pb.DirectoryRequest.FromString(message.payload)
    except DecodeError:
        request = pb.DirectoryRequest()
    if (name := request.WhichOneof("verb")) is None:
        raise InvalidEntity(
            "The request names no verb of the directory.",
            remedy="Send a fabric.v1.DirectoryRequest with one of its fields set.",
        )
    verb: Verb = getattr(request, name)
    return verb


def committed(applied: Applied, after: pb.ClusterSnapshot) -> pb.DirectoryReply:
    commit = pb.DirectoryCommit(
        outcome=applied.outcome, snapshot_seq=after.snapshot_seq, snapshot_fingerprint=after.fingerprint
    )
    return pb.DirectoryReply(commit=commit)


def swept(applied: Applied, seq: int) -> pb.DirectoryReply:
    return pb.DirectoryReply(sweep=pb.SweepResponse(events=applied.events, snapshot_seq=seq))


def answer(broker: Broker, topics: Topics, request: Delivery, reply: pb.DirectoryReply | FabricError) -> None:
    """Reply, if the request asks for that within the namespace, and take it off its queue."""
    topic = request.message.properties.get(REPLY_TO, "")
    if topics.is_reply(topic):
        try:
            broker.publish(_encode(topic, reply))
        except MessageTooLarge as error:
            broker.publish(_encode(topic, error))
    request.ack()


def _encode(topic: str, reply: pb.DirectoryReply | FabricError) -> Message:
    if isinstance(reply, FabricError):
        reply = pb.DirectoryReply(failure=to_failure(reply))
    return Message(topic, reply.SerializeToString())
