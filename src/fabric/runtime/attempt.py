"""One run of a handler under one claim, and the recording of what came of it."""

from __future__ import annotations

import asyncio
import logging
import random
import sys
import time
import traceback
from hashlib import sha256
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from fabric.base.errors import Cancelled, InvalidEntity, Permanent, PolicyDenied
from fabric.contracts import pb
from fabric.contracts.text import TEXT, as_message
from fabric.runtime import questions, retries
from fabric.runtime.caller import Caller
from fabric.runtime.callers import KeyUnheard
from fabric.runtime.completion import parent_failure
from fabric.runtime.context import BlockingContext, Context
from fabric.runtime.entity import MESH, Claim, Ending
from fabric.runtime.evidence import MAX_NOTED_ATTEMPTS
from fabric.runtime.inlet import Inlet, Refused
from fabric.runtime.scope import Scope
from fabric.runtime.threads import Returned

if TYPE_CHECKING:
    from fabric.runtime.floor import Job
    from fabric.runtime.lane import Lane
    from fabric.runtime.outcomes import Outcomes
    from fabric.runtime.submitter import Submitter

log = logging.getLogger("fabric.runtime")

_LONGEST_KEY_WAIT_S = 15


class Attempt:
    def __init__(self, lane: Lane, inlet: Inlet, job: Job, claim: Claim, header: pb.EntityHeader) -> None:
        self.lane = lane
        self.inlet = inlet
        self.job = job
        self.claim = claim
        self.header = header
        self.mesh = lane.mesh
        self.is_over = False
        """Its handler has returned, or is no longer wanted."""
        self.caller: Caller | None = None
        self._is_for_outsider = bool(header.caller_proof) or claim.key.owner != MESH
        self.is_cancelled = False
        self._scope: Scope | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_interruptible = False
        self._started_at = 0.0

    @property
    def submitter(self) -> Submitter:
        return self.lane.calling.submitter

    @property
    def outcomes(self) -> Outcomes:
        return self.lane.calling.outcomes

    @property
    def scope(self) -> Scope:
        self._scope = self._scope or Scope(self)
        return self._scope

    def stop(self) -> None:
        """An async handler is cancelled. A thread cannot be, so it has to look at `ctx.cancelled`."""
        self.is_over = self.is_cancelled = True
        if self._task and self._is_interruptible:
            self._is_interruptible = False
            if self._task is not asyncio.current_task():
                self._task.cancel()
        if self._scope:
            self._scope.suspension.interrupt()

    def is_beside_handler(self) -> bool:
        """Whether this is a task that an async handler has started."""
        return self.lane.is_async and asyncio.current_task() is not self._task

    def unwind(self) -> asyncio.CancelledError:
        """For a call that finds the claim gone. That must not look like a child's failure."""
        if not self.is_over:
            self.stop()
        return asyncio.CancelledError()

    def lose(self) -> BaseException:
        """Note that the claim is gone, and give the error that says so to the handler."""
        if self._scope and self._scope.suspension.parking:
            return self.unwind()
        self.is_cancelled = self.is_cancelled or not self.is_over
        self.is_over = True
        return Cancelled(
            f"Attempt {self.claim.attempt} no longer holds entity {self.claim.key.id}.",
            remedy="Let this error end the handler.",
            entity_id=self.claim.key.id,
        )

    def start(self, request: Message) -> asyncio.Future[Returned]:
        lane, inlet = self.lane, self.inlet
        self._started_at = time.perf_counter()
        prepares = inlet.prepares or inlet.evidence != "none" or self._is_for_outsider
        if not (lane.is_async or self.is_over or prepares):
            return lane.threads.call(lane.handler, *self._arguments(request))
        # In a task of its own, so that cancelling the handler never cancels the bookkeeping.
        loop = asyncio.get_running_loop()
        done: asyncio.Future[Returned] = loop.create_future()
        name = f"The handler of '{self.claim.processor}', on entity {self.claim.key.id},"
        self._task = loop.create_task(self._run(request, done), name=name)
        return done

    async def finish(self, value: object, error: BaseException | None) -> None:
        mesh, claim, inlet = self.mesh, self.claim, self.inlet
        self.is_over = True
        mesh.meter.ran(claim.processor, time.perf_counter() - self._started_at)
        if self._scope:
            await self._scope.close()
            if self._scope.suspension.parking:
                return
        if isinstance(error, KeyUnheard):
            return await self._defer("entrypoint", min(claim.attempt, _LONGEST_KEY_WAIT_S))
        if isinstance(error, retries.Postponed) and claim.attempt <= retries.FREE_POSTPONEMENTS:
            return await self._defer("rate-limit", error.delay_s)
        if error is None:
            try:
                maker = f"The processor '{claim.processor}'"
                value = as_message(value) if inlet.processor.returns.type_name == TEXT else value
                data = inlet.gate_output(value, inlet.processor.returns, maker, "invalid-result")
            except Refused as refused:
                mesh.meter.refused("result", InvalidEntity.code)
                error = refused
            else:
                del value
                return await self._record_result(data)
        if not self.is_cancelled:  # Being stopped is no failure.
            ending = self._judge(error)
            mesh.tracer.failed(ending.error.details.get("exception", ending.reason))
            not_before_s = error.delay_s if isinstance(error, retries.Postponed) else 0.0
            await self._record_failure(ending, _without_its_text(ending, error), not_before_s)

    def _arguments(self, request: Message) -> tuple[object, ...]:
        if not self.lane.takes_context:
            return (request,)
        context = Context(self)  # It is not kept, so that a plain call leaves no cycle for the collector.
        return request, context if self.lane.is_async else BlockingContext(context)

    async def _run(self, request: Message, done: asyncio.Future[Returned]) -> None:
        lane, inlet = self.lane, self.inlet
        returned: Returned = None, asyncio.CancelledError()
        try:
            if not self.is_over:
                self._is_interruptible = True
                if inlet.evidence != "none":
                    await self._note("began", node=self.mesh.host.identity.node_id, evidence=inlet.evidence)
                if self._is_for_outsider:
                    await self._know_caller()
                if inlet.prepares:
                    request = await self._prepare(request)
                if lane.is_async:
                    returned = await lane.handler(*self._arguments(request)), None
                else:
                    self._is_interruptible = False
                    returned = await lane.threads.call(lane.handler, *self._arguments(request))
        except BaseException as error:  # noqa: BLE001 (SystemExit too must fail only the entity)
            returned = None, error
        self._is_interruptible = False
        if not done.cancelled():
            done.set_result(returned)

    async def _know_caller(self) -> None:
        mesh, fingerprint = self.mesh, self.inlet.schema.fingerprint
        try:
            self.caller = await mesh.persist(mesh.trust.caller_of, self.claim, self.header, fingerprint)
        except PolicyDenied as error:
            raise Refused(Ending("rejected", error.code, error)) from None

    async def _defer(self, reason: str, delay_s: float) -> None:
        mesh = self.mesh
        if await mesh.persist(mesh.ledger.defer, self.claim, reason, delay_s):
            mesh.waker.expect(delay_s)

    async def _prepare(self, request: Message) -> Message:
        decisions: list[dict[str, str]] = []
        try:
            request = await self.inlet.prepare(request, self.header, self.lane.threads, decisions)
        except Refused:
            await self._note("prepared", decisions=decisions)
            raise
        if self.inlet.evidence != "none":
            digest = sha256(request.SerializePartialToString(deterministic=True)).hexdigest()
            await self._note("prepared", decisions=decisions, digest=digest)
        return request

    def _judge(self, error: BaseException) -> Ending:
        if isinstance(error, Refused):
            return error.ending
        if self._scope and (final := self._scope.final_error_in(error)):
            return parent_failure(self.claim.processor, final)
        if isinstance(error, Permanent):
            reason = "permanent"
        else:
            reason = (
                "retry" if self.claim.failures + 1 < self.inlet.retries.max_attempts else "attempts-exhausted"
            )
        return retries.raised(self.claim.processor, error, reason)

    async def _record_result(self, data: bytes) -> None:
        mesh, claim, inlet, schema = self.mesh, self.claim, self.inlet, self.inlet.processor.returns
        if mesh.claim_checks.goes_inline(schema, data):
            body = pb.Body(type_name=schema.type_name, fingerprint=schema.fingerprint, value=data)
        else:
            body = await mesh.persist(mesh.claim_checks.deposit_result, claim.tree, schema, data)
        if inlet.evidence != "none":
            await self._note("ended", outcome="returned", digest=sha256(data).hexdigest())
        if inlet.approves_result:
            if await mesh.persist(mesh.ledger.withhold, claim, body):
                await questions.announce(mesh, claim.tree)
        elif await mesh.persist(mesh.ledger.complete, claim, body):
            mesh.courier.result(claim.reply_to, claim.key.id, body)

    async def _record_failure(self, ending: Ending, cause: str, not_before_s: float) -> None:
        mesh, claim, error = self.mesh, self.claim, ending.error
        await self._note("ended", outcome=ending.reason, error=error.message)
        if ending.reason == "retry":
            delay_s = max(self.inlet.retries.delay_s(claim.failures + 1, random.random()), not_before_s)
            if await mesh.persist(mesh.ledger.retry, claim, error, delay_s):
                mesh.waker.expect(delay_s)
                log.info("'%s' %s. The next attempt is in %.1f s.", claim.processor, cause, delay_s)
        elif await mesh.persist(mesh.ledger.fail, claim, ending):
            mesh.courier.failure(claim.reply_to, claim.key.id, ending)
            log.warning("'%s' %s. See `fabric dead show %s`.", claim.processor, cause, claim.key.id)

    async def _note(self, event: str, **facts: object) -> None:
        mesh, claim = self.mesh, self.claim
        if self.inlet.evidence != "none" and claim.attempt <= MAX_NOTED_ATTEMPTS:
            await mesh.persist(lambda: mesh.ledger.note(claim.key, f"{event} {claim.attempt}", facts))


def _without_its_text(ending: Ending, error: BaseException) -> str:
    """For the log. An exception's text may quote the payload, so that is kept in the ledger alone, sealed."""
    if ending.reason in _CAUSES:
        return _CAUSES[ending.reason]
    places = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_READERS
    ]
    if elsewhere := getattr(type(error), "raised_at", ""):  # In a tool's own process.
        places.append(f" at {elsewhere}")
    if "exception" not in ending.error.details:
        return f"ended an entity as {ending.state}, for the reason '{ending.reason}'"
    return f"raised {ending.error.details['exception']}{''.join(places[-1:])}"


_NOT_THE_READERS = {"fabric", *sys.stdlib_module_names}
_CAUSES = {
    "invalid-result": "returned a result that is not valid",
    "invalid-transform": "has a transform whose output is not valid",
    "policy-denied": "is refused an entity by a policy",
    "agent-failed": "has no result from its agent",
    "child-failed": "has a child that failed",
    "child-refused": "asked for a child that is refused",
}
