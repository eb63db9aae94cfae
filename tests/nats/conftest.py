import logging
import uuid
from contextlib import AsyncExitStack, ExitStack

import pytest

from fabric.base.addresses import parse_address
from fabric.broker.access import Access
from fabric.broker.interface import Queue
from fabric.broker.nats import NatsBroker
from tests.servers.nats import NatsServer
from tests.servers.relay import Relay


@pytest.fixture
def serve(tmp_path):
    """Starts a server of the test's own."""
    with ExitStack() as stack:

        def serve(config="", **options):
            folder = tmp_path / uuid.uuid4().hex
            folder.mkdir()
            return stack.enter_context(NatsServer(folder, config, **options))

        yield serve


@pytest.fixture
async def stack(serve):
    """It asks for `serve` so that connections close before their servers do."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack, caplog):
    caplog.set_level(logging.DEBUG)

    async def connect(url, *, tick_s=0.2, **access):
        connection = NatsBroker(Access(parse_address(url, "broker"), **access), tick_s=tick_s)
        stack.push_async_callback(connection.close)
        await connection.start()
        return connection

    return connect


@pytest.fixture
async def relay(nats, stack):
    relay = await stack.enter_async_context(Relay("127.0.0.1", nats.port))
    relay.url = f"nats://127.0.0.1:{relay.port}"
    return relay


@pytest.fixture
def queue():
    root = f"test-{uuid.uuid4().hex}"
    return Queue(f"{root}/q/jobs", f"{root}/jobs")
