"""Testing an app: the real node, with nothing on disk and no waiting for back-offs."""

import pytest
from long_job import app, words

import fabric
from fabric.testing import FakeClock


@pytest.fixture
def fabric_app() -> fabric.App:
    return app


@pytest.mark.asyncio
async def test_a_failed_attempt_is_retried(fabric_node: fabric.Node, fabric_clock: FakeClock) -> None:
    handle = await fabric_node.submit(words.Document(text="the fox"))
    await fabric_clock.advance(0.1)
    assert (await handle.status()).reason == "retry"
    assert await handle.result() == words.Count(words=1)
