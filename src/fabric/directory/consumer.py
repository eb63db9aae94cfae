"""The directory role: it reduces what all nodes advertise into the log, and serves the directory's verbs."""

from __future__ import annotations

import asyncio
import logging
import math
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TypeVar

from fabric.base.clock import Clock
from fabric.base.errors import FabricError, Unavailable
from fabric.base.tasks import Tasks, repeat
from fabric.broker.interface import Broker, Delivery, Message
from fabric.broker.topics import Topics
from fabric.contracts import pb
from fabric.directory import discovery, verbs
from fabric.directory.keeper import SLICE, Change, Keeper
from fabric.directory.log import DirectoryLog, Saved
from fabric.directory.reducer import SWEEP_S, Applied
from fabric.directory.relay import Relay
from fabric.directory.snapshots import snapshot_of

MAX_BACKLOG = 16_384
"""Advertisements that wait for the writer. Any more are dropped, and come again with the next heartbeat."""

SAVED_BYTES_PER_S = 256 * 1024
"""Each save writes the whole log. Once that is larger than this, saves are spaced to keep to this rate."""

_PREFETCH = 64
_RETRY_S = 1.0
_ECHO_S, _LAST_SAVE_S = 0.5, 2.0  # Real time, since a stop must end even where a test clock stands still.

T = TypeVar("T")

log = logging.getLogger("fabric.directory")


class Consumer:
    def __init__(self, log: DirectoryLog, broker: Broker, topics: Topics, clock: Clock) -> None:
        self._log = log
        self._broker = broker
        self._topics = topics
        self._clock = clock
        self._turn: _Turn | None = None
        broker.on_reconnect(lambda: self._turn.rejoin() if self._turn else None)

    async def declare_queue(self) -> None:
        """For before the role is sought: a client sends once it is held, and with no queue that is lost."""
        with suppress(FabricError):  # `run` meets the same fault, and reports it.
            await self._broker.declare(self._topics.directory_requests(self._log.cluster.cluster_id))

    async def run(self) -> None:
        """Serve until cancelled, then save what was heard. Raises `ConfigError` if the log is unusable."""
        saved = await _once_available(self._clock, self._log.load)
        self._turn = _Turn(self._log, saved, self._broker, self._topics, self._clock)
        try:
            await self._turn.run()
        finally:
            self._turn = None


class _Turn:
    """One spell in the role. Callbacks only add to the backlog, and one task writes."""

    def __init__(self, log: DirectoryLog, saved: Saved, broker: Broker, topics: Topics, clock: Clock) -> None:
        self._broker = broker
        self._topics = topics
        self._clock = clock
        self._requests = topics.directory_requests(log.cluster.cluster_id)
        self._log = log
        self._keeper = Keeper(log, saved, clock, on_reload=self.rejoin)
        self._relay = Relay(broker, topics, clock, saved.directory)
        self._backlog: list[Change] = []
        self._durable: list[Change] = []
        self._behind: set[str] = set()
        """The nodes with a change in `_durable`, which their later ones must not overtake."""
        self._save_at = -math.inf
        self._work = asyncio.Event()
        self._stopping = False
        self._complaints = discovery.Complaints()

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            writer = asyncio.create_task(self._write(), name="Writing the directory")
            try:
                await self._listen(stack)
                await asyncio.shield(writer)
            except asyncio.CancelledError:
                await self._catch_up()
                self._stopping = True
                self._work.set()
                await asyncio.wait([writer], timeout=_LAST_SAVE_S)
                raise
            finally:
                writer.cancel()
                await asyncio.gather(writer, return_exceptions=True)

    def rejoin(self) -> None:
        """A probe brings every node's announcement, and our own for those that we relay."""
        self._broker.publish(Message(self._topics.probe(), b""))

    async def _listen(self, stack: AsyncExitStack) -> None:
        broker, topics = self._broker, self._topics
        responder = discovery.Responder(
            self._clock, lambda it: self._relay.answer(self._keeper.directory, it)
        )
        for subscribe in (
            partial(broker.subscribe, topics.advertisement(None, None), self._on_advertisement),
            partial(broker.subscribe, topics.probe(), responder.on_probe),
            partial(broker.subscribe, topics.probe_for(None), responder.on_probe_for),
            partial(broker.consume, self._requests, self._on_request, prefetch=_PREFETCH),
        ):
            subscription = await _once_available(self._clock, subscribe)
            stack.push_async_callback(subscription.close)
        tasks = Tasks()
        stack.push_async_callback(tasks.close)
        tasks.spawn(responder.run(), "Answering probes")
        tasks.spawn(repeat(self._clock, SWEEP_S, self._sweep, "Sweeping the directory"), "directory")
        self.rejoin()

    async def _catch_up(self) -> None:
        """Send a message round the broker. Once it is back, so is this node's goodbye, which went before."""
        if not self._broker.connected:
            return
        topic, back = self._topics.response("directory", uuid.uuid4().hex), asyncio.Event()
        with suppress(TimeoutError, FabricError):
            async with asyncio.timeout(_ECHO_S), AsyncExitStack() as stack:
                stack.push_async_callback((await self._broker.subscribe(topic, lambda _: back.set())).close)
                self._broker.publish(Message(topic, b""))
                await back.wait()

    def _on_advertisement(self, message: Message) -> None:
        if discovery.AGE in message.properties:
            return  # A consumer relayed it, so it is in the log.
        if len(self._backlog) >= MAX_BACKLOG:
            behind = Unavailable("The directory is too far behind.", remedy="Check the blob store's speed.")
            self._complaints.about("discovery", behind)
            return
        try:
            self._enqueue(Change(discovery.decode(message)))
        except FabricError as error:
            self._complaints.about(message.topic, error)

    def _on_request(self, request: Delivery) -> None:
        try:
            asked = verbs.parse(request.message)
        except FabricError as error:
            self._complaints.about(request.message.topic, error)
            self._answer(request, error)
            return
        if isinstance(asked, pb.GetSnapshotRequest):
            self._answer(request, pb.DirectoryReply(snapshot=self._snapshot()))  # Readers wait for no save.
        else:
            self._enqueue(Change(None if isinstance(asked, pb.SweepRequest) else asked, request))

    async def _sweep(self) -> None:
        self._relay.forget_departed(self._keeper.directory)
        self._enqueue(Change())

    def _enqueue(self, change: Change) -> None:
        # A request that is left unsettled returns to its queue, for the next consumer.
        if not self._stopping:
            self._backlog.append(change)
            self._work.set()

    async def _write(self) -> None:
        while self._backlog or self._durable or not self._stopping:
            if self._durable:
                await self._clock.wait(self._work, self._save_at - self._clock.monotonic(), routine=True)
            else:
                await self._work.wait()
            self._work.clear()
            batch, self._backlog = self._backlog, []
            for count, change in enumerate(batch, 1):
                self._take(change)
                if count % SLICE == 0:
                    await asyncio.sleep(0)
            is_awaited = self._stopping or any(change.request for change in batch)
            is_due = self._clock.monotonic() >= self._save_at or len(self._durable) >= MAX_BACKLOG
            if self._durable and (is_awaited or is_due):
                await self._commit()
            await asyncio.sleep(0)  # Heartbeats await no storage, and a flood of them must not hog the loop.

    def _take(self, change: Change) -> None:
        record = change.record
        if record and record.node_id not in self._behind and self._keeper.is_refresh(change):
            self._settle([change], [self._keeper.refresh(record)])
            return
        self._durable.append(change)
        if record:
            self._behind.add(record.node_id)

    async def _commit(self) -> None:
        batch, self._durable, self._behind = self._durable, [], set()
        saves = self._log.writes["saved"]
        self._settle(batch, await self._keeper.commit(batch))
        if self._log.writes["saved"] > saves and self._log.size_bytes > SAVED_BYTES_PER_S:
            self._save_at = self._clock.monotonic() + self._log.size_bytes / SAVED_BYTES_PER_S

    def _settle(self, batch: list[Change], results: list[Applied | FabricError]) -> None:
        snapshot = None
        for (record, request), result in zip(batch, results, strict=True):
            if request is None:
                if record and isinstance(result, FabricError) and result is not self._keeper.failure:
                    self._complaints.about(discovery.source_of(record), result)
            elif isinstance(result, FabricError):
                self._answer(request, result)
            elif record is None:
                self._answer(request, verbs.swept(result, self._keeper.directory.seq))
            else:
                snapshot = snapshot or self._snapshot()
                self._relay.accepted(self._keeper.directory, record)
                self._answer(request, verbs.committed(result, snapshot))

    def _answer(self, request: Delivery, reply: pb.DirectoryReply | FabricError) -> None:
        verbs.answer(self._broker, self._topics, request, reply)

    def _snapshot(self) -> pb.ClusterSnapshot:
        return snapshot_of(self._keeper.directory, self._clock.now_ns())


async def _once_available(clock: Clock, call: Callable[[], Awaitable[T]]) -> T:
    """Wait out an outage. The wait ends with the role, when the task is cancelled."""
    warned = False
    while True:
        try:
            return await call()
        except Unavailable as error:
            if not warned:
                log.warning("The directory cannot start yet, and will keep trying. %s", error)
            warned = True
        await clock.sleep(_RETRY_S, routine=True)
