"""Waits for endings and progress. The broker makes it quick, and the ledger makes it certain."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Payload

from fabric.base.errors import SchemaMismatch, Unavailable, WaitTimeout
from fabric.base.tasks import Tasks, repeat
from fabric.broker.interface import Message
from fabric.contracts import pb
from fabric.contracts.failures import from_failure
from fabric.contracts.schema import Schema
from fabric.runtime.entity import MESH, Entity
from fabric.runtime.mesh import Mesh
from fabric.runtime.records import PAGE, Report
from fabric.runtime.status import status_of
from fabric.runtime.submitter import require, unknown

T = TypeVar("T")

Signal = asyncio.Future[pb.Body | None]
"""Resolves to an entity's result, or to None, which means: look at the ledger."""


class Outcomes:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._signals: dict[str, list[Signal]] = {}
        self._overdue: set[str] = set()
        self._followers = 0
        self._schemas: dict[tuple[Schema | None, str, str], Schema] = {}
        self._poll_now = asyncio.Event()
        self._tasks = Tasks()
        self._closed = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._signals or self._followers)

    async def start(self) -> None:
        mesh = self._mesh
        await mesh.broker.subscribe(mesh.topics.response(mesh.host.id, None), self._on_reply)
        mesh.broker.on_reconnect(self._poll_now.set)
        self._tasks.spawn(
            repeat(mesh.clock, mesh.tick_s, self._poll, "Asking for endings", self._poll_now), "Poll"
        )

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        for entity_id in list(self._signals):
            self._signal(entity_id, None)

    def listen(self, entity_id: str) -> Signal:
        """Catch a reply from now on. Each signal must be given to `unlisten`."""
        signal: Signal = asyncio.get_running_loop().create_future()
        self._signals.setdefault(entity_id, []).append(signal)
        return signal

    def unlisten(self, entity_id: str, signal: Signal) -> None:
        signals = self._signals[entity_id]
        signals.remove(signal)
        if not signals:
            del self._signals[entity_id]

    async def result(
        self, entity_id: str, timeout_s: float | None, near: Schema | None, early: Signal | None = None
    ) -> Payload:
        """`early` has listened since before the entity was recorded, which saves a look at the ledger."""
        timed_out = False

        def time_out() -> None:
            nonlocal timed_out
            timed_out = True
            self._signal(entity_id, None)

        timer = None if timeout_s is None else self._mesh.clock.call_later(timeout_s, time_out)
        try:
            body = await early if early and not self._closed else None
            body = body or await self._consult_ledger(entity_id, lambda: timed_out)
        finally:
            if timer:
                timer.cancel()
        if body is None:
            status = await status_of(self._mesh, await require(self._mesh, entity_id))
            raise WaitTimeout(
                f"Entity {entity_id} had no ending when the wait ran out. {status.detail}",
                remedy="It goes on: wait again, or cancel it.",
                entity_id=entity_id,
            )
        return await self.parse(body, near)

    async def reports(self, entity_id: str, after: int) -> AsyncGenerator[Report]:
        """Each report numbered above `after`, until the entity has ended."""
        mesh, news = self._mesh, asyncio.Event()
        async with AsyncExitStack() as stack:
            for pattern in (mesh.topics.status(None, entity_id), mesh.topics.response(None, entity_id)):
                stack.push_async_callback((await mesh.broker.subscribe(pattern, lambda _: news.set())).close)
            while True:
                news.clear()
                # The state is read first: no report can follow an ending.
                entity = await self._patiently(partial(self._look, entity_id))
                reports = await self._patiently(partial(mesh.ledger.reports, entity, after))
                for report in reports:
                    after = report.seq
                    yield report
                if len(reports) == PAGE:
                    continue
                if entity.ended_at is not None:
                    return
                self._followers += 1
                try:
                    await mesh.clock.wait(news, mesh.tick_s, routine=True)
                finally:
                    self._followers -= 1

    async def parse(self, body: pb.Body, near: Schema | None) -> Payload:
        key = (near, body.type_name, body.fingerprint)
        schema = self._schemas.get(key) or await self._mesh.catalog.schema(*key[1:], near)
        if schema is None:
            raise SchemaMismatch(
                f"Neither this process nor the store knows {body.type_name}@{body.fingerprint}.",
                remedy="Load the .proto file that the processor uses.",
            )
        self._schemas[key] = schema
        return schema.parse(body.value)

    async def _consult_ledger(self, entity_id: str, timed_out: Callable[[], bool]) -> pb.Body | None:
        mesh, subscription = self._mesh, None
        try:
            while True:
                signal = self.listen(entity_id)
                try:
                    entity = await self._patiently(partial(self._look, entity_id), timed_out)
                    if entity.ended_at is not None:
                        return await self._ending(entity, timed_out)
                    if timed_out():
                        return None
                    if subscription is None and entity.reply_to != mesh.topics.response(
                        mesh.host.id, entity_id
                    ):
                        # The reply goes to whoever submitted it. Overhear that, and then look once more.
                        pattern = mesh.topics.response(None, entity_id)
                        subscription = await mesh.broker.subscribe(
                            pattern, lambda _: self._signal(entity_id, None)
                        )
                    elif body := await signal:
                        return body
                finally:
                    self.unlisten(entity_id, signal)
        finally:
            if subscription:
                await subscription.close()

    async def _patiently(
        self, read: Callable[[], Awaitable[T]], timed_out: Callable[[], bool] = lambda: False
    ) -> T:
        """An outage of the store does not end a wait, since the entity outlives it too."""
        while True:
            try:
                return await read()
            except Unavailable:
                if self._closed or timed_out():
                    raise
            await self._mesh.clock.sleep(self._mesh.tick_s, routine=True)

    async def _look(self, entity_id: str) -> Entity:
        if self._closed:
            raise Unavailable(
                f"The node closed before entity {entity_id} had ended.",
                remedy="It is not lost: ask any node for it with `node.handle(id)`.",
                entity_id=entity_id,
            )
        return await require(self._mesh, entity_id)

    async def _ending(self, entity: Entity, timed_out: Callable[[], bool]) -> pb.Body:
        if failure := self._mesh.ledger.failure(entity):
            raise from_failure(failure, entity.id)
        result = await self._patiently(partial(self._mesh.ledger.result, entity), timed_out)
        if result is None:
            raise unknown(self._mesh, entity.id)
        return result

    def _on_reply(self, message: Message) -> None:
        entity_id = message.topic.rpartition("/")[2]
        if entity_id in self._signals:
            with suppress(DecodeError):
                outcome = pb.Outcome.FromString(message.payload)
                # A failure may be about a bad copy of the request, so only the ledger is believed on that.
                self._signal(entity_id, outcome.result if outcome.HasField("result") else None)

    def _signal(self, entity_id: str, result: pb.Body | None) -> None:
        for signal in self._signals.get(entity_id, ()):
            if not signal.done():
                signal.set_result(result)

    async def _poll(self) -> None:
        """Ask about the entities that were already awaited at the last tick."""
        overdue = [entity_id for entity_id in self._overdue if entity_id in self._signals]
        self._overdue = set(self._signals)
        for start in range(0, len(overdue), PAGE):
            for entity_id in await self._mesh.ledger.ended_among(MESH, overdue[start : start + PAGE]):
                self._signal(entity_id, None)
            await asyncio.sleep(0)
