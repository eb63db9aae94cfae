"""Starts a node's parts in order, and stops them in reverse."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from fabric.api.app import App, lifespan_of
from fabric.api.coordinating import Coordinating
from fabric.api.node import Node
from fabric.api.parts import NATS_SCHEMES, Parts
from fabric.api.services import Services, has_services
from fabric.api.serving import completed, played_by, plays, roles_at_work
from fabric.api.settings import Settings
from fabric.api.signing import keys_at_hand
from fabric.base.addresses import scheme_of
from fabric.base.clock import Clock
from fabric.base.errors import ConfigError
from fabric.base.extras import needs_extra
from fabric.base.tasks import Tasks
from fabric.broker.topics import Topics
from fabric.contracts import pb
from fabric.contracts.gate import Gate
from fabric.contracts.names import slugify
from fabric.coordination.tables import Tables
from fabric.delegation.service import Delegation
from fabric.directory import Advertiser, Consumer, DirectoryLog, View, describe_cluster
from fabric.directory.view import SMALL_FLEET
from fabric.processors.pii import open_scanner
from fabric.routing.disclosure import Disclosure
from fabric.routing.router import Router
from fabric.runtime.bounds import Bounds
from fabric.runtime.callers import Trust
from fabric.runtime.caretaker import Caretaker
from fabric.runtime.claim_checks import ClaimChecks
from fabric.runtime.courier import Courier
from fabric.runtime.host import Host, LeaseTerms
from fabric.runtime.lane import Calling
from fabric.runtime.ledger import Ledger
from fabric.runtime.mesh import Mesh
from fabric.runtime.observers import Meter
from fabric.runtime.outcomes import Outcomes
from fabric.runtime.processor import Processor
from fabric.runtime.retention import Retention
from fabric.runtime.retries import Retries
from fabric.runtime.roles import play
from fabric.runtime.submitter import Submitter
from fabric.runtime.turns import Turns
from fabric.runtime.waker import Waker
from fabric.runtime.worker import Worker
from fabric.store.blobs import Blobs
from fabric.store.bodies import Bodies
from fabric.store.callbacks import Callbacks
from fabric.store.catalog import Catalog
from fabric.store.database import Database
from fabric.store.facts import Facts
from fabric.store.keys import Keyring
from fabric.store.link_records import LinkRecords
from fabric.store.pauses import Pauses
from fabric.store.permits import Permits
from fabric.store.tokens import Tokens
from fabric.telemetry.tracing import tracer_for

if TYPE_CHECKING:
    from fabric.api.linking import Watcher
    from fabric.telemetry.monitor import Monitor

_LISTEN_S = 0.05


@asynccontextmanager
async def open_node(
    settings: Settings,
    parts: Parts,
    apps: Sequence[App],
    monitor: Monitor | None = None,
    *,
    lists: bool = True,
) -> AsyncIterator[Node]:
    """A node that never `lists` the directory need not hear all of a large fleet."""
    async with AsyncExitStack() as stack:
        yield await _Assembly(settings, parts, stack, monitor).start(apps, lists=lists)


def monitor_for(settings: Settings, apps: Sequence[App]) -> AbstractAsyncContextManager[Monitor | None]:
    if settings.monitor is None:
        return nullcontext()
    with needs_extra("telemetry"):
        from fabric.telemetry.monitor import Monitor
    return Monitor(settings.monitor, settings.namespace, (each.name for _, each in played_by(apps, settings)))


async def directory_log(
    settings: Settings, database: Database, blobs: Blobs, keyring: Keyring, clock: Clock
) -> DirectoryLog:
    facts = Facts(database, settings.namespace)
    created_at_ns = await facts.cluster_created_at_ns(settings.cluster.id, clock.now_ns())
    cluster = describe_cluster(settings.cluster.id, created_at_ns)
    return DirectoryLog(blobs, keyring, settings.namespace, cluster, clock)


class _Assembly:
    def __init__(
        self, settings: Settings, parts: Parts, stack: AsyncExitStack, monitor: Monitor | None
    ) -> None:
        self._monitor = monitor
        self._settings = settings
        self._parts = parts
        self._stack = stack
        self._topics = Topics(settings.namespace)

    async def start(self, apps: Sequence[App], *, lists: bool) -> Node:
        settings, parts, topics = self._settings, self._parts, self._topics
        served, watcher = played_by(apps, settings), self._link_watcher(apps)
        store_id = await Facts(parts.database, settings.namespace).store_id()
        log = await directory_log(settings, parts.database, parts.blobs, parts.keyring, parts.clock)
        if keeps_directory := plays("directory", apps, settings):
            await log.load()

        # Lifespans come before the lease and the broker: one that loads a model may block the loop for long.
        states = {app: await self._begin(lifespan_of(app)) for app in apps if "worker" in settings.roles}
        processors = [
            (each, await self._begin(each.lifespan()) if each.lifespan else app and states[app])
            for app, each in served
        ]

        # Links, outside nodes and the directory's metrics each go through all processors.
        lists |= bool(watcher or settings.outside_nodes or (keeps_directory and self._monitor))
        view = View(log.cluster, parts.broker, topics, parts.clock, store_id, lists=lists)
        mesh = self._mesh(view)
        await self._meet_the_others(mesh, view)
        if keeps_directory:
            consumer = Consumer(log, parts.broker, topics, parts.clock)
            await consumer.declare_queue()
            self._tasks().spawn(
                play(mesh, f"directory/{settings.cluster.id}", consumer.run), "The directory role"
            )
        advertiser = await self._advertise(mesh, view, store_id)

        calling = Calling(Submitter(mesh), Outcomes(mesh))
        await self._open(calling.outcomes)
        # The worker closes first: deadlines hold while it drains, and a cancel shortens only the drain.
        upkeep = self._tasks()
        tables = Tables(parts.database, parts.keyring, settings.namespace, mesh.host.id)
        await self._open(coordinating := Coordinating(settings, tables, mesh, states, processors))
        await self._open(delegation := Delegation(mesh, tables, view, settings.delegation))
        calls_services = "worker" in roles_at_work(apps, settings) and has_services(apps, settings)
        has_guests = calls_services or watcher is not None
        serves_agents = settings.agent_mesh.enabled and plays("worker", (), settings)
        worker = links = None
        if processors or has_guests or serves_agents:
            worker = await self._work(mesh, view, calling, advertiser, processors, has_exit=has_guests)
            if calls_services:
                await self._open(Services(apps, settings, mesh, view, worker))
            if watcher:
                await self._open(links := watcher.links(mesh, view, calling, worker, store_id))
        # A caller that was never told the mesh's retention must not apply the default one.
        retention = Retention(parts.database, settings.namespace, settings.retention)
        runs_only_links = settings.roles == {"link"}
        caretaker = Caretaker(mesh, retention if processors or calls_services or runs_only_links else None)
        view.on_change(caretaker.nudge.set)
        upkeep.spawn(caretaker.run(), "Housekeeping")
        upkeep.spawn(mesh.waker.run(mesh.tick_s), "Waking entities")
        if self._monitor:
            from fabric.telemetry.readings import Readings

            peers = links.peers if links else settings.links.peers
            self._monitor.readings = Readings(mesh, view, worker, log if keeps_directory else None, peers)
        node = Node(mesh, *calling, view, worker, coordinating.board, coordinating.agents, delegation, links)
        await coordinating.begin_work(node)
        return node

    async def _work(
        self,
        mesh: Mesh,
        view: View,
        calling: Calling,
        advertiser: Advertiser,
        processors: Sequence[tuple[Processor, Any]],
        *,
        has_exit: bool,
    ) -> Worker:
        settings = self._settings
        has_exit |= any(each.remote or each.kind == pb.PROCESSOR_KIND_LLM for each, _ in processors)
        disclosure = Disclosure(
            settings.disclosure, await open_scanner(settings.disclosure) if has_exit else None
        )
        worker = Worker(
            mesh,
            calling,
            advertiser,
            disclosure,
            processors,
            settings.health_interval,
            settings.shutdown_grace,
        )
        mesh.host.holds_work = partial(bool, worker.floor.jobs)
        if settings.meets_agents and settings.roles & {"worker", "tools"}:
            await self._open_among_agents(worker, mesh, view, calling)
        else:
            await self._open(worker)
        return worker

    async def _open_among_agents(self, worker: Worker, mesh: Mesh, view: View, calling: Calling) -> None:
        from fabric.agent_mesh.bridge import Bridge, Ground
        from fabric.agent_mesh.proxies import Hosting

        settings = self._settings
        has_receipts = scheme_of(settings.broker.url) not in NATS_SCHEMES
        ground = Ground(mesh, calling, self._parts.database, settings.disclosure, has_receipts)
        bridge = Bridge(ground, settings.agent_mesh, [lane.processor for lane in worker.lanes])
        hosting = Hosting(view, worker, partial(completed, settings=settings))
        for part in (bridge.answers, worker, *bridge.intakes(hosting)):
            await self._open(part)

    def _link_watcher(self, apps: Sequence[App]) -> Watcher | None:
        if not (self._settings.links.peers and plays("link", apps, self._settings)):
            return None
        from fabric.api.linking import Watcher

        # A script that only calls must not take the port from the node that is meant to have it.
        return Watcher(self._settings, listens=bool(apps) or self._settings.names_roles)

    def _mesh(self, view: View) -> Mesh:
        settings, parts, lease = self._settings, self._parts, self._settings.lease
        clock, database, namespace = parts.clock, parts.database, settings.namespace
        name = slugify(settings.identity)[:32].rstrip("-") or "node"
        terms = LeaseTerms(lease.renew, lease.ttl, lease.max_stall)
        host = Host(database, clock, namespace, name, parts.keyring.current.id, terms)
        ledger = Ledger(database, parts.keyring, namespace, host.id)
        ledger.meter = meter = self._monitor.meter if self._monitor else Meter()
        catalog = Catalog(database, parts.keyring, namespace)
        router = Router(view, catalog, clock, host.peers, settings.route_profiles)
        courier = Courier(parts.broker, self._topics, ledger, view, router.scout)
        return Mesh(
            clock=clock,
            host=host,
            broker=parts.broker,
            topics=self._topics,
            gate=Gate(settings.max_payload_bytes),
            ledger=ledger,
            turns=Turns(database, parts.keyring, namespace, host.id),
            catalog=catalog,
            meter=meter,
            tracer=tracer_for(namespace),
            links=LinkRecords(database, namespace),
            pauses=Pauses(database, namespace),
            router=router,
            courier=courier,
            waker=Waker(ledger, courier, clock),
            retries=Retries(settings.retry.max_attempts, settings.retry.backoff, settings.retry.max_backoff),
            claim_checks=ClaimChecks(
                Bodies(database, parts.blobs, parts.keyring, namespace), clock, settings.claim_check_bytes
            ),
            permits=Permits(database, namespace, host.id),
            trust=Trust(parts.broker, self._topics, clock, ledger, partial(keys_at_hand, settings)),
            tokens=Tokens(database, namespace),
            callbacks=Callbacks(database, parts.keyring, namespace, settings.entrypoint.id),
            scopes=Bounds(**settings.scopes.model_dump()),
            processing_profiles=settings.processing_profiles,
            retention_s=settings.retention,
            tick_s=min(1.0, lease.renew),
        )

    async def _meet_the_others(self, mesh: Mesh, view: View) -> None:
        """Nodes that use another store hold no lease in ours, so only a moment's listening finds them."""
        await self._open(mesh.host)
        await self._open(mesh.broker)
        if not view.lists and await mesh.host.is_among_more_than(SMALL_FLEET):
            await view.narrow()
        await self._open(view)
        loop = asyncio.get_running_loop()  # Its time runs on where a test's clock stands still.
        listen_until = loop.time() + _LISTEN_S
        await mesh.router.probe()
        await asyncio.sleep(listen_until - loop.time())
        if strangers := view.strangers():
            raise ConfigError(
                f"The namespace '{self._topics.namespace}' is in use with another store than "
                f"{self._parts.database.location}, by {', '.join(sorted(strangers))}.",
                remedy="Use the same store, or another namespace.",
            )

    async def _advertise(self, mesh: Mesh, view: View, store_id: str) -> Advertiser:
        advertiser = Advertiser(
            view,
            mesh.broker,
            mesh.topics,
            mesh.clock,
            node_id=mesh.host.identity.node_id,
            epoch=mesh.host.identity.epoch,
            store_id=store_id,
            heartbeat_s=self._settings.lease.renew,
            ttl_s=self._settings.lease.ttl,
        )
        mesh.host.on_new_identity = lambda identity: advertiser.reidentify(*identity)
        await self._open(advertiser)
        return advertiser

    async def _begin(self, lifespan: AbstractAsyncContextManager[Any]) -> Any:
        """The code after its `yield` runs whatever the caller's block raises, and cannot swallow that."""
        state = await lifespan.__aenter__()
        self._stack.push_async_callback(lifespan.__aexit__, None, None, None)
        return state

    async def _open(self, part: Any) -> None:
        """A part is closed even if it started only halfway."""
        self._stack.push_async_callback(part.close)
        await part.start()

    def _tasks(self) -> Tasks:
        tasks = Tasks()
        self._stack.push_async_callback(tasks.close)
        return tasks
