"""The pytest fixtures. `fabric_node` is async, and so needs pytest-asyncio or anyio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from importlib.util import find_spec
from typing import Any

import pytest

from fabric.api.app import App
from fabric.api.node import Node
from fabric.testing import FakeClock, connect


def _async_fixture() -> Callable[..., Any]:
    if not find_spec("pytest_asyncio"):
        return pytest.fixture
    import pytest_asyncio

    return pytest_asyncio.fixture


@pytest.fixture
def fabric_app() -> App:
    """Override this with the app under test."""
    return App()


@pytest.fixture
def fabric_clock() -> FakeClock:
    """The clock of `fabric_node`."""
    return FakeClock()


@_async_fixture()
async def fabric_node(fabric_app: App, fabric_clock: FakeClock) -> AsyncIterator[Node]:
    """A node that runs `fabric_app`, with nothing on disk."""
    async with connect(fabric_app, clock=fabric_clock) as node:
        yield node
