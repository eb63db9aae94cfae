import asyncio
import socket
from pathlib import Path

import pytest

import fabric
from fabric.base.addresses import parse_address
from tests.runtime.contract import Job
from tests.servers.relay import Relay
from tests.waiting import until


@pytest.mark.parametrize("role", ["worker", "directory"])
async def test_an_outage_at_the_start_or_later_makes_a_node_unready_and_never_ends_it(watch, servers, role):
    store_url = servers.postgres.new_url()
    store_host = parse_address(store_url, "store").hosts[0]
    async with (
        Relay(servers.host.name, servers.host.port) as broker,
        Relay(store_host.name, store_host.port) as store,
    ):
        broker.refusing = True
        node = watch(
            *("--role", role, "--wait"),
            FABRIC_BROKER__URL=servers.url_through(broker),
            FABRIC_STORE__URL=store_url.replace(str(store_host), f"127.0.0.1:{store.port}"),
            FABRIC_LEASE__RENEW="0.2",
        )
        await until(lambda: "Cannot start yet" in node.log)
        assert (node.get("/healthz")[0], node.get("/readyz")[0]) == (200, 503)
        assert [(it.labels["part"], it.value) for it in node.samples() if it.name == "fabric_ready"] == [
            ("started", 0)
        ]
        broker.refusing = False
        await node.ready()

        for part, relay in (("broker", broker), ("store", store)):
            relay.refusing = True
            relay.cut()
            await until(lambda part=part: node.json("/readyz")[part] is False)
            assert (node.get("/healthz")[0], node.get("/readyz")[0]) == (200, 503)
            assert await asyncio.to_thread(node.value, "fabric_ready", part=part) == 0
            relay.refusing = False
            await node.ready()
        assert node.process.poll() is None


async def test_a_wrong_setting_ends_a_node_that_would_wait_out_an_outage(watch, servers):
    node = watch("--wait", FABRIC_STORE__PASSWORD="wrong-one")
    await until(lambda: node.process.poll() == 1)
    assert "password authentication failed" in node.log


async def test_a_failing_health_check_makes_a_node_unready(watch):
    node = await watch(FABRIC_HEALTH_INTERVAL="0.05").ready()
    Path("sick").touch()
    await until(
        lambda: node.json("/readyz") == {"started": True, "broker": True, "store": True, "processors": False}
    )
    Path("sick").unlink()
    await node.ready()


async def test_the_probes_answer_while_a_handler_blocks_the_loop(watch):
    node = await watch().ready()
    async with fabric.connect() as caller:
        handle = await caller.submit(Job(text="block"))
        await until(Path("blocking").exists)
        assert (node.get("/healthz")[0], node.get("/readyz")[0], node.get("/other")[0]) == (200, 200, 404)
        Path("released").touch()
        await handle.result()


async def test_work_for_a_processor_that_has_scaled_to_zero_waits_and_shows_as_backlog(watch):
    keeper = await watch("--role", "directory").ready()
    worker = await watch("--role", "worker", FABRIC_SCALE_TO_ZERO="true").ready()
    worker.process.terminate()
    await until(lambda: worker.process.poll() == 0)
    async with fabric.connect(config={"roles": []}) as node:
        await node._mesh.ledger._database.write("UPDATE processors SET seen_at = seen_at - 86400", {})
        handles = [await node.submit(Job(text="a")), await node.submit(Job(text="b"), wait=True)]
        await until(lambda: keeper.json("/backlog?processor=work&processor=x") == {"backlog": 2})
        assert keeper.get("/backlog?processor=x")[0] == 404
        watch("--role", "worker")
        await asyncio.gather(*(each.result() for each in handles))
        await until(lambda: keeper.json("/backlog") == {"backlog": 0})


async def test_a_port_that_is_taken_or_malformed_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for monitor, cause in (
            (taken.getsockname()[1], "cannot listen on 127.0.0.1"),
            ("host:", "HOST:PORT"),
        ):
            with pytest.raises(fabric.ConfigError, match=cause):
                async with fabric.connect(config={"monitor": monitor}):
                    pass
