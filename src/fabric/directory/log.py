"""The directory in storage: one encrypted blob, replaced whole and only by a writer that has read it."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, Conflict, FabricError, InvalidEntity, Unavailable
from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory.records import Instant, copy_of, from_ns
from fabric.directory.replay import replay
from fabric.directory.sealing import MAX_PLAINTEXT_BYTES, damaged, is_sealed_with, seal, unseal
from fabric.directory.snapshots import checkpoint_of
from fabric.directory.state import Directory
from fabric.store.blobs import Blobs
from fabric.store.keys import Keyring

MAX_EVENTS = 256
STORAGE_DEADLINE_S = 15.0

T = TypeVar("T")


class Saved(NamedTuple):
    """A directory, and the stored log and blob version that all its durable state is in."""

    directory: Directory
    content: pb.ClusterEventLog
    version: str | None


class DirectoryLog:
    """A writer brings its own `Saved`, so one reader's `load` cannot lift the fence on another's `save`."""

    def __init__(
        self,
        blobs: Blobs,
        keyring: Keyring,
        namespace: str,
        cluster: pb.ClusterDescriptor,
        clock: Clock,
        *,
        max_events: int = MAX_EVENTS,
    ) -> None:
        self.cluster = cluster
        self.writes: Counter[str] = Counter()
        self.size_bytes = 0
        self._blobs = blobs
        self._keyring = keyring
        self._clock = clock
        self._max_events = max_events
        object_key = f"mesh/{cluster.cluster_id}/events.pb.enc"
        self._key = f"{namespace}/{object_key}"
        self._context = f"{namespace}\n{object_key}"
        self._where = blobs.describe(self._key)
        self._valid_version: str | None = None

    async def load(self) -> Saved:
        """Only a missing blob is empty. An outage is `Unavailable`, and any other fault a `ConfigError`."""
        blob = await self._in_time(self._blobs.get(self._key))
        if blob is None:
            return Saved(Directory(self.cluster), self._blank(), None)
        self.size_bytes = len(blob.data)
        content = unseal(blob.data, self._keyring, self._context, self._where)
        found = content.cluster_id, content.cluster_fingerprint
        if found != (self.cluster.cluster_id, self.cluster.fingerprint):
            raise ConfigError(
                f"The directory log {self._where} belongs to another cluster: '{found[0]}' with fingerprint "
                f"{found[1]}, where ours is '{self.cluster.cluster_id}' with {self.cluster.fingerprint}.",
                remedy="Use the store that it was written with. If that is gone, move the file away.",
            )
        try:
            # The rules are most of the cost, and a node that takes the role loads twice as it starts.
            if blob.version != self._valid_version:
                validate(content)
                self._valid_version = blob.version
            directory = replay(content, self.cluster, Instant.of(self._clock).steady_ns)
        except InvalidEntity as error:
            raise damaged(self._where, f"It breaks a rule: {error.violations[0]}.") from None
        except Conflict as error:
            raise damaged(self._where, error.message) from None
        return Saved(directory, content, blob.version)

    async def save(self, base: Saved, directory: Directory, events: Sequence[pb.ClusterEvent]) -> Saved:
        """Store the `events` that lead from `base` to `directory`.

        Raises `Conflict` if another writer has saved since `base`, and `Unavailable` in an outage.
        """
        content = copy_of(base.content, without=("saved_at", "missed_turns"))
        content.MergeFrom(
            pb.ClusterEventLog(
                events=events,
                saved_at=from_ns(self._clock.now_ns()),
                missed_turns={
                    id: node.missed_turns for id, node in directory.nodes.items() if node.missed_turns
                },
            )
        )
        if len(content.events) > self._max_events or content.ByteSize() > MAX_PLAINTEXT_BYTES:
            content.ClearField("events")
            content.checkpoint.CopyFrom(checkpoint_of(directory))
        if content.ByteSize() > MAX_PLAINTEXT_BYTES:
            raise Unavailable(
                f"The directory log {self._where} would pass its limit of {MAX_PLAINTEXT_BYTES:,} bytes.",
                remedy="Wait for departed nodes to be swept, or split the mesh into namespaces.",
            )
        self._keyring.on_seal()
        data = seal(content, self._keyring.current, self._context)
        try:
            version = await self._in_time(self._blobs.put(self._key, data, replaces=base.version))
        except FabricError as error:
            self.writes["conflict" if isinstance(error, Conflict) else "failed"] += 1
            raise
        self.writes["saved"] += 1
        self.size_bytes = len(data)
        return Saved(directory, content, version)

    async def reseal(self, *, dry_run: bool) -> bool:
        """Whether it had an old key. The keeper is fenced by the write, and reads the log again."""
        blob = await self._in_time(self._blobs.get(self._key))
        if blob is None:
            return False
        content = unseal(blob.data, self._keyring, self._context, self._where)
        if is_sealed_with(self._keyring.current, blob.data):
            return False
        if not dry_run:
            data = seal(content, self._keyring.current, self._context)
            with suppress(Conflict):  # The keeper has just saved it.
                await self._in_time(self._blobs.put(self._key, data, replaces=blob.version))
        return True

    def _blank(self) -> pb.ClusterEventLog:
        return pb.ClusterEventLog(
            cluster_id=self.cluster.cluster_id, cluster_fingerprint=self.cluster.fingerprint
        )

    async def _in_time(self, call: Coroutine[Any, Any, T]) -> T:
        """A write that is given up on may still land. The next one is then fenced, so nothing is lost."""
        try:
            async with asyncio.timeout(None) as deadline:
                timer = self._clock.call_later(
                    STORAGE_DEADLINE_S, lambda: deadline.reschedule(0), routine=True
                )
                try:
                    return await call
                finally:
                    timer.cancel()
        except TimeoutError:
            raise Unavailable(
                f"The storage of {self._where} did not answer within {STORAGE_DEADLINE_S:g} s.",
                remedy="Check the blob store. Work goes on meanwhile.",
            ) from None
