"""Puts a message into an envelope, and reads an envelope from bytes."""

from __future__ import annotations

import os
from hashlib import sha256

from google.protobuf.message import DecodeError, Message

from fabric.base.errors import Violation
from fabric.contracts import pb
from fabric.contracts.rules import invalid
from fabric.contracts.schema import Schema

_LAST_INSTANT_NS = 253_402_300_799 * 10**9


def envelop(
    message: Message, schema: Schema, entity_id: str, now_ns: int, deadline_ns: int | None = None
) -> pb.EntityEnvelope:
    """The envelope of a new tree's root."""
    value = schema.serialize(message)
    envelope = pb.EntityEnvelope()
    header = envelope.header
    header.entity_id = header.scope_id = entity_id
    header.payload_length = len(value)
    header.payload_digest = sha256(value).hexdigest()
    header.completion_policy = pb.COMPLETION_POLICY_STRICT
    header.trace_id = os.urandom(16).hex()
    if deadline_ns is not None:
        deadline_ns = min(max(deadline_ns, 1), _LAST_INSTANT_NS)
        header.deadline.FromNanoseconds(deadline_ns)
        # A deadline that has passed is for the gate to refuse as that, and not as a malformed header.
        now_ns = min(now_ns, deadline_ns - 1)
    header.created_at.seconds, header.created_at.nanos = divmod(now_ns, 10**9)
    envelope.schema.type_name, envelope.schema.descriptor_fingerprint = schema.identity
    envelope.payload.type_url = f"type.googleapis.com/{schema.type_name}"
    envelope.payload.value = value
    return envelope


def read_envelope(data: bytes) -> pb.EntityEnvelope:
    try:
        return pb.EntityEnvelope.FromString(data)
    except DecodeError:
        cause = f"these {len(data):,} bytes are no EntityEnvelope"
        raise invalid("envelope", [Violation("", "not-an-envelope", cause)]) from None


def deadline_of(envelope: pb.EntityEnvelope) -> float | None:
    header = envelope.header
    if not header.HasField("deadline"):
        return None
    return min(header.deadline.ToNanoseconds(), _LAST_INSTANT_NS) / 1e9
