import asyncio
from datetime import timedelta

import pytest

import fabric
from fabric import testing
from tests.runtime.contract import Done, Job, app_of


async def flaky(job: Job, ctx: fabric.Context) -> Done:
    if job.text == "hang":
        await asyncio.Event().wait()
    if ctx.attempt < 3:
        raise ConnectionError
    return Done(attempt=ctx.attempt)


@pytest.fixture
def fabric_app():
    return app_of(flaky)


async def test_the_fixture_skips_back_offs_and_writes_nothing(fabric_node, fabric_clock, tmp_path):
    started = fabric_clock.now()
    assert await fabric_node.call(Job(text="a")) == Done(attempt=3)
    assert 1.5 <= fabric_clock.now() - started <= 3.1
    assert list(tmp_path.iterdir()) == []


async def test_time_stands_still_until_it_is_advanced(fabric_node, fabric_clock):
    handle = await fabric_node.submit(Job(text="a"))
    await fabric_clock.advance(0.4)
    assert ((status := await handle.status()).state, status.attempt) == ("waiting", 1)
    await fabric_clock.advance(timedelta(days=1))
    assert ((status := await handle.status()).state, status.attempt) == ("completed", 3)
    assert (await fabric_node.call(Job(text="b"))).attempt == 3


async def test_time_flows_while_a_handler_runs_so_its_deadline_comes(fabric_node):
    with pytest.raises(fabric.DeadlineExceeded):
        await fabric_node.call(Job(text="hang"), deadline=0.05)


async def test_the_environment_does_not_reach_a_test_node(monkeypatch):
    monkeypatch.setenv("FABRIC_NAMESPACE", "prod")
    async with testing.connect() as node:
        assert node.namespace == "solace-agent-mesh"
