"""Rights, provisioning and queues."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from fabric.api.parts import open_queue_admin
from fabric.api.sources import load_settings
from fabric.broker.topics import Topics
from fabric.fronts import queues
from fabric.fronts.doctor import examine
from tests.agent_mesh import office
from tests.agent_mesh.peer import new_id, said, send, text
from tests.solace.logins import PASSWORD, login, provision
from tests.waiting import until

on_solace = pytest.mark.parametrize("site", ["solace"], indirect=True)


def as_worker(site):
    return {"url": site.broker.url_for(**login(site.namespace, "worker"))}


async def rights_finding(site):
    settings = load_settings({**site.config, "broker": as_worker(site), "roles": ["worker"]})
    return {each.check: each async for each in examine(settings, [office.app])}["rights"]


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname in ("WARNING", "ERROR")]


@on_solace
async def test_a_provisioned_worker_that_may_create_no_queue_works_both_ways(site, caplog, monkeypatch):
    for name in ("WORKER", "CLIENT"):
        monkeypatch.setenv(f"SOLACE_{name}_PASSWORD", PASSWORD)
    named = {"agents": ["Known_Agent", "Other*"]}
    command = site.command("provision", Path(office.__file__), "--fixed-queues", agent_mesh=named)
    steps = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["steps"]
    made = {
        each["name"].removeprefix(f"{site.namespace}/q/a2a/") for each in steps if each["kind"] == "queue"
    }
    assert {each for each in made if "/" not in each} == {"price", "clerk"}

    async with (
        site.meet() as peer,
        site.connect(office.app, broker=as_worker(site), agent_mesh=named) as node,
    ):
        async with peer.advertising("Known_Agent"), peer.advertising("Other"):
            await peer.card("clerk")
            await until(lambda: node.directory.eligible(capability="foreign-agent") and warnings_in(caplog))
            await peer.delegate("clerk", send(new_id(), text("ask known-agent")), replyTo="", clientId="Boss")
            await peer.conclude(await peer.next_request("Known_Agent"), text("Yes."))
            assert said(await peer.first_on(f"{peer.prefix}/client/response/Boss")) == "Yes."
        [warning] = warnings_in(caplog)
        assert "'Other' cannot be called" in warning and "fabric provision" in warning and node.ready
        assert "Spell out 'Other' in `agent_mesh.agents`" in warning


@on_solace
async def test_a_login_without_the_rights_is_warned_of_once_and_works(site, caplog):
    topics, layout = Topics(site.namespace), await provision(site.broker, site.namespace)
    assert "Agent Mesh" not in (await rights_finding(site)).detail
    for item in layout.items():
        if item.parent and item.name in (topics.any_agent_request(), topics.agent_cards()):
            site.broker.http(
                "DELETE", f"/SEMP/v2/config/msgVpns/{site.broker.vpn}/{item.path}"
            ).raise_for_status()
    caplog.set_level("DEBUG", "fabric.agent_mesh")
    async with site.connect(office.app, broker=as_worker(site)) as node:
        await until(lambda: caplog.text.count("lacks a right for Agent Mesh") == 3)
        assert await node.call("a") == "A" and node.ready
    assert len(warnings_in(caplog)) == 1
    finding = await rights_finding(site)
    assert finding.status == "ok" and "lacks a right for Agent Mesh" in finding.detail


async def test_the_a2a_queue_is_counted_and_goes_with_its_processor_but_an_agents_own_stays(site):
    topics, settings = Topics(site.namespace), load_settings(site.config)
    async with site.meet() as peer:
        async with site.connect(office.app) as node, peer.advertising("agent"):
            await asyncio.gather(peer.card("price"), peer.card("clerk"))
            await node._mesh.broker.declare(topics.agent_requests("agent"))
            await until(lambda: node.directory.eligible(capability="foreign-agent"))
        await peer.delegate("clerk", send(new_id(), text("a")))

    async with site.connect() as node, open_queue_admin(settings, node._mesh.broker) as admin:
        found = await queues.survey(node, admin)
        depths = {each.processor: each.a2a_depth for each in found}
        assert depths == {"agent": None, "clerk": 1, "file-scan": None, "price": 0}
        for each in found:
            if not each.reason_to_keep(named=True, force=False):
                await queues.remove(node, admin, each)
        left = [each.name.partition("/q/a2a/")[2] for each in await admin.queues(f"{site.namespace}/q/a2a/")]
        assert left == ["agent", "clerk", f"clerk/{found[1].fingerprint[:16]}"]


async def test_the_command_needs_no_app_to_run_the_agents_proxies(site):
    command = site.command("run", agent_mesh={"enabled": True})
    async with site.meet() as peer, site.connect() as caller, peer.advertising("Agent"):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as worker:
            try:
                await until(lambda: caller.directory.eligible(capability="foreign-agent") or worker.poll())
                assert worker.poll() is None
            finally:
                worker.kill()


async def test_a_setting_turns_it_off(site):
    async with site.meet() as peer, site.connect(office.app, agent_mesh={"enabled": False}) as node:
        await peer.advertise("Agent")
        assert await node.call("a") == "A"
        names = [each.name for each in await node._mesh.broker.queues(f"{site.namespace}/q/a2a/")]
        assert len(names) == 3 and not peer.cards("clerk") and len(node.directory.eligible()) == 3
