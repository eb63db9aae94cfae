"""`fabric run`, `serve` and `console`"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import typing
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabric.api.app import App
from fabric.api.assembly import monitor_for
from fabric.api.node import Node
from fabric.api.parts import store_path_of
from fabric.api.services import has_services
from fabric.api.serving import played_by
from fabric.api.settings import Role, Settings
from fabric.base.addresses import Host
from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, FabricError, Unavailable
from fabric.fronts.apps import blame, load_apps
from fabric.fronts.cli.invocation import Interrupted, Invocation
from fabric.fronts.console.terminal import presses_of_enter
from fabric.fronts.entrypoint.heap import settle_heap
from fabric.fronts.entrypoint.logins import CODE_S, Logins
from fabric.fronts.entrypoint.serving import addresses_of, open_entrypoint, require_fronts
from fabric.telemetry.logs import LogFormat, log_what_escapes

if TYPE_CHECKING:
    from fabric.telemetry.monitor import Monitor

log = logging.getLogger("fabric")

_RUN_APPS = frozenset(("worker", "tools"))
_ROLES = typing.get_args(Role)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 10.0
_GOODBYE_S = 9.0

Apps = Annotated[list[str] | None, typer.Argument(metavar="APP...", help="file.py, or module:attribute.")]
NodeName = Annotated[str | None, typer.Option("--name", metavar="NAME", help="This node's name.")]
MonitorAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for a server that is down at the start.")]


def run(
    cli: Invocation,
    apps: Apps = None,
    role: Annotated[
        list[str] | None,
        typer.Option(
            "--role", metavar="ROLE", help=f"Play only this, of {', '.join(_ROLES)}. It may be repeated."
        ),
    ] = None,
    name: NodeName = None,
    monitor: MonitorAddress = None,
    wait: Wait = False,
) -> None:
    """Run the apps' processors until stopped. Start it again for a competing replica."""
    settings = cli.settings(identity=name, roles=roles_from(role), monitor=monitor)
    if not apps and settings.roles & _RUN_APPS:
        settings = settings.model_copy(update={"roles": settings.roles})  # It is told, though by default.
        calls_others = has_services((), settings) or settings.agent_mesh.enabled
        has_guests = ("worker" in settings.roles and calls_others) or (
            "link" in settings.roles and settings.links.peers
        )
        if not (played_by((), settings) or has_guests):
            raise typer.BadParameter("name an app, as in `fabric run app.py`.", param_hint="APP")
    if settings.roles == {"link"} and not settings.links.peers:
        raise ConfigError("This mesh has no links.", remedy="Set `links.peers`.")
    if not (settings.roles - {"entrypoint"} or addresses_of(settings)):
        raise ConfigError("The entrypoint has no address.", remedy="Set `entrypoint.http`, `grpc` or `mqtt`.")
    _run(cli, settings, apps or [], wait=wait)


def serve(
    cli: Invocation,
    apps: Apps = None,
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="HTTP, MCP and A2A.")] = None,
    grpc: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="gRPC.")] = None,
    mqtt: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="MQTT.")] = None,
    name: NodeName = None,
    monitor: MonitorAddress = None,
    wait: Wait = False,
) -> None:
    """Let outside callers in, and run the apps too. With no address, it is HTTP on 127.0.0.1:8080."""
    given: dict[str, Any] = {"entrypoint.http": http, "entrypoint.grpc": grpc, "entrypoint.mqtt": mqtt}
    settings = cli.settings(identity=name, monitor=monitor, **given)
    if "entrypoint" not in settings.roles:
        raise ConfigError("The settings' `roles` leave out 'entrypoint'.", remedy="Add it.")
    if not addresses_of(settings):
        given["entrypoint.http"] = "8080"
        settings = cli.settings(identity=name, monitor=monitor, **given)
    _run(cli, settings, apps or [], wait=wait)


def console(
    cli: Invocation,
    apps: Apps = None,
    http: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to serve it.")] = "127.0.0.1:8090",
    name: NodeName = None,
) -> None:
    """Serve the web console, and print a link that logs in once. It runs only the apps that it is given."""
    given: dict[str, Any] = {"entrypoint.http": http}
    settings = cli.settings(identity=name or (None if apps else "console"), **given)
    # The other addresses in the settings are those of the project's own processes.
    entrypoint = settings.entrypoint.model_copy(
        update={"grpc": None, "mqtt": None, "console": True, "public_url": ""}
    )
    roles = frozenset({"entrypoint", *(settings.roles if apps else ())})
    settings = settings.model_copy(update={"entrypoint": entrypoint, "roles": roles, "monitor": None})
    _run(cli, settings, apps or [], wait=False, logins=Logins(Clock()))


def _run(
    cli: Invocation, settings: Settings, apps: list[str], *, wait: bool, logins: Logins | None = None
) -> None:
    if apps and not settings.roles & _RUN_APPS:
        raise ConfigError(
            "Only a worker runs apps.", remedy="Add the role 'worker' or 'tools', or name no app."
        )
    by_default = "json" if settings.profile == "production" and not cli.printer.on_terminal else "text"
    as_json = (settings.log.format or by_default) == "json"
    lines = LogFormat(
        as_json=as_json, debug=cli.debug, fields={"namespace": settings.namespace}, secrets=settings.secrets()
    )
    try:
        with suppress(Interrupted):
            if addresses_of(settings):
                require_fronts(settings)
            loaded = load_apps(apps)
            if apps and "worker" not in settings.roles and not played_by(loaded, settings):
                raise ConfigError(
                    "The role 'tools' has nothing to run.",
                    remedy="Add a tool with @app.tool, or play 'worker'.",
                )
            cli.start_logging(settings.log.level, lines)
            cli.run(_Service(cli, settings, loaded, lines, logins).serve(wait=wait))
    except Exception as error:
        if not as_json:
            raise
        cli.start_logging(settings.log.level, lines)
        log.critical("%s", error if isinstance(error, FabricError) else blame(error))
        raise typer.Exit(1) from None


def roles_from(options: list[str] | None) -> list[str] | None:
    roles = [each.strip() for given in options or () for each in given.split(",")]
    if unknown := [each for each in roles if each not in _ROLES]:
        raise typer.BadParameter(f"{unknown[0]!r} is none of {', '.join(_ROLES)}.", param_hint="--role")
    return roles or None


def _give_up() -> None:
    """A silent server would make each step of leaving wait for a timeout of its own."""
    log.warning("Leaving without a goodbye. Other nodes take over when the lease ends.")
    os._exit(1)


class _Service:
    def __init__(
        self, cli: Invocation, settings: Settings, apps: list[App], lines: LogFormat, logins: Logins | None
    ) -> None:
        self._logins = logins
        self._cli = cli
        self._settings = settings
        self._apps = apps
        self._lines = lines

    async def serve(self, *, wait: bool) -> None:
        log_what_escapes(asyncio.get_running_loop())
        async with monitor_for(self._settings, self._apps) as monitor, AsyncExitStack() as stack:
            checks = monitor.more_checks if monitor and addresses_of(self._settings) else {}
            checks["fronts"] = False
            node = await self._start(stack, monitor, wait=wait)
            fronts = await stack.enter_async_context(open_entrypoint(node, self._settings, self._logins))
            if fronts:
                settle_heap()
            checks["fronts"] = True
            self._announce(node, fronts)
            try:
                if self._logins:
                    async for _ in presses_of_enter():
                        self._print_link(self._link(fronts))
                await asyncio.Event().wait()
            finally:
                checks["fronts"] = False
                grace_s = self._settings.shutdown_grace
                log.info("Stopping. Running handlers get %g s; interrupt again to hand back now.", grace_s)
                last_resort = threading.Timer(grace_s + _GOODBYE_S, _give_up)
                last_resort.daemon = True
                last_resort.start()

    async def _start(self, stack: AsyncExitStack, monitor: Monitor | None, *, wait: bool) -> Node:
        """With `wait`, an outage leaves the process unready, where an exit would get it restarted."""
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                has_fronts = bool(addresses_of(self._settings))
                node = self._cli.node(self._settings, self._apps, monitor, lists=has_fronts)
                return await stack.enter_async_context(node)
            except Unavailable as error:
                if not wait:
                    raise
                log.warning("Cannot start yet, and will try again in %g s. %s", pause_s, error)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _announce(self, node: Node, fronts: dict[str, Host]) -> None:
        printer, settings = self._cli.printer, self._settings
        processors = {
            lane.processor.name: lane.processor for lane in (node._worker.lanes if node._worker else ())
        }
        store = str(store_path_of(settings) or settings.store.address("store"))
        ready = f"The node '{node.id}' is ready, in the namespace '{node.namespace}' of {store}."
        listening = [f"The {name} front listens on {address}." for name, address in fronts.items()]
        if node._links and (address := node._links.listener.address):
            listening.append(f"Links listen on {address}.")
            fronts = {**fronts, "links": address}
        self._lines.fields["node"] = node.id
        link = self._link(fronts)
        if printer.as_json:
            about = {"id": node.id, "namespace": node.namespace, "store": store, "processors": [*processors]}
            printer.json({**about, **{name: str(address) for name, address in fronts.items()}, **link})
            return
        if self._lines.as_json:
            log.info("%s", " ".join([ready, *listening]))
        else:
            for name, each in processors.items():
                printer.line(f"{name}: {each.accepts.type_name} -> {each.returns.type_name}")
            printer.line("\n".join([*listening, ready]))
        self._print_link(link)

    def _link(self, fronts: dict[str, Host]) -> dict[str, str]:
        if self._logins is None:
            return {}
        address, scheme = fronts["http"], "https" if self._settings.entrypoint.tls_cert else "http"
        if address.name in ("0.0.0.0", "::"):
            address = Host("localhost", address.port)
        return {"link": f"{scheme}://{address}/console/#code={self._logins.new_code()}"}

    def _print_link(self, link: dict[str, str]) -> None:
        """Never through the log, since the link is a credential."""
        if link and self._cli.printer.as_json:
            self._cli.printer.json(link)
        elif link:
            hint = f"It logs in once, within {CODE_S // 60} minutes. Press Enter for another."
            self._cli.printer.line(f"\nOpen {link['link']}\n{hint}")
