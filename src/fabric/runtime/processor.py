"""A handler together with its contract."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fabric.contracts import pb
from fabric.contracts.schema import Schema

Function = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Processor:
    name: str
    handler: Function
    accepts: Schema
    returns: Schema
    is_async: bool
    takes_context: bool
    concurrency: int
    max_attempts: int | None
    """None for the node's default."""
    health: Function | None
    kind: pb.ProcessorKind
    capabilities: tuple[str, ...]
    provider: str
    model: str
    scale_to_zero: bool
