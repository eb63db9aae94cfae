"""What the parts of a running node share."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, TypeVarTuple

from fabric.base.clock import Clock
from fabric.base.errors import Unavailable
from fabric.broker.interface import Broker
from fabric.broker.topics import Topics
from fabric.contracts import pb
from fabric.contracts.gate import Gate
from fabric.contracts.schema import Schema
from fabric.routing.profiles import ProcessingProfile, resolve
from fabric.routing.router import Router
from fabric.runtime.bounds import Bounds
from fabric.runtime.callers import Trust
from fabric.runtime.claim_checks import ClaimChecks
from fabric.runtime.courier import Courier
from fabric.runtime.host import Host
from fabric.runtime.ledger import Ledger
from fabric.runtime.observers import Meter, Tracer
from fabric.runtime.retries import Retries
from fabric.runtime.turns import Turns
from fabric.runtime.waker import Waker
from fabric.store.callbacks import Callbacks
from fabric.store.catalog import Catalog
from fabric.store.link_records import LinkRecords
from fabric.store.pauses import Pauses
from fabric.store.permits import Permits
from fabric.store.tokens import Tokens

log = logging.getLogger("fabric.runtime")

T = TypeVar("T")
Given = TypeVarTuple("Given")


@dataclass(frozen=True, slots=True)
class Mesh:
    clock: Clock
    host: Host
    broker: Broker
    topics: Topics
    gate: Gate
    ledger: Ledger
    turns: Turns
    catalog: Catalog
    pauses: Pauses
    links: LinkRecords
    meter: Meter
    tracer: Tracer
    router: Router
    courier: Courier
    waker: Waker
    retries: Retries
    claim_checks: ClaimChecks
    permits: Permits
    trust: Trust
    tokens: Tokens
    callbacks: Callbacks
    scopes: Bounds
    processing_profiles: Mapping[str, Sequence[ProcessingProfile]]
    retention_s: float
    tick_s: float
    """How often the ledger is asked about what the broker may have lost."""
    _outage: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    def processing_profile(self, schema: Schema) -> tuple[ProcessingProfile, pb.ProfileReference] | None:
        if (wanted := schema.terms.processing_profile) is None:
            return None
        return resolve(wanted, self.processing_profiles, "processing_profiles", schema.type_name)

    async def persist(self, action: Callable[[*Given], Awaitable[T]], *given: *Given) -> T:
        """Repeat `action(*given)` until the store answers, or the node closes."""
        delay_s = 0.0
        while True:
            try:
                result = await action(*given)
            except Unavailable as error:
                if not self._outage.is_set():
                    self._outage.set()
                    log.warning("Waiting for the store: %s", error)
            else:
                if delay_s and self._outage.is_set():
                    self._outage.clear()
                    log.info("The store answers again.")
                return result
            delay_s = min(max(2 * delay_s, 0.05), self.tick_s)
            await self.clock.sleep(delay_s, routine=True)
