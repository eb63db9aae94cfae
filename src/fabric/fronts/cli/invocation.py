"""One run of a command: its settings, its node, its log and its signals."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import typer

from fabric.api.app import App
from fabric.api.assembly import open_node
from fabric.api.node import Node
from fabric.api.parts import database_for, folder_of, open_parts, store_path_of
from fabric.api.settings import Broker, Login, Settings
from fabric.api.sources import CALLER_TOKEN_VARIABLE, URL_VARIABLE, load_settings
from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, FabricError, Unavailable
from fabric.base.extras import needs_extra
from fabric.base.text import expand_home, read_text
from fabric.base.variables import variable
from fabric.coordination.values import present
from fabric.fronts.catalog import Session
from fabric.fronts.catalog.errors import Data
from fabric.fronts.cli.printing import LogHandler, Printer
from fabric.inmemory_broker import InMemoryBroker
from fabric.store.database import Database
from fabric.store.state_folder import is_absent, prepare
from fabric.telemetry.logs import LogFormat
from fabric.telemetry.tracing import export_as_the_environment_says

if TYPE_CHECKING:
    from fabric.fronts.cli.remote import Remote
    from fabric.telemetry.monitor import Monitor

T = TypeVar("T")

STAY_LOCAL = f"For this machine's mesh, leave out --url and unset {URL_VARIABLE}, or pass --url ''."

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_S = 25.0


class Verbs(Protocol):
    """The catalog: a `Session` on the command's own node, or a `Remote`."""

    async def run(self, verb: str, arguments: Any) -> Data: ...


class Interrupted(Exception):
    def __init__(self, signal: int) -> None:
        self.signal = signal


@dataclass(frozen=True, slots=True)
class Invocation:
    printer: Printer
    config: Path | None
    namespace: str | None
    state_dir: Path | None
    debug: bool
    url: str | None
    """Of the entrypoint that is asked, in place of a node of the command's own."""
    token_file: Path | None
    ca: Path | None
    allow_cleartext: bool

    def require_local(self, what: str) -> None:
        if self.url:
            raise typer.BadParameter(
                f"{what} cannot work through an entrypoint. {STAY_LOCAL}", param_hint="--url"
            )

    def token(self) -> str:
        if self.token_file is None:
            return variable(CALLER_TOKEN_VARIABLE)
        if token := read_text(expand_home(self.token_file)).strip():
            return token
        raise ConfigError(f"{self.token_file} is empty.", remedy="Write the token into it.")

    def wait_s(self, wanted_s: float | None = None) -> float | None:
        """For one request. A long wait is made of several, since a proxy drops a silent connection."""
        return min(_POLL_S if wanted_s is None else wanted_s, _POLL_S) if self.url else wanted_s

    def settings(self, project: Path | None = None, **arguments: Any) -> Settings:
        given = {"namespace": self.namespace, "state_dir": self.state_dir, **arguments}
        return load_settings(self.config, given, project)

    @asynccontextmanager
    async def node(
        self,
        settings: Settings,
        apps: Sequence[App] = (),
        monitor: Monitor | None = None,
        *,
        lists: bool = True,
    ) -> AsyncIterator[Node]:
        export_as_the_environment_says(settings.identity)
        async with (
            open_parts(settings) as parts,
            open_node(settings, parts, apps, monitor, lists=lists) as node,
        ):
            yield node

    @asynccontextmanager
    async def verbs(self, *, needs_broker: bool = False) -> AsyncIterator[Verbs]:
        async with self.remote() if self.url else self.visit(needs_broker=needs_broker) as verbs:
            yield verbs

    @asynccontextmanager
    async def remote(self, token: str | None = None) -> AsyncIterator[Remote]:
        with needs_extra("http"):
            from fabric.fronts.cli.remote import Remote
        note, cleartext = self.printer.note, self.allow_cleartext
        remote = Remote(self.url or "", token or self.token(), self.ca, note, allow_cleartext=cleartext)
        try:
            yield remote
        finally:
            await remote.close()

    @asynccontextmanager
    async def visit(self, *, needs_broker: bool = True) -> AsyncIterator[Session]:
        """On a node that plays no role. Where there is no store, it sees an empty one and leaves none."""
        caveat = None if needs_broker else "This comes from the store alone, so no replica shows as live."
        with self.without_a_trace(self.settings(identity="cli", roles=())) as settings:
            async with self.guest(settings, caveat) as node:
                yield Session.of_the_mesh(node, settings)

    @contextmanager
    def without_a_trace(self, settings: Settings) -> Iterator[Settings]:
        """These settings or, if their store does not exist, those of an empty one that goes afterwards."""
        if not ((path := store_path_of(settings)) and is_absent(path)):
            yield settings
            return
        hint = "" if settings.broker.is_in_memory else " If the mesh runs elsewhere, set `store.url`."
        self.printer.note(f"Nothing has run here yet: there is no store at {path}.{hint}")
        # It keeps off a shared broker, where the mesh's first node would take it for a rival store.
        alone = {"profile": "desktop", "broker": Broker(), "store": Login(), "blobs": Login()}
        with scratch_folder() as scratch:
            yield settings.model_copy(update={"state_dir": scratch, **alone})

    @asynccontextmanager
    async def guest(
        self, settings: Settings, caveat: str | None, bears: type[FabricError] = Unavailable
    ) -> AsyncIterator[Node]:
        """A node with no app. Given a caveat to print, it does without a broker that fails with `bears`."""
        export_as_the_environment_says(settings.identity)
        async with open_parts(settings) as parts, AsyncExitStack() as stack:
            try:
                node = await stack.enter_async_context(open_node(settings, parts, ()))
            except bears as error:
                if caveat is None:
                    raise
                alone = replace(parts, broker=InMemoryBroker().connect())
                node = await stack.enter_async_context(open_node(settings, alone, ()))
                self.printer.note(f"{error.message} {caveat}")
            yield node

    def ask(self, verb: str, **arguments: Any) -> Data:
        """An argument of None is not given."""
        return self.converse(lambda verbs: verbs.run(verb, present(**arguments)))

    def converse(self, questions: Callable[[Verbs], Awaitable[T]], *, needs_broker: bool = False) -> T:
        async def converse() -> T:
            async with self.verbs(needs_broker=needs_broker) as verbs:
                return await questions(verbs)

        return self.run(converse())

    def on_a_node(self, question: Callable[[Node], Awaitable[T]]) -> T:
        """For what is no verb. It needs the broker."""

        async def visit() -> T:
            async with self.visit() as session:
                return await question(session.node)

        return self.run(visit())

    def start_logging(self, level: str = "warning", lines: LogFormat | None = None) -> None:
        """The first call counts. An app that has set up logging of its own keeps it."""
        ours = logging.getLogger("fabric")
        if ours.level == logging.NOTSET:
            ours.setLevel("DEBUG" if self.debug else level.upper())
        handler = LogHandler(self.printer)
        handler.setFormatter(lines or LogFormat(as_json=False, debug=self.debug, fields={}, secrets=()))
        if not logging.root.handlers:
            # They would log each request's URL, and a callback's or a model's may hold a secret.
            for client in map(logging.getLogger, ("httpx", "httpx2")):
                client.setLevel(client.level or logging.WARNING)
        # At the debug level, the clients of brokers and stores would log what they send.
        logging.basicConfig(
            handlers=[handler], level=max(ours.level, logging.INFO if lines else logging.WARNING)
        )
        logging.captureWarnings(True)

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """A first signal lets running handlers finish, a second hands their work back, and a third exits."""
        self.start_logging()
        received: list[int] = []
        signals = _SIGNALS if threading.current_thread() is threading.main_thread() else ()

        def interrupt(number: int, _: object) -> None:
            received.append(number)
            if len(received) >= 3:
                os._exit(128 + number)
            task.get_loop().call_soon_threadsafe(task.cancel)

        with asyncio.Runner() as runner:
            task = runner.get_loop().create_task(main)
            # Not the loop's own handlers, since those never run while a handler blocks it.
            previous = {number: signal.signal(number, interrupt) for number in signals}
            try:
                return runner.get_loop().run_until_complete(task)
            except asyncio.CancelledError:
                raise Interrupted(received[0] if received else signal.SIGINT) from None
            finally:
                for number, handler in previous.items():
                    signal.signal(number, handler)


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Database]:
    """For a command that needs no broker and no key."""
    database = database_for(settings, Clock())
    if not settings.store.url:
        prepare(folder_of(settings))
    await database.open()
    try:
        yield database
    finally:
        await database.close()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fabric-") as name:
        yield Path(name)
