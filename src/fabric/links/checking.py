"""Tries a link without using it."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import NamedTuple

from fabric.base.clock import Clock
from fabric.base.errors import PolicyDenied, Unavailable
from fabric.broker.interface import Broker, Message
from fabric.broker.topics import Topics
from fabric.contracts import pb
from fabric.links.certificates import Credentials
from fabric.links.exports import catalog_for
from fabric.links.imports import Importer, Taken
from fabric.links.pipes import OPENING_S, Broken
from fabric.links.service import dial
from fabric.links.session import Parcel, Session, Terms
from fabric.links.settings import is_listed
from fabric.runtime.mesh import Mesh
from fabric.runtime.offerings import Offerings
from fabric.store.link_records import LinkState

_UNTRIED = "it has no `dial` here, and no node that it could dial is running on `links.listen`"
_REFUSAL_S = 1


class Reached(NamedTuple):
    state: LinkState
    """With no exports, which only a node of the mesh knows."""
    takes_passed_on: bool = False


async def check(mesh: Mesh, terms: Terms) -> LinkState:
    """A peer that does the dialling cannot be tried from here, so the running nodes are believed on that."""
    if not terms.keys:
        return LinkState(problem="all of its keys are revoked")
    if not terms.setting.is_dialled:
        return (await mesh.links.states()).get(terms.peer) or LinkState(problem=_UNTRIED)
    state, takes_passed_on = await reach(terms, mesh.broker, mesh.topics, mesh.clock)
    if state.is_up:
        offerings = (await Offerings(mesh).all()).values()
        for pattern in terms.setting.exports:
            if not any(is_listed((pattern,), each.name, each.accepts.type_name) for each in offerings):
                state.left[f"the export {pattern}"] = (
                    "nothing here has that name: it is misspelt, or not running"
                )
        catalog = catalog_for(offerings, terms, takes_passed_on=takes_passed_on)
        state.exports.extend(each.processor for each in catalog.offers)
    return state


async def reach(terms: Terms, broker: Broker, topics: Topics, clock: Clock) -> Reached:
    """Dials, reads the peer's catalog and hangs up. It needs no node and no store."""
    taken: list[Taken] = []

    async def read_catalog(parcel: Parcel) -> None:
        if parcel.frame.catalog:
            taken.append(Importer().take(parcel.body, terms))
            taken[-1].left.update(_unmet(terms.setting.imports, pb.LinkCatalog.FromString(parcel.body)))
            session.end("the check is over")

    try:
        if terms.setting.namespace:
            await _may_publish(broker, Topics(terms.setting.namespace))
        async with dial(terms, Credentials(terms.key), broker, topics) as pipe:
            await (session := Session(pipe, terms, clock)).greet(is_check=True)
            cause = await asyncio.wait_for(session.run(read_catalog), OPENING_S)
    except PolicyDenied as error:
        cause = f"this login lacks a right that links need. {error.message.rstrip('.')}"
    except (Broken, TimeoutError) as error:
        cause = str(error) or "it sent no catalog"
    if not taken:
        return Reached(LinkState(problem=cause))
    state = LinkState(session.way, sorted(taken[0].imports), left=taken[0].left)
    return Reached(state, session.theirs.takes_passed_on)


def _unmet(imports: tuple[str, ...], catalog: pb.LinkCatalog) -> dict[str, str]:
    return {
        pattern: "the peer offers nothing of that name: it is misspelt, not exported, or not running. "
        "What the peer itself imports also needs `may_pass_on` at its maker, and `takes_passed_on` here"
        for pattern in imports
        if not any(is_listed((pattern,), it.processor, it.accepts.type_name) for it in catalog.offers)
    }


async def _may_publish(broker: Broker, theirs: Topics) -> None:
    """A forbidden direct message vanishes, which would look like a peer that is not running."""
    with suppress(TimeoutError, Unavailable):
        await asyncio.wait_for(broker.send(Message(theirs.link(os.urandom(16).hex()), b"")), _REFUSAL_S)
