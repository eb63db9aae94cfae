"""The attempt that the running code belongs to, for log lines and for what a handler submits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Current(NamedTuple):
    entity_id: str
    trace_id: str
    attempt: int
    processor: str


current: ContextVar[Current | None] = ContextVar("fabric_attempt", default=None)


@contextmanager
def about(attempt: Current) -> Iterator[None]:
    """For a log line on an attempt that does not run here."""
    token = current.set(attempt)
    try:
        yield
    finally:
        current.reset(token)
