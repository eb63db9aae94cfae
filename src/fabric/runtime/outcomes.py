"""Waits for endings and progress. The broker makes it quick, and the ledger makes it certain."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Payload

from fabric.base.clock import Timer
from fabric.base.errors import SchemaMismatch, Unavailable, WaitTimeout
from fabric.base.tasks import Tasks, repeat
from fabric.broker.interface import Message, Subscription
from fabric.contracts import pb
from fabric.contracts.failures import from_failure
from fabric.contracts.schema import Schema, schema_of
from fabric.contracts.text import TEXT
from fabric.runtime.courier import ATTENTION
from fabric.runtime.entity import Entity, EntityKey
from fabric.runtime.mesh import Mesh
from fabric.runtime.records import PAGE, Report
from fabric.runtime.status import status_of
from fabric.runtime.stored import require, unknown

T = TypeVar("T")

Signal = asyncio.Future[pb.Body | None]
"""Resolves to an entity's result, or to None, which means: look at the ledger."""


def _never() -> bool:
    return False


class Outcomes:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._signals: dict[str, list[Signal]] = {}
        """By the task that a reply's topic names."""
        self._keys: dict[str, EntityKey] = {}
        self._overdue: set[str] = set()
        self._followers = 0
        self._schemas: dict[tuple[Schema | None, str, str], Schema] = {}
        self._poll_now = asyncio.Event()
        self._tasks = Tasks()
        self._closed = False
        mesh.ledger.on_held = lambda key: self._signal(key.task, None)

    @property
    def is_waiting(self) -> bool:
        return bool(self._signals or self._followers)

    async def start(self) -> None:
        mesh = self._mesh
        for pattern in self._own_topics(None):
            await mesh.broker.subscribe(pattern, self._on_reply)
        mesh.broker.on_reconnect(self._poll_now.set)
        self._tasks.spawn(
            repeat(mesh.clock, mesh.tick_s, self._poll, "Asking for endings", self._poll_now), "Poll"
        )

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        for task in list(self._signals):
            self._signal(task, None)

    def listen(self, key: EntityKey) -> Signal:
        """Catch a reply from now on. Each signal must be given to `unlisten`."""
        signal: Signal = asyncio.get_running_loop().create_future()
        self._signals.setdefault(task := key.task, []).append(signal)
        self._keys[task] = key
        return signal

    def unlisten(self, key: EntityKey, signal: Signal) -> None:
        signals = self._signals[task := key.task]
        signals.remove(signal)
        if not signals:
            del self._signals[task], self._keys[task]

    async def result(
        self, key: EntityKey, timeout_s: float | None, near: Schema | None, early: Signal | None = None
    ) -> Payload:
        """`early` has listened since before the entity was recorded, which saves a look at the ledger."""
        timer, timed_out = (None, _never) if timeout_s is None else self._time_limit(key, timeout_s)
        try:
            body = await early if early and not self._closed else None
            if body is None:
                ending = await self.ending(key, timed_out)
                body = await self.body_of(ending, timed_out) if isinstance(ending, Entity) else ending
            if body is None:
                raise await self._timeout(key, "had no ending")
            if not body.root_id and (schema := self._schemas.get((near, body.type_name, body.fingerprint))):
                return schema.parse(body.value)
            return await self.parse_patiently(body, near, key.owner, timed_out)
        finally:
            if timer:
                timer.cancel()

    async def held(self, key: EntityKey, timeout_s: float | None) -> Entity:
        """The entity, once it awaits approval or has ended."""
        clock, pause_s = self._mesh.clock, 0.01
        give_up_at = clock.monotonic() + (math.inf if timeout_s is None else timeout_s)
        look_again = partial(self._signal, key.task, None)
        while True:
            with ExitStack() as stack:
                stack.callback(self.unlisten, key, signal := self.listen(key))
                entity = await self._look(key)
                if entity.ended_at is not None or entity.reason == "approval":
                    return entity
                if (left_s := give_up_at - clock.monotonic()) <= 0:
                    raise await self._timeout(key, "awaited no approval")
                if timeout_s is not None:
                    stack.callback(clock.call_later(left_s, look_again).cancel)
                # Only this node's own holds are signalled.
                stack.callback(clock.call_later(pause_s, look_again, routine=True).cancel)
                await signal
            pause_s = min(2 * pause_s, self._mesh.tick_s / 4)

    async def reports(self, key: EntityKey, after: int) -> AsyncGenerator[Report]:
        """Each report numbered above `after`, until the entity has ended."""
        async with self.watching(key, asyncio.Event()) as looks:
            # The state is read first: no report can follow an ending.
            async for entity in looks:
                count = PAGE
                while count == PAGE:
                    reports = await self._patiently(partial(self._mesh.ledger.reports, entity, after))
                    count = len(reports)
                    for report in reports:
                        after = report.seq
                        yield report

    @asynccontextmanager
    async def watching(self, key: EntityKey, news: asyncio.Event) -> AsyncIterator[AsyncIterator[Entity]]:
        """The row now, at each tick and whenever the broker or the caller sets `news`, up to its ending."""
        mesh = self._mesh

        async def looks() -> AsyncGenerator[Entity]:
            while True:
                news.clear()
                yield (entity := await self._patiently(partial(self._look, key)))
                if entity.ended_at is not None:
                    return
                await self._follow(news, mesh.tick_s)

        async with AsyncExitStack() as stack:
            entity = await self._patiently(partial(self._look, key))
            for pattern in (entity.status_to, entity.reply_to) if entity.ended_at is None else ():
                stack.push_async_callback((await mesh.broker.subscribe(pattern, lambda _: news.set())).close)
            yield await stack.enter_async_context(aclosing(looks()))

    async def heed_attention(self) -> Subscription:
        """From now on, a signal also comes when a tree that was submitted here waits for a person."""

        def on_status(message: Message) -> None:
            if ATTENTION in message.properties:
                self._signal(message.topic.rpartition("/")[2], None)

        mesh = self._mesh
        return await mesh.broker.subscribe(mesh.topics.status(mesh.host.id, None), on_status)

    async def parse(self, body: pb.Body, near: Schema | None, owner: str) -> Payload:
        near = schema_of(pb.Text()) if body.type_name == TEXT else near  # So that it is a `fabric.Text`.
        key = (near, body.type_name, body.fingerprint)
        schema = self._schemas.get(key) or await self._mesh.catalog.schema(*key[1:], near)
        if schema is None:
            raise SchemaMismatch(
                f"Neither this process nor the store knows {body.type_name}@{body.fingerprint}.",
                remedy="Load the .proto file that the processor uses.",
            )
        self._schemas[key] = schema
        if body.root_id:
            tree = EntityKey(owner, body.root_id)
            return schema.parse(await self._mesh.claim_checks.redeem(tree, body.claim_check))
        return schema.parse(body.value)

    def parse_patiently(
        self, body: pb.Body, near: Schema | None, owner: str, timed_out: Callable[[], bool] = _never
    ) -> Awaitable[Payload]:
        """For the end of a wait. Its schema may have to come from the store, and its bytes from a blob."""
        return self._patiently(partial(self.parse, body, near, owner), timed_out)

    async def ending(self, key: EntityKey, timed_out: Callable[[], bool] = _never) -> pb.Body | Entity | None:
        """A result that was overheard, or the row once it has ended. None if the time runs out first."""
        mesh, subscription = self._mesh, None
        try:
            while True:
                signal = self.listen(key)
                try:
                    entity = await self._patiently(partial(self._look, key), timed_out)
                    if entity.ended_at is not None:
                        return entity
                    if timed_out():
                        return None
                    if subscription is None and entity.reply_to not in self._own_topics(key.task):
                        # The reply goes to whoever submitted it. Overhear that, and then look once more.
                        subscription = await mesh.broker.subscribe(
                            entity.reply_to, lambda _: self._signal(key.task, None)
                        )
                    elif body := await signal:
                        return body
                finally:
                    self.unlisten(key, signal)
        finally:
            if subscription:
                await subscription.close()

    async def body_of(self, ended: Entity, timed_out: Callable[[], bool] = _never) -> pb.Body:
        """Its result, or its error raised."""
        if failure := self._mesh.ledger.failure(ended):
            raise from_failure(failure, ended.id)
        result = await self._patiently(partial(self._mesh.ledger.result, ended), timed_out)
        if result is None:
            raise unknown(self._mesh, ended.id)
        return result

    def _time_limit(self, key: EntityKey, timeout_s: float) -> tuple[Timer, Callable[[], bool]]:
        """A timer that wakes whoever waits for the entity, and a test of whether it has."""
        timed_out = False

        def time_out() -> None:
            nonlocal timed_out
            timed_out = True
            self._signal(key.task, None)

        return self._mesh.clock.call_later(timeout_s, time_out), lambda: timed_out

    def _own_topics(self, task: str | None) -> tuple[str, str]:
        topics, host = self._mesh.topics, self._mesh.host.id
        return topics.response(host, task), topics.to_agent("response", host, task)

    async def _follow(self, news: asyncio.Event, at_most_s: float) -> None:
        self._followers += 1
        try:
            await self._mesh.clock.wait(news, at_most_s, routine=True)
        finally:
            self._followers -= 1

    async def _timeout(self, key: EntityKey, lack: str) -> WaitTimeout:
        status = await status_of(self._mesh, await require(self._mesh, key))
        return WaitTimeout(
            f"Entity {key.id} {lack} when the wait ran out. {status.detail}",
            remedy="It goes on: wait again, or cancel it.",
            entity_id=key.id,
        )

    async def _patiently(self, read: Callable[[], Awaitable[T]], timed_out: Callable[[], bool] = _never) -> T:
        """An outage of the store does not end a wait, since the entity outlives it too."""
        while True:
            try:
                return await read()
            except Unavailable:
                if self._closed or timed_out():
                    raise
            await self._mesh.clock.sleep(self._mesh.tick_s, routine=True)

    async def _look(self, key: EntityKey) -> Entity:
        if self._closed:
            raise Unavailable(
                f"The node closed before entity {key.id} had ended.",
                remedy="It is not lost: ask any node for it with `node.handle(id)`.",
                entity_id=key.id,
            )
        return await require(self._mesh, key)

    def _on_reply(self, message: Message) -> None:
        if (task := message.topic.rpartition("/")[2]) in self._signals:
            try:
                outcome = pb.Outcome.FromString(message.payload)
            except DecodeError:
                return
            # A failure may be about a bad copy of the request, so only the ledger is believed on that.
            self._signal(task, outcome.result if outcome.HasField("result") else None)

    def _signal(self, task: str, result: pb.Body | None) -> None:
        for signal in self._signals.get(task, ()):
            if not signal.done():
                signal.set_result(result)

    async def _poll(self) -> None:
        """Ask about the entities that were already awaited at the last tick."""
        overdue: dict[str, list[str]] = {}
        for task, key in self._keys.items():
            if task in self._overdue:
                overdue.setdefault(key.owner, []).append(key.id)
        self._overdue = set(self._signals)
        for owner, ids in overdue.items():
            for start in range(0, len(ids), PAGE):
                for entity_id in await self._mesh.ledger.ended_among(owner, ids[start : start + PAGE]):
                    self._signal(EntityKey(owner, entity_id).task, None)
                await asyncio.sleep(0)
