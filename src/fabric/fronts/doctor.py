"""Tries each thing that a node needs, with the node's own settings. One failure hides no other."""

from __future__ import annotations

import asyncio
import os
import random
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from fabric.api import parts
from fabric.api.app import App
from fabric.api.assembly import directory_log, open_node
from fabric.api.serving import served_by
from fabric.api.settings import Settings
from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, Conflict, FabricError, PolicyDenied, Unavailable
from fabric.broker.interface import Broker, Delivery, Message
from fabric.broker.topics import Topics
from fabric.fronts.entrypoint.serving import addresses_of, check_login, require_fronts
from fabric.fronts.queues import DOCTOR
from fabric.runtime.tool_queue import queues_of
from fabric.store import state_folder
from fabric.store.blobs import Blobs
from fabric.store.database import Database
from fabric.store.key_records import KeyRecords
from fabric.store.keys import Keyring
from fabric.store.link_records import LinkRecords, LinkState
from fabric.store.pauses import Pauses

if TYPE_CHECKING:
    from fabric.links.service import Standing

_CHECK_S = 30
_DELIVERY_S = 5
_REFUSAL_S = 1
_SENDS = 20
_MAX_SKEW_S = 2.0
_ALSO = {"rights": " If the login is meant for less, name its role with --role, or the apps that it runs."}


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    remedy: str = ""


async def examine(settings: Settings, apps: Sequence[App] = ()) -> AsyncIterator[Finding]:
    async with AsyncExitStack() as stack:
        doctor, passed = _Doctor(settings, apps, stack), set[str]()
        checks: list[tuple[Callable[[], Awaitable[str]], set[str]]] = [
            (doctor.broker, set()),
            (doctor.rights, {"broker"}),
            (doctor.store, set()),
            (doctor.blobs, set()),
            (doctor.key, {"store"}),
            (doctor.clock, {"store"}),
            (doctor.mesh, {"broker", "rights", "store", "blobs", "key"}),
        ]
        if doctor.is_entrypoint:
            checks.append((doctor.fronts, set()))
        if doctor.own_tools:
            checks.append((doctor.tools, set()))
        if doctor.keeps_links:
            checks.append((doctor.links, set()))
        for check, needs in checks:
            finding = await _try(check.__name__, check, needs - passed)
            if finding.status == "ok":
                passed.add(finding.check)
            yield finding
        lacks = {"broker", "store", "links"} - passed
        peers = sorted(settings.links.peers) if doctor.keeps_links else []
        tries = (_try(f"link:{each}", partial(doctor.peer, each), lacks) for each in peers)
        for finding in await asyncio.gather(*tries):
            yield finding


class _Untried(Exception):
    """A check that can say nothing now."""


async def _try(name: str, check: Callable[[], Awaitable[str]], lacks: set[str]) -> Finding:
    if lacks:
        return Finding(name, "skipped", f"It needs: {', '.join(sorted(lacks))}.")
    try:
        async with asyncio.timeout(_CHECK_S):
            return Finding(name, "ok", await check())
    except _Untried as why:
        return Finding(name, "skipped", str(why))
    except FabricError as error:
        return Finding(name, "failed", error.message, error.remedy + _ALSO.get(name, ""))
    except TimeoutError:
        return Finding(name, "failed", f"No answer came in {_CHECK_S} s.", "Check the network and firewalls.")


class _Doctor:
    """Each public method is a check. It says what it found, or raises what is wrong."""

    _broker: Broker
    _database: Database
    _blobs: Blobs
    _standing: Standing

    def __init__(self, settings: Settings, apps: Sequence[App], stack: AsyncExitStack) -> None:
        served = [each for _, each in served_by(apps, settings)]
        self._processors = [
            it for it in served if ("tools" if it.tool_worker else "worker") in settings.roles
        ]
        self._settings = settings
        self._roles = settings.roles
        if not (addresses_of(settings) or settings.names_roles):
            self._roles -= {"entrypoint"}
        self.own_tools = [each for each in self._processors if each.tool_worker]
        if not (self.own_tools or settings.names_roles):
            self._roles -= {"tools"}
        if not (settings.links.peers or self._roles == {"link"}):
            self._roles -= {"link"}
        self.is_entrypoint = "entrypoint" in self._roles
        self.keeps_links = "link" in self._roles
        self._stack = stack
        self._topics = Topics(settings.namespace)
        self._clock = Clock()
        self._keyring: Keyring | None = None

    async def broker(self) -> str:
        self._broker = parts.broker_for(self._settings)
        if is_local := self._settings.broker.is_in_memory:
            state_folder.prepare(parts.folder_of(self._settings))
        self._stack.push_async_callback(self._broker.close)
        await self._broker.start()
        where = "The in-memory broker" if is_local else self._settings.broker.address("broker")
        return f"{where} takes messages of up to {self._broker.max_payload_bytes:,} bytes."

    async def rights(self) -> str:
        broker, topics, roles = self._broker, self._topics, self._roles
        reply = topics.response(DOCTOR, os.urandom(8).hex())
        heard = asyncio.Event()
        patterns = [topics.advertisement(None, None), topics.probe(), topics.status(None, DOCTOR)]
        patterns += [topics.advertisement_for(None, None, None), topics.probe_for(None)]
        patterns += [topics.cancel(None), topics.trust(None)] * bool(roles & {"worker", "tools", "link"})
        patterns += [topics.urgent(None)] * bool(roles & {"tools", "link"})
        for pattern in patterns + [topics.trust_probe()] * ("entrypoint" in roles):
            await (await broker.subscribe(pattern, lambda _: None)).close()
        self._stack.push_async_callback((await broker.subscribe(reply, lambda _: heard.set())).close)
        await asyncio.gather(*map(self._may_publish, (reply, topics.cancel(DOCTOR), topics.probe())))
        await _arrives(heard, reply)
        for each in self._processors:
            for queue in queues_of(topics, each):
                await broker.declare(queue)
        await self._queue_a_request(consume="worker" in roles and not self._processors)
        if "directory" in roles:
            await broker.declare(topics.directory_requests(self._settings.cluster.id))
        if "entrypoint" in roles:
            await check_login(broker, topics, self._settings.entrypoint.id)
        able = " and ".join(sorted(roles)) or "client"
        caution = await self._lack_for_agents() if "worker" in roles and self._settings.meets_agents else ""
        return f"This login can act as {able} in the namespace '{topics.namespace}'.{caution}"

    async def store(self) -> str:
        settings = self._settings
        self._database = parts.database_for(settings, self._clock)
        if not settings.store.url:
            state_folder.prepare(parts.folder_of(settings))
        await self._database.open()
        self._stack.push_async_callback(self._database.close)
        started = time.monotonic()
        await Pauses(self._database, settings.namespace).resume("")  # A write that changes nothing.
        return f"{self._database.location} took a write in {(time.monotonic() - started) * 1e3:.0f} ms."

    async def blobs(self) -> str:
        self._blobs = blobs = parts.blobs_for(self._settings)
        if not self._settings.blobs.url:
            state_folder.prepare(parts.folder_of(self._settings))
        key = f"{self._settings.namespace}/{DOCTOR}.probe"
        first = await _overwrite(blobs, key)
        await _overwrite(blobs, key)
        with suppress(Conflict):
            await blobs.put(key, os.urandom(16), replaces=first)
            raise ConfigError(
                f"{blobs.describe(key)} took a write that was based on an old version.",
                remedy="Use storage that honours If-Match, or two writers can overwrite the directory's log.",
            )
        return f"{blobs.describe(key)} can be read and written, and a stale write is refused."

    async def key(self) -> str:
        settings = self._settings
        key_file = parts.folder_of(settings) / "key"
        self._keyring = await KeyRecords(self._database, settings.namespace).check(
            *parts.keys_of(settings), key_file
        )
        if self._keyring is None:
            return f"None is set and nothing is sealed, so the first node will make {key_file}."
        return f"Key {self._keyring.current.id} fits the store."

    async def clock(self) -> str:
        before = time.time()
        [(theirs,)] = await self._database.read("SELECT fabric_now()", {})
        skew_s = min(max(theirs, before), time.time()) - theirs  # What the round trip cannot explain.
        if abs(skew_s) > _MAX_SKEW_S:
            raise ConfigError(
                f"This machine's clock is {abs(skew_s):.1f} s {'ahead of' if skew_s > 0 else 'behind'} the "
                "store's, and deadlines are off by as much.",
                remedy="Run NTP on both.",
            )
        return f"It differs from the store's by {abs(skew_s):.2f} s."

    async def mesh(self) -> str:
        if self._keyring is None:
            if self._settings.broker.is_in_memory:
                return "No node has run yet."
            raise _Untried("With no key it cannot join, to see whether the namespace has another store.")
        settings = self._settings.model_copy(update={"roles": frozenset(), "identity": "doctor"})
        broker = parts.broker_for(settings)
        own = parts.Parts(self._clock, self._database, self._keyring, self._blobs, broker)
        await (await directory_log(settings, self._database, self._blobs, self._keyring, self._clock)).load()
        async with open_node(settings, own, ()) as node:
            others = len(await node._mesh.host.peers())
        return f"The directory's log is sound, and no node uses another store. Live nodes: {others}."

    async def fronts(self) -> str:
        require_fronts(self._settings)
        return f"An entrypoint can start, with {', '.join(addresses_of(self._settings)) or 'no front'}."

    async def tools(self) -> str:
        for each in self.own_tools:
            assert each.lifespan
            async with each.lifespan():
                pass
        is_confined = self._settings.tools.bubblewrap != "off" and shutil.which("bwrap")
        how = (
            "under bubblewrap" if is_confined else "without bubblewrap, so with this user's files and network"
        )
        return f"{', '.join(each.name for each in self.own_tools)} can start {how}."

    async def links(self) -> str:
        from fabric.api.linking import standing_of

        if not (links := self._settings.links).peers:
            raise ConfigError("This mesh has no links.", remedy="Set `links.name` and `links.peers`.")
        self._standing = standing_of(self._settings)
        if not links.listen and (lost := sorted(it for it in links.peers if not links.peers[it].is_dialled)):
            raise ConfigError(
                f"Nothing connects this mesh and {', '.join(lost)}.",
                remedy="Give each a `dial` or a `namespace`, or set `links.listen`.",
            )
        return f"This mesh is '{links.name}', with the key {self._standing.key.public}."

    async def peer(self, name: str) -> str:
        from fabric.links.checking import reach

        records = LinkRecords(self._database, self._settings.namespace)
        terms = self._standing.terms_for(name, await records.revoked())
        if terms.setting.is_dialled:
            return _of_a_link((await reach(terms, self._broker, self._topics, self._clock)).state)
        if state := (await records.states()).get(name):
            return _of_a_link(state)
        raise _Untried("It dials this mesh, where no node with the role `link` is running.")

    async def _lack_for_agents(self) -> str:
        """It is no failure, since a worker runs without these rights."""
        from fabric.agent_mesh.queues import queues_for

        broker, topics = self._broker, self._topics
        try:
            await (await broker.subscribe(topics.agent_cards(), lambda _: None)).close()
            await self._may_publish(topics.agent_requests(DOCTOR).topic)
            for queue in queues_for(topics, self._processors, self._settings.agent_mesh):
                await broker.declare(queue)
        except PolicyDenied as error:
            return f" It lacks a right for Agent Mesh. {error}"
        return ""

    async def _may_publish(self, topic: str) -> None:
        """A forbidden direct message may vanish in silence. With no queue there, NATS sends no receipt."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._broker.send(Message(topic, b"")), _REFUSAL_S)

    async def _queue_a_request(self, *, consume: bool) -> None:
        broker, queue = self._broker, self._topics.requests(DOCTOR, "0" * 16)
        if not consume:  # To a topic that has no queue, so that nothing piles up.
            await broker.send(Message(self._topics.requests(DOCTOR, "1" * 16).topic, b""))
            return
        taken = asyncio.Event()

        def take(delivery: Delivery) -> None:
            delivery.ack()
            taken.set()

        # Another doctor may take the message, or remove the queue, so each try joins it anew.
        for tries_left in reversed(range(_SENDS)):
            try:
                async with AsyncExitStack() as stack:
                    stack.push_async_callback((await broker.consume(queue, take, prefetch=8)).close)
                    await broker.send(Message(queue.topic, b""))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(taken.wait(), 0.5)
                    if taken.is_set() or not tries_left:
                        await _arrives(taken, queue.topic)
                        break
            except Unavailable:
                if not tries_left:
                    raise
                await self._remove(queue.name)  # On NATS, one made during its removal is left with no files.
                await asyncio.sleep(random.uniform(0, 0.2))
        await self._remove(queue.name)

    async def _remove(self, queue: str) -> None:
        with suppress(FabricError):  # Without the right to remove it, it stays for the next time.
            async with parts.open_queue_admin(self._settings, self._broker) as admin:
                if admin:
                    await admin.delete_queue(queue)


def _of_a_link(state: LinkState) -> str:
    if not state.is_up:
        raise Unavailable(
            f"It is down: {state.problem}.",
            remedy="Compare `links` with the peer's operator. Work for its imports waits meanwhile.",
        )
    left = f" `fabric link check` says why it lacks {', '.join(state.left)}." if state.left else ""
    return f"It is up, {state.way}, and imports {', '.join(state.imports) or 'nothing'}.{left}"


async def _overwrite(blobs: Blobs, key: str) -> str:
    """Other doctors may be at the same key. The check's time limit bounds this."""
    while True:
        before = await blobs.get(key)
        with suppress(Conflict):
            return await blobs.put(key, os.urandom(16), replaces=before.version if before else None)
        await asyncio.sleep(random.uniform(0, 0.1))


async def _arrives(arrived: asyncio.Event, topic: str) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(arrived.wait(), _DELIVERY_S)
    if not arrived.is_set():
        raise PolicyDenied(
            f"A message to {topic} was accepted, and did not arrive within {_DELIVERY_S} s.",
            remedy="Let this login subscribe there. On Solace, `fabric provision` does.",
        )
