"""Joins tools to a node, from its apps and from its settings."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from fabric.api.handlers import contract_of, place_of, required_parameters
from fabric.base.clock import Duration
from fabric.base.errors import ConfigError, suggestion
from fabric.runtime.limits import Limit
from fabric.runtime.processor import Function, Processor

if TYPE_CHECKING:
    from fabric.api.app import App
    from fabric.api.settings import Settings

_Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

is_in_child = False
"""True in a tool's own process, which must not start tools in turn."""


class ToolOptions(TypedDict, total=False):
    name: str
    concurrency: int
    max_attempts: int
    capabilities: Sequence[str]
    health: Function
    limits: Limit | Iterable[Limit]
    timeout: Duration
    memory_mb: int
    max_output_bytes: int
    read: _Paths
    write: _Paths
    network: bool
    env: Sequence[str] | Mapping[str, str | None]
    remote: bool


class Declared(NamedTuple):
    function: Function
    options: ToolOptions
    module: str
    """The name that its child imports it by."""
    file: Path


def declare_tool(declared: list[Declared], options: ToolOptions, function: Function) -> None:
    """Its options' values are checked when a node starts, so that a child need not load what checks them."""
    contract_of(function)
    place = place_of(function)
    if unknown := min(options.keys() - ToolOptions.__optional_keys__, default=None):
        hint = suggestion(unknown, ToolOptions.__optional_keys__)
        raise ConfigError(
            f"The tool {place} has {unknown}=, which is no option.", remedy=hint or "Remove it."
        )
    if "health" in options and required_parameters(options["health"]) != []:
        raise ConfigError(
            f"The health check of the tool {place} is not valid.",
            remedy="Pass a function that takes nothing.",
        )
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not (module and file and inspect.isfunction(function) and function.__qualname__.isidentifier()):
        raise ConfigError(
            f"The tool {place} cannot be imported by another process.",
            remedy="Define it with `def`, at the top level of a file.",
        )
    name = module.__spec__.name if module.__spec__ else module.__name__
    name = "__tool__" if name == "__main__" else name
    declared.append(Declared(function, options, name, Path(file).absolute()))


def tools_of(apps: Sequence[App], settings: Settings) -> list[Processor]:
    """Each has a `tool_worker`."""
    functions = [each for app in apps for each in app._tools]
    if not (functions or settings.tools.programs):
        return []
    if is_in_child:
        raise ConfigError("A tool's module starts a node when it is imported.")
    from fabric.api import tool_processors

    return [
        *(tool_processors.from_function(each, apps, settings) for each in functions),
        *(tool_processors.from_program(*each, apps, settings) for each in settings.tools.programs.items()),
    ]
