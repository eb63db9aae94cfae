"""Nodes in this process, on real servers."""

import asyncio
import os
from contextlib import AsyncExitStack

import pytest

import fabric
from fabric.api.rotation import reseal
from fabric.api.sources import load_settings
from fabric.broker.interface import Message
from fabric.contracts.schema import schema_of
from fabric.runtime.courier import IN_LEDGER
from tests.runtime.contract import Done, Echo, Job, app_of, in_state
from tests.servers.mesh import new_key, on_both_brokers
from tests.servers.nats import NatsServer
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("servers")


@on_both_brokers
async def test_namespaces_on_the_same_servers_see_nothing_of_each_other(servers):
    stages = {stage: Echo() for stage in ("prod", "staging", "prod/eu")}
    async with AsyncExitStack() as stack:
        nodes = {
            stage: await stack.enter_async_context(
                fabric.connect(echo.app, namespace=f"{servers.namespace}-{stage}")
            )
            for stage, echo in stages.items()
        }
        for stage, node in nodes.items():
            assert (await node.call(Job(text=stage), id="same")).text == stage
        stages["prod/eu"].open.clear()
        held = await nodes["prod/eu"].submit(Job(text="held"), id="held")
        with pytest.raises(fabric.UnknownEntity):
            await nodes["prod"].handle("held").cancel()
        stages["prod/eu"].open.set()
        assert (await held.result()).attempt == 1

        assert [each.starts for each in stages.values()] == [["prod"], ["staging"], ["prod/eu", "held"]]
        assert [len([it async for it in each.entities()]) for each in nodes.values()] == [1, 1, 2]
        assert [len(each.directory.snapshot().nodes) for each in nodes.values()] == [1, 1, 1]


async def test_two_stores_in_one_namespace_are_refused(servers):
    async with fabric.connect(Echo().app):
        with pytest.raises(fabric.ConfigError, match="in use with another store"):
            async with fabric.connect(store=servers.postgres.new_url(), config={"roles": []}):
                pass


async def test_what_is_too_large_for_the_broker_travels_through_the_ledger(tmp_path):
    blob, echo = os.urandom(5 << 20), Echo()
    with NatsServer(tmp_path, max_payload="1MB") as small:
        async with fabric.connect(echo.app, broker=small.url), fabric.connect(broker=small.url) as node:
            queue = node._mesh.topics.requests("echo", schema_of(Job()).fingerprint)
            await node._mesh.broker.send(Message(queue.topic, b"", {IN_LEDGER: "no such entity"}))
            assert (await node.call(Job(text="large", blob=blob))).blob == blob
            assert [each.state async for each in node.entities()] == ["completed"]


async def test_a_caller_with_the_default_retention_removes_nothing():
    async with fabric.connect(Echo().app, config={"retention": "30d"}) as worker:
        await worker.call(Job(text="kept"), id="kept")
        await worker._mesh.ledger._database.write("UPDATE entities SET ended_at = ended_at - 10 * 86400", {})
    async with fabric.connect(config={"lease": {"renew": 0.05}}) as node:
        await asyncio.sleep(0.3)  # Some rounds of housekeeping.
        assert (await node.handle("kept").result()).text == "kept"


@pytest.mark.parametrize("on_servers", [True, False])
async def test_the_key_changes_under_a_running_mesh_and_the_old_one_is_then_not_needed(
    on_servers, monkeypatch
):
    if not on_servers:
        for part in ("BROKER", "STORE", "BLOBS"):
            monkeypatch.delenv(f"FABRIC_{part}__URL")
    old, new = os.environ.pop("FABRIC_KEY"), new_key()
    prepared, switched = {"key": old, "old_keys": [new]}, {"key": new, "old_keys": [old]}

    async def handler(job: Job, ctx: fabric.Context) -> Done:
        await ctx.progress("begun")
        if job.text == "bad":
            raise fabric.Permanent("no good")
        return Done(text=job.text)

    async with fabric.connect(app_of(handler), config=prepared) as before:
        await before.call(Job(text="old"), id="old")
        dead = await before.submit(Job(text="bad"))
        await before.submit(Job(text="parked"), id="parked", to="later", wait=True)
        async with fabric.connect(config=switched) as after:
            assert (await after.call(Job(text="mixed"))).text == "mixed"
            await until(lambda: in_state(dead, "failed"))
        early = await reseal(load_settings(switched))
        assert (early.stragglers, early.is_finished) == ([before.id], False) and early.resealed >= 8
        await before.call(Job(text="straggler"))

    with pytest.raises(fabric.ConfigError, match="until `fabric key reseal` has finished"):
        async with fabric.connect(config={"key": new}):
            pass
    planned, done, left = [
        await reseal(load_settings(switched), dry_run=each) for each in (True, False, True)
    ]
    assert planned.resealed == done.resealed >= 3 and done.is_finished and left.resealed == 0

    async with fabric.connect(app_of(handler, name="later"), config={"key": new}) as node:
        assert [(await node.handle(id).result()).text for id in ("old", "parked")] == ["old", "parked"]
        assert [each.text async for each in node.handle("old").events()] == ["begun"]
        assert "no good" in (await node.handle(dead.id).status()).detail
        assert (await node.handle(dead.id).request()).text == "bad"
    with pytest.raises(fabric.ConfigError, match="was sealed with key"):
        async with fabric.connect(config={"key": old}):
            pass


async def test_trying_out_a_key_leaves_no_trace_of_it():
    real = {"key": os.environ.pop("FABRIC_KEY")}
    trial = {"key": new_key(), "old_keys": [real["key"]]}
    async with fabric.connect(Echo().app, config=real) as node:
        await node.call(Job(text="a"), id="a")
    assert (await reseal(load_settings(trial), dry_run=True)).resealed
    for config in (trial, real):  # With no app, a node keeps no directory, and so seals nothing.
        async with fabric.connect(config=config) as node:
            assert (await node.handle("a").result()).text == "a"


async def test_after_a_key_is_abandoned_what_it_sealed_holds_up_no_other_work(monkeypatch):
    lost, kept = os.environ.pop("FABRIC_KEY"), new_key()
    for id, config in (("lost", {"key": lost}), ("kept", {"key": kept, "old_keys": [lost]})):
        async with fabric.connect(config=config) as node:
            await node.submit(Job(text=id), id=id, to="echo", wait=True)
    monkeypatch.setenv("FABRIC_KEY", kept)
    done = await reseal(load_settings(), abandon=True)
    assert done.is_finished and done.unreadable == 1
    async with fabric.connect(Echo().app) as node:
        assert (await node.handle("kept").result()).text == "kept" and await node.handle("lost").cancel()
