"""One run of a handler under one claim, and the recording of what came of it."""

from __future__ import annotations

import asyncio
import inspect
import logging
import random
import time
import traceback
from typing import Any

from google.protobuf.message import Message

from fabric.base.errors import FabricError, InvalidEntity, Permanent
from fabric.contracts import pb
from fabric.contracts.schema import schema_of
from fabric.runtime import retries
from fabric.runtime.context import BlockingContext, Context
from fabric.runtime.entity import Claim, Ending
from fabric.runtime.mesh import Mesh
from fabric.runtime.processor import Processor
from fabric.runtime.threads import Returned, Threads

log = logging.getLogger("fabric.runtime")


class Attempt:
    def __init__(self, mesh: Mesh, processor: Processor, claim: Claim, state: Any) -> None:
        self.claim = claim
        self._mesh = mesh
        self._processor = processor
        self._context = (Context if processor.is_async else BlockingContext)(mesh, claim, state)
        self._task: asyncio.Task[None] | None = None
        self._in_handler = False
        self._started_at = 0.0

    def stop(self) -> None:
        """An async handler is cancelled. A thread cannot be, so it has to look at `ctx.cancelled`."""
        self._context.cancelled = True
        if self._task and self._in_handler:
            self._in_handler = False
            self._task.cancel()

    def start(self, request: Message, threads: Threads) -> asyncio.Future[Returned]:
        claim, processor = self.claim, self._processor
        self._started_at = time.perf_counter()
        arguments = (request, self._context) if processor.takes_context else (request,)
        if not processor.is_async and not self._context.cancelled:
            return threads.call(processor.handler, *arguments)
        # In a task of its own, so that cancelling the handler never cancels the bookkeeping.
        loop = asyncio.get_running_loop()
        done: asyncio.Future[Returned] = loop.create_future()
        name = f"The handler of '{processor.name}', on entity {claim.key.id},"
        self._task = loop.create_task(self._await_handler(arguments, done), name=name)
        return done

    async def finish(self, value: object, error: BaseException | None) -> None:
        mesh, claim = self._mesh, self.claim
        mesh.meter.ran(claim.processor, time.perf_counter() - self._started_at)
        verdict = self._judge_result(value) if error is None else self._judge_error(error)
        if isinstance(verdict, pb.Body):
            if await mesh.persist(lambda: mesh.ledger.complete(claim, verdict)):
                mesh.courier.result(claim.reply_to, claim.key.id, verdict)
        elif not self._context.cancelled:  # Being stopped is no failure.
            mesh.tracer.failed(verdict.error.details.get("exception", verdict.reason))
            if error is None:
                mesh.meter.refused("result", InvalidEntity.code)
            await self._record_failure(verdict, _without_its_text(verdict, error))

    async def _await_handler(self, arguments: tuple[object, ...], done: asyncio.Future[Returned]) -> None:
        returned: Returned = None, asyncio.CancelledError()
        try:
            if not self._context.cancelled:
                self._in_handler = True
                returned = await self._processor.handler(*arguments), None
        except BaseException as error:  # noqa: BLE001 (SystemExit too must fail only the entity)
            returned = None, error
        self._in_handler = False
        if not done.cancelled():
            done.set_result(returned)

    def _judge_result(self, value: object) -> pb.Body | Ending:
        name, schema = self._processor.name, self._processor.returns
        if not isinstance(value, Message):
            if inspect.iscoroutine(value):
                value.close()
            kind = "None" if value is None else f"a {type(value).__name__}"
            return retries.bad_result(name, f"{kind}, but declares {schema.type_name}.")
        try:
            if (
                type(value) is not schema.message_class
                and (other := schema_of(value)).identity != schema.identity
            ):
                got, wanted = (
                    (other, schema)
                    if other.type_name == schema.type_name
                    else (other.type_name, schema.type_name)
                )
                return retries.bad_result(name, f"a {got}, but declares {wanted}.")
            return self._mesh.gate.admit_message(value, schema)
        except InvalidEntity as refusal:
            return retries.bad_result(name, f"a {schema.type_name} that is not valid:", refusal)
        except FabricError:
            return retries.bad_result(
                name, f"a {value.DESCRIPTOR.full_name}, but declares {schema.type_name}."
            )

    def _judge_error(self, error: BaseException) -> Ending:
        max_attempts = self._processor.max_attempts or self._mesh.retries.max_attempts
        if isinstance(error, Permanent):
            reason = "permanent"
        else:
            reason = "retry" if self.claim.failures + 1 < max_attempts else "attempts-exhausted"
        return retries.raised(self._processor.name, error, reason)

    async def _record_failure(self, ending: Ending, cause: str) -> None:
        mesh, claim, error = self._mesh, self.claim, ending.error
        if ending.reason == "retry":
            delay_s = mesh.retries.delay_s(claim.failures + 1, random.random())
            if await mesh.persist(lambda: mesh.ledger.retry(claim, error, delay_s)):
                mesh.waker.expect(delay_s)
                log.info("'%s' %s. The next attempt is in %.1f s.", claim.processor, cause, delay_s)
        elif await mesh.persist(lambda: mesh.ledger.fail(claim, ending)):
            mesh.courier.failure(claim.reply_to, claim.key.id, ending)
            log.warning("'%s' %s. See `fabric dead show %s`.", claim.processor, cause, claim.key.id)


def _without_its_text(ending: Ending, error: BaseException | None) -> str:
    """For the log. An exception's text may quote the payload, so that is kept in the ledger alone, sealed."""
    if error is None:
        return "returned a result that is not valid"
    places = [
        f" at {frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return f"raised {ending.error.details['exception']}{''.join(places[-1:])}"
