"""Two namespaces of one broker, linked under the logins that `fabric provision` makes."""

import asyncio

import pytest

import fabric
from fabric.api.sources import load_settings
from fabric.base.errors import ConfigError, PolicyDenied
from fabric.broker.interface import Message
from fabric.broker.solace import SolaceBroker
from fabric.broker.solace.layout import Layout
from fabric.broker.topics import Topics
from fabric.fronts.doctor import examine
from tests.broker.inboxes import listen, take
from tests.links.meshes import ASK, Counter, Mesh, link, running
from tests.solace.logins import PASSWORD, login, provision


@pytest.fixture
def pair(solace, namespace, tmp_path):
    """shop's links run apart, and tax's in its worker."""
    meshes = []
    for name, role, roles in (("shop", "link", ["link"]), ("tax", "worker", ["worker", "directory", "link"])):
        broker = {"url": solace.url_for(**login(own := f"{namespace}/{name}", role))}
        meshes.append(Mesh(tmp_path, name, namespace=own, broker=broker, roles=roles))
    link(*meshes, on_broker=True)
    return meshes


async def test_work_crosses_and_a_links_login_can_do_nothing_else_at_the_peer(
    harness, solace, pair, command, monkeypatch
):
    shop, tax = pair
    ours, theirs = (Topics(each.settings["namespace"]) for each in pair)
    Counter(tax)
    environment = {f"SOLACE_{each}_PASSWORD": PASSWORD for each in ("WORKER", "CLIENT", "LINK")}
    environment |= {"FABRIC_ADMIN__URL": str(solace.admin), "FABRIC_ADMIN__USERNAME": solace.admin.username}
    environment["FABRIC_ADMIN__PASSWORD"] = solace.admin.password
    command("--config", shop.save(), "--separate-link", "--fixed-queues", **environment)
    await provision(solace, theirs.namespace, linked=(ours.namespace,))

    # A forbidden direct message vanishes and the ledger covers for it, so each is sent with a receipt too.
    receipts, publish = [], SolaceBroker.publish

    def publish_for_a_receipt(self, message):
        if "/link/" in message.topic:
            return publish(self, message)
        receipts.append(self.send(message))

    monkeypatch.setattr(SolaceBroker, "publish", publish_for_a_receipt)
    as_client = {"url": solace.url_for(**login(ours.namespace, "client"))}
    config = {"namespace": ours.namespace, "state_dir": shop.folder / "state", "broker": as_client}
    async with running(shop, tax):
        await shop.has_imported("tax.count")
        async with fabric.connect(config=config) as caller:
            assert (await caller.call(ASK, timeout=30)).words == 3
    assert receipts and not any(await asyncio.gather(*receipts, return_exceptions=True))

    linking, worker = [await harness.connect(**login(ours.namespace, each)) for each in ("link", "worker")]
    for forbidden in (
        lambda: linking.send(Message(theirs.requests("count", "0" * 16).topic, b"")),
        lambda: linking.send(Message(Topics(f"{theirs.namespace}2").link("open"), b"")),
        lambda: listen(linking, theirs.link(None)),
        lambda: take(linking, theirs.directory_requests("default")),
        lambda: worker.send(Message(theirs.link("open"), b"")),
        lambda: listen(worker, ours.link(None)),
        lambda: take(worker, ours.requests("new", "0" * 16)),
    ):
        with pytest.raises(PolicyDenied):
            await forbidden()


async def test_the_doctor_tells_a_missing_right_from_a_peer_that_is_away(solace, pair):
    shop, tax = pair
    await provision(solace, shop.settings["namespace"], separate_link=True)
    findings = {each.check: each async for each in examine(load_settings(shop.save()))}
    not_ok = {name: each.status for name, each in findings.items() if each.status != "ok"}
    assert not_ok == {"mesh": "skipped", "link:tax": "failed"}
    assert "lacks a right" in findings["link:tax"].detail
    assert f"{tax.settings['namespace']}/a2a/v1/link/" in findings["link:tax"].detail


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"has_imports": True, "workers_create_queues": False}, "Add --separate-link"),
        ({"linked": ("prod",)}, "this mesh's own"),
    ],
)
def test_a_layout_on_which_links_could_not_work_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        Layout(Topics("prod"), "default", **options)


@pytest.mark.parametrize("has_imports", [False, True])
def test_a_links_login_may_create_queues_only_if_it_imports(has_imports):
    layout = Layout(Topics("prod"), "default", separate_link=True, has_imports=has_imports)
    [own] = [it for it in layout.items() if it.kind == "clientProfiles" and it.name.endswith("-link")]
    assert own.settings["allowGuaranteedEndpointCreateEnabled"] is has_imports
