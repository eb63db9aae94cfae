"""Turns a delivery into a claim, or into a recorded refusal. The delivery may be any bytes at all."""

from __future__ import annotations

import hashlib
import logging
import os

from google.protobuf.message import Message as Payload

from fabric.base.errors import ConfigError, DeadlineExceeded, FabricError, InvalidEntity, Violation
from fabric.broker.interface import Message
from fabric.broker.topics import OWNER, REPLY_TO, STATUS_TO
from fabric.contracts import pb
from fabric.contracts.envelopes import deadline_of, read_envelope
from fabric.contracts.failures import from_failure
from fabric.contracts.names import entity_id_for
from fabric.contracts.rules import invalid
from fabric.runtime.courier import ROUTED
from fabric.runtime.entity import MESH, Claim, Ending, Entity, EntityKey, Placing, Submission
from fabric.runtime.inlet import Inlet
from fabric.runtime.mesh import Mesh
from fabric.runtime.stored import stored_bytes
from fabric.runtime.submitter import conflict, placing_of, profiled
from fabric.runtime.wishes import Wishes

log = logging.getLogger("fabric.runtime")

_MAX_OWNER_LENGTH = 256


class Intake:
    """The way in for one message from a processor's queue."""

    key: EntityKey
    _envelope: pb.EntityEnvelope
    _request: Payload | None

    def __init__(self, mesh: Mesh, inlet: Inlet, message: Message) -> None:
        self.inlet = inlet
        self._mesh = mesh
        self._processor = inlet.processor
        self._message = message

    @property
    def header(self) -> pb.EntityHeader:
        return self._envelope.header

    def admit(self) -> Payload | None:
        """Pass the gate, or raise its refusal. For a claim check, `redeem` does the rest."""
        self._envelope = envelope = read_envelope(self._message.payload)
        self.key = EntityKey(self._owner(), envelope.header.entity_id.lower())
        self._request = self._mesh.gate.admit(
            envelope, (self.inlet.schema,), self._mesh.clock.now_ns()
        ).message
        return self._request

    async def redeem(self) -> Payload | None:
        """None if nobody needs this copy, whose body is then not fetched."""
        mesh, tree, envelope = self._mesh, self.key, self._envelope
        if entity := await mesh.ledger.get(self.key):
            if entity.state != "queued" or not self._is_copy_of(entity):
                await self._answer_repeat(entity)
                return None
            # The row's own check decides, so that a bad copy cannot end a healthy entity.
            tree, envelope = entity.tree, read_envelope(await stored_bytes(mesh, entity))
        self._request = mesh.gate.admit_body(
            self.inlet.schema, await mesh.claim_checks.request_of(tree, envelope)
        )
        return self._request

    async def queued(self) -> Entity | None:
        """Its row, if this copy could be claimed."""
        ledger = self._mesh.ledger
        entity = await ledger.get(self.key) or (await ledger.get(self.key) if await self._adopt() else None)
        if entity and (entity.state != "queued" or not self._is_copy_of(entity)):
            await self._answer_repeat(entity)
            return None
        return entity

    async def claim(self) -> Claim | None:
        """None if nobody needs this copy."""
        return await self._claim() or (await self._claim() if await self.queued() else None)

    async def record(self) -> None:
        """See that it has a row, or a refusal, and claim nothing."""
        mesh = self._mesh
        try:
            if self.admit() is None and not await mesh.persist(mesh.ledger.get, self.key):
                await mesh.persist(self.redeem)
        except FabricError as error:
            await self.refuse(error)
        else:
            await mesh.persist(self.queued)

    async def reject(self, refusal: FabricError, *, may_mismatch: bool) -> None:
        """For one that nothing here knows. With `may_mismatch`, the gate's own refusal says more."""
        try:
            self.admit()
        except FabricError as error:
            refusal = error if may_mismatch else refusal
        await self.refuse(refusal)

    async def refuse(self, error: FabricError) -> None:
        if isinstance(error, ConfigError):  # Such as a key that this node lacks. Another may serve it.
            raise error
        self._mesh.meter.refused("delivery", error.code)
        await self._mesh.persist(self._refuse, error)

    async def _adopt(self) -> bool:
        """An envelope from a producer with no store gets its row here, on the terms that `submit` sets."""
        mesh, schema, request, header = self._mesh, self.inlet.schema, self._request, self.header
        if request is None or self._is_too_old():  # With no request, it had a row a moment ago.
            return False
        try:
            mesh.router.permit(schema, request, header, self.inlet.offer)
        except ConfigError:
            raise
        except FabricError as error:
            await self._refuse(error)
            return False
        asked = Wishes(deadline_ns=header.deadline.ToNanoseconds() if header.HasField("deadline") else None)
        wishes, _ = profiled(mesh, schema, asked, mesh.clock.now_ns())
        submission = self._submission()
        if wishes.deadline_ns and wishes.deadline_ns != asked.deadline_ns:
            submission = submission._replace(deadline=wishes.deadline_ns / 1e9)
        placing = placing_of(schema, request, wishes)
        if await mesh.ledger.place(submission, self._message.payload, placing or Placing()) and placing:
            mesh.waker.expect(0)
        return True

    async def _refuse(self, error: FabricError) -> None:
        mesh = self._mesh
        try:
            self._owner()
            mesh.gate.verify(read_envelope(self._message.payload))
        except InvalidEntity as unsound:
            await self._keep_unsound(unsound)
            return
        late = isinstance(error, DeadlineExceeded)
        ending = Ending("expired", "deadline", error) if late else Ending("rejected", error.code, error)
        submission = self._submission()
        entity = await mesh.ledger.get(self.key)
        if entity is None:
            if not self._is_too_old() and await mesh.ledger.record(submission, self._message.payload, ending):
                mesh.courier.failure(submission.reply_to, submission.id, ending)
        elif entity.ended_at is not None or not self._is_copy_of(entity):
            await self._answer_repeat(entity)
        elif late:
            await mesh.waker.expire(entity)
        elif isinstance(error, InvalidEntity) and await mesh.ledger.reject(entity, ending):
            mesh.courier.failure(entity.reply_to, entity.id, ending)

    async def _claim(self) -> Claim | None:
        mesh, processor = self._mesh, self._processor
        return await mesh.ledger.claim(
            self.key,
            self._envelope.header.payload_digest,
            self.inlet.schema.identity,
            processor.name,
            mesh.host.identity.node_id,
            self.inlet.retries.max_attempts,
        )

    async def _keep_unsound(self, error: InvalidEntity) -> None:
        """Such bytes go under an id of their own: the one that they claim may be a healthy entity's."""
        payload = self._message.payload
        digest = hashlib.sha256(payload).hexdigest()
        entity_id = entity_id_for(f"unsound {self._processor.name} {digest}")
        readable = hasattr(self, "_envelope") and self._envelope.HasField("header")
        ending = Ending("rejected", "invalid-envelope" if readable else "not-an-envelope", error)
        reply_to, status_to = self._reply_topics(entity_id)
        submission = Submission(
            MESH, entity_id, "", "", digest, "", self._processor.name, "", reply_to, status_to, None
        )
        if await self._mesh.ledger.record(submission, payload, ending):
            log.warning("A message for '%s' is kept as dead letter %s.", self._processor.name, entity_id)
        self._mesh.courier.failure(reply_to, entity_id, ending)

    async def _answer_repeat(self, entity: Entity) -> None:
        """A producer with no store cannot ask the ledger, so it hears of a conflict or an ending again."""
        mesh, submission = self._mesh, self._submission()
        routed_alike = entity.processor in ("", self._processor.name)
        repeat = submission._replace(target=entity.target) if routed_alike else submission
        if error := await conflict(mesh, entity, repeat, self._envelope.payload.value):
            mesh.courier.failure(submission.reply_to, entity.id, Ending("rejected", error.code, error))
        elif entity.state == "completed" and (result := await mesh.ledger.result(entity)):
            mesh.courier.result(submission.reply_to, entity.id, result)
        elif entity.ended_at is not None and (failure := mesh.ledger.failure(entity)):
            ending = Ending(entity.state, entity.reason, from_failure(failure))
            mesh.courier.failure(submission.reply_to, entity.id, ending)

    def _is_copy_of(self, entity: Entity) -> bool:
        ours = (self._processor.name, *self.inlet.schema.identity, self._envelope.header.payload_digest)
        return (entity.processor, entity.type_name, entity.fingerprint, entity.digest) == ours

    def _is_too_old(self) -> bool:
        """Its row may have come and gone, and recording it again would run it again."""
        mesh = self._mesh
        if mesh.clock.now() - self._envelope.header.created_at.ToNanoseconds() / 1e9 < mesh.retention_s:
            return False
        log.warning("Dropped entity %s, which has no row and is older than the retention.", self.key.id)
        error = invalid(
            "envelope", [Violation("header.created_at", "retention", "is older than the retention")]
        )
        mesh.courier.failure(self._submission().reply_to, self.key.id, Ending("rejected", error.code, error))
        return True

    def _submission(self) -> Submission:
        envelope, name = self._envelope, self._processor.name
        return Submission(
            *self.key,
            envelope.schema.type_name,
            envelope.schema.descriptor_fingerprint,
            envelope.header.payload_digest,
            "" if ROUTED in self._message.properties else name,
            name,
            envelope.header.trace_id or os.urandom(16).hex(),
            *self._reply_topics(self.key.id),
            deadline_of(envelope),
        )

    def _reply_topics(self, entity_id: str) -> tuple[str, str]:
        """The producer's choice, if it lies in the namespace."""
        topics, asked = self._mesh.topics, self._message.properties
        reply_to, status_to = asked.get(REPLY_TO, ""), asked.get(STATUS_TO, "")
        return (
            reply_to if topics.is_reply(reply_to) else topics.response(MESH, entity_id),
            status_to if topics.is_reply(status_to) else topics.status(MESH, entity_id),
        )

    def _owner(self) -> str:
        owner = self._message.properties.get(OWNER) or MESH
        if len(owner) > _MAX_OWNER_LENGTH or not owner.isprintable():
            cause = f"must be at most {_MAX_OWNER_LENGTH} printable characters"
            raise invalid("message", [Violation(OWNER, "owner", cause)])
        return owner
