"""Foreign agents as processors of text.

Every worker hears the cards. The one that holds the role runs a proxy for each, and advertises it like any
processor, so that a node which has heard no card knows of the agent too.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from fabric.agent_mesh.calls import Call
from fabric.agent_mesh.cards import Card, read_card
from fabric.agent_mesh.post import Post
from fabric.agent_mesh.settings import AgentMeshSettings
from fabric.base.errors import FabricError, InvalidEntity, PolicyDenied, Unavailable
from fabric.base.tasks import Tasks, repeat
from fabric.broker.interface import Message, Subscription
from fabric.contracts import pb
from fabric.contracts.schema import schema_of
from fabric.directory import View
from fabric.routing.candidates import FOREIGN, remembered
from fabric.runtime.context import Context
from fabric.runtime.lane import Lane
from fabric.runtime.mesh import Mesh
from fabric.runtime.processor import Processor
from fabric.runtime.roles import play
from fabric.runtime.worker import Worker

log = logging.getLogger("fabric.agent_mesh")

CONCURRENCY = 32
ROLE = "agent-mesh"
TEXT_SCHEMA = schema_of(pb.Text())

_MAX_CARDS = 2048
_REVIEW_S = 30.0


class Hosting(NamedTuple):
    """What a node lends to the proxies."""

    view: View
    worker: Worker
    completed: Callable[[Processor], Processor]
    """Applies the node's settings."""


class _Names(NamedTuple):
    ours: set[str]
    """Of our own processors, live or not."""
    foreign: set[str]
    """Of the agents that have had a proxy."""


class _Proxy(NamedTuple):
    card: Card
    lane: Lane


class Proxies:
    def __init__(self, mesh: Mesh, hosting: Hosting, post: Post, settings: AgentMeshSettings) -> None:
        self._mesh = mesh
        self._view, self._worker, self._completed = hosting
        self._post = post
        self._settings = settings
        self._heard: dict[str, tuple[Card, float]] = {}
        """By slug, with when it expires."""
        self._proxies: dict[str, _Proxy] = {}
        self._review_at: dict[str, float] = {}
        self._subscription: Subscription | None = None
        self._first_card = asyncio.Event()
        self._nudge = asyncio.Event()
        self._tasks = Tasks()

    async def start(self) -> None:
        self._tasks.spawn(self._listen(), "Listening for agents")

    async def close(self) -> None:
        """Calls that are under way go on while the worker drains, and new ones wait for the next holder."""
        await self._tasks.close()
        if self._subscription:
            await self._subscription.close()

    async def _listen(self) -> None:
        """In a small fleet, it asks nothing of the store until there is a card.

        In a large one, every worker would hear every other's cards, so only the role's holder listens.
        """
        if not self._view.hears_all:
            await play(self._mesh, ROLE, self._listen_and_host)
        elif await self._hears_a_card():
            await play(self._mesh, ROLE, self._host)

    async def _listen_and_host(self) -> None:
        if await self._hears_a_card():
            await self._host()

    async def _hears_a_card(self) -> bool:
        mesh = self._mesh
        while self._subscription is None:
            await self._post.connection()
            try:
                self._subscription = await mesh.broker.subscribe(mesh.topics.agent_cards(), self._on_card)
            except PolicyDenied as error:
                self._post.lacks_rights(error)
                return False
            except Unavailable:
                await mesh.clock.sleep(mesh.tick_s, routine=True)
        await self._first_card.wait()
        return True

    def _on_card(self, message: Message) -> None:
        try:
            card = read_card(message.payload, self._mesh.topics)
        except InvalidEntity as error:
            return self._post.complain(error.message, error.message)
        if card is None or not any(fnmatchcase(card.name, each) for each in self._settings.agents):
            return
        earlier = self._card(card.slug)
        if earlier and earlier.name != card.name:
            return self._pass_over(card, f"the agent '{earlier.name}' is known as '{card.slug}' already")
        if card.slug not in self._heard and len(self._heard) >= _MAX_CARDS:
            self._forget_expired()
        if card.slug in self._heard or len(self._heard) < _MAX_CARDS:
            self._heard[card.slug] = card, self._mesh.clock.monotonic() + self._settings.card_ttl
        if earlier is None:
            self._review_at.pop(card.slug, None)
            self._first_card.set()
            self._nudge.set()

    def _card(self, slug: str) -> Card | None:
        card, expires_at = self._heard.get(slug, (None, 0.0))
        return card if self._mesh.clock.monotonic() < expires_at else None

    def _is_heard(self, slug: str, agent: str) -> bool:
        return (card := self._card(slug)) is not None and card.name == agent

    def _forget_expired(self) -> None:
        self._heard = {slug: each for slug, each in self._heard.items() if self._card(slug)}
        self._review_at = {slug: at for slug, at in self._review_at.items() if slug in self._heard}

    async def _host(self) -> None:
        mesh = self._mesh
        await mesh.router.scout.follow_all()  # An agent may not take the name of any live processor.
        try:
            await repeat(mesh.clock, mesh.tick_s, self._tend, "Running the agents' proxies", self._nudge)
        finally:
            self._review_at.clear()
            await asyncio.gather(*map(self._retire, list(self._proxies)))

    async def _tend(self) -> None:
        mesh, now = self._mesh, self._mesh.clock.monotonic()
        self._forget_expired()
        for slug in self._proxies.keys() & self._live_names():
            self._review_at.pop(slug, None)
        for slug, proxy in list(self._proxies.items()):
            if not self._is_heard(slug, proxy.card.name):
                await self._retire(slug)
                if slug in (await self._names()).foreign:
                    await mesh.catalog.expect_no_more(slug, TEXT_SCHEMA)
                log.info("The card of the agent '%s' has expired.", proxy.card.name)
        for slug, (card, _) in list(self._heard.items()):
            if now >= self._review_at.get(slug, now):
                await self._review(card)
                self._review_at[slug] = now + _REVIEW_S

    async def _review(self, card: Card) -> None:
        """Run its proxy if it may have one."""
        mesh, slug, limit = self._mesh, card.slug, self._settings.max_agents
        ours, foreign = await self._names()
        if slug in ours:
            await self._retire(slug)
            if slug in foreign:
                await mesh.catalog.expect_no_more(slug, TEXT_SCHEMA)
            return self._pass_over(card, f"'{slug}' is the name of a processor of this mesh")
        if slug not in foreign and len(foreign) >= limit:  # Each has a queue, which outlives its card.
            return self._pass_over(
                card, f"`agent_mesh.max_agents` is {limit}. `fabric queues prune` forgets those that are gone"
            )
        if (proxy := self._proxies.get(slug)) and proxy.card.description == card.description:
            return
        await self._retire(slug)
        await self._post.connection()
        try:
            self._proxies[slug] = _Proxy(
                card, await self._worker.host(self._completed(self._processor(card)))
            )
        except PolicyDenied as error:
            remedy = f"Spell out '{card.name}' in `agent_mesh.agents`, so that its queue is provisioned."
            is_named = card.name in self._settings.agents
            return self._pass_over(
                card, str(error) if is_named else f"{error.message} {remedy} {error.remedy}"
            )
        except FabricError as error:
            return self._pass_over(card, str(error))
        log.info("The agent '%s' takes text as '%s'.", card.name, slug)

    async def _retire(self, slug: str) -> None:
        if proxy := self._proxies.get(slug):
            await self._worker.withdraw(proxy.lane)
            del self._proxies[slug]

    def _processor(self, card: Card) -> Processor:
        return Processor(
            name=card.slug,
            handler=partial(self._call, card),
            accepts=TEXT_SCHEMA,
            returns=TEXT_SCHEMA,
            is_async=True,
            takes_context=True,
            concurrency=CONCURRENCY,
            max_attempts=None,
            health=None,
            kind=pb.PROCESSOR_KIND_LLM,
            capabilities=(FOREIGN,),
            provider=ROLE,
            model=card.name,
            scale_to_zero=False,
            remote=True,
            description=f"The foreign agent '{card.name}', whose card says: {card.description}",
        )

    async def _call(self, card: Card, request: pb.Text, ctx: Context) -> str:
        # A processor of ours that has just taken the name shares the queue, and this may be meant for it.
        if card.slug in (await self._mesh.persist(self._names)).ours:
            self._review_at.pop(card.slug, None)
            self._nudge.set()
            raise Unavailable(f"The name '{card.slug}' has passed to a processor of this mesh.")
        is_heard = partial(self._is_heard, card.slug, card.name)
        call = Call(self._mesh, self._post, card.name, ctx, self._settings.silence, is_heard)
        return await call.run(request.text)

    async def _names(self) -> _Names:
        seen = [remembered(each) for each in await self._mesh.catalog.processors()]
        ours = {each.name for each in seen if not each.is_foreign} | self._live_names()
        return _Names(ours, {each.name for each in seen if each.is_foreign})

    def _live_names(self) -> set[str]:
        return {each.processor_name for each in self._view.live() if FOREIGN not in each.capabilities}

    def _pass_over(self, card: Card, why: str) -> None:
        self._post.complain(
            f"agent {card.name}", f"The agent '{card.name}' cannot be called: {why.rstrip('.')}."
        )
