"""`fabric run`"""

from __future__ import annotations

import asyncio
import logging
import typing
from contextlib import suppress
from typing import Annotated

import typer

from fabric.api.app import App, processors_of
from fabric.api.parts import store_path_of
from fabric.api.settings import Role, Settings
from fabric.base.errors import ConfigError
from fabric.fronts.apps import load_apps
from fabric.fronts.cli.invocation import Interrupted, Invocation

_ROLES = typing.get_args(Role)


def run(
    cli: Invocation,
    apps: Annotated[
        list[str] | None, typer.Argument(metavar="APP...", help="file.py, or module:attribute.")
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(
            "--role", metavar="ROLE", help=f"Play only this, of {', '.join(_ROLES)}. It may be repeated."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="This node's name.")] = None,
) -> None:
    """Run the apps' processors until stopped. Start it again for a competing replica."""
    settings = cli.settings(identity=name, roles=roles_from(role))
    if not apps and settings.roles != {"directory"}:
        raise typer.BadParameter("name an app, as in `fabric run app.py`.", param_hint="APP")
    if apps and "worker" not in settings.roles:
        raise ConfigError("Only a worker runs apps.", remedy="Add the role 'worker', or name no app.")
    with suppress(Interrupted):
        cli.run(_serve(cli, settings, load_apps(apps or ())), logging.INFO)


def roles_from(options: list[str] | None) -> list[str] | None:
    roles = [each.strip() for given in options or () for each in given.split(",")]
    if unknown := [each for each in roles if each not in _ROLES]:
        raise typer.BadParameter(f"{unknown[0]!r} is none of {', '.join(_ROLES)}.", param_hint="--role")
    return roles or None


async def _serve(cli: Invocation, settings: Settings, apps: list[App]) -> None:
    printer = cli.printer
    processors = {each.name: each for _, each in processors_of(apps)}
    async with cli.node(settings, apps) as node:
        store = str(store_path_of(settings) or settings.store.address("store"))
        if printer.as_json:
            printer.json(
                {"id": node.id, "namespace": node.namespace, "store": store, "processors": [*processors]}
            )
        else:
            for name, each in processors.items():
                printer.line(f"{name}: {each.accepts.type_name} -> {each.returns.type_name}")
            printer.line(f"The node '{node.id}' is ready, in the namespace '{node.namespace}' of {store}.")
        try:
            await asyncio.Event().wait()
        finally:
            grace_s = settings.shutdown_grace
            printer.note(f"Stopping. Running handlers get {grace_s:g} s; interrupt again to hand back now.")
