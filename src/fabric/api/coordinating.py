"""Joins coordination to a node: its settings, its apps' runners and its models."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fabric.api.acting import ActorContext, add_runner
from fabric.api.app import App
from fabric.api.blocking import Blocking
from fabric.api.handlers import required_parameters
from fabric.api.model_actors import ModelActors
from fabric.api.posting import post_command
from fabric.api.settings import Settings
from fabric.base.errors import DeadlineExceeded
from fabric.coordination.actor_records import ActorRecord
from fabric.coordination.actors import Runner, Runners
from fabric.coordination.agents import Agents
from fabric.coordination.board import Board
from fabric.coordination.service import Coordination
from fabric.coordination.tables import Tables
from fabric.coordination.values import Data
from fabric.runtime.mesh import Mesh
from fabric.runtime.processor import Function, Processor
from fabric.runtime.threads import Threads

if TYPE_CHECKING:
    from fabric.api.node import Node


class Coordinating:
    node: Node

    def __init__(
        self,
        settings: Settings,
        tables: Tables,
        mesh: Mesh,
        states: Mapping[App, Any],
        processors: Iterable[tuple[Processor, object]],
    ) -> None:
        functions: dict[str, Function] = {}
        self._models = ModelActors(processors)
        runners: dict[str, Runner] = dict.fromkeys(self._models.llms, self._run_model)
        for app, state in states.items():
            for name, function in app._runners.items():
                add_runner(functions, name, function)
                runners[name] = partial(self._run, function, state)
        self._threads = Threads("fabric-actor")
        self._coordination = coordination = Coordination(
            mesh,
            tables,
            settings.mesh,
            settings.identity if "identity" in settings.model_fields_set else "main",
            Runners(runners, self._models.runner_for),
            post_command(settings),
            settings.shutdown_grace,
        )
        self.board = Board(coordination, lambda: coordination.participants.identity)
        self.agents = Agents(coordination, lambda: coordination.participants.identity)

    async def start(self) -> None:
        await self._coordination.start()

    async def begin_work(self, node: Node) -> None:
        self.node = node
        await self._coordination.begin_work()

    async def close(self) -> None:
        try:
            await self._coordination.close()
        finally:
            self._threads.close()

    async def _run_model(self, actor: ActorRecord, message: Data) -> object:
        async def goes_on() -> bool:
            now = await self._coordination.records.get(actor.id)
            is_lasting = actor.definition["residency"] == "durable" and message["source"] != "direct"
            return is_lasting and now is not None and now.status != "stopped"

        return await self._models.run(self.node, actor, message, goes_on)

    async def _run(self, function: Function, state: Any, actor: ActorRecord, message: Data) -> Any:
        is_async = inspect.iscoroutinefunction(function)
        arguments: list[object] = [message]
        if len(required_parameters(function) or ()) == 2:
            calls: list[Any] = [each(self._coordination, lambda: actor.identity) for each in (Board, Agents)]
            calls.append(self.node)
            if not is_async:
                calls = [Blocking(each, asyncio.get_running_loop()) for each in calls]
            instructions = actor.definition.get("instructions", "")
            arguments.append(ActorContext(actor.id, actor.name, instructions, state, *calls))
        running = None if is_async else self._threads.call(function, *arguments)
        timeout_ms = actor.definition.get("timeoutMs")
        try:
            async with asyncio.timeout(timeout_ms and timeout_ms / 1000) as time_limit:
                value, error = await asyncio.shield(running) if running else (function(*arguments), None)
                if error:
                    raise error
                value = await value if inspect.isawaitable(value) else value
        except TimeoutError:
            if running:  # A thread cannot be aborted, and the next item must not overtake it.
                await asyncio.wait([running])
            if not time_limit.expired():
                raise
        if time_limit.expired():  # Even if the runner caught its cancellation.
            raise DeadlineExceeded(f"The runner took longer than its timeoutMs, {timeout_ms}.")
        return value
