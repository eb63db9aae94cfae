import asyncio
import os
import socket
import time
from pathlib import Path

import pytest

import fabric as api
from fabric.api.sources import load_settings
from fabric.fronts import doctor
from tests.scopes.contract import Answer, Shop, Whole, app_of, children, work
from tests.scopes.test_approval import office
from tests.servers.mesh import new_key, on_both_brokers

pytestmark = pytest.mark.usefixtures("project")

ORDER = ("submit", "Order", '{"itemName": "a"}')


def statuses(done):
    return {each["check"]: each["status"] for each in done.json}


def test_doctor_passes_on_an_empty_desktop_and_makes_up_no_key(fabric):
    assert set(statuses(fabric("doctor", "--json")).values()) == {"ok"}
    assert not Path(".fabric/key").exists()


@on_both_brokers
def test_doctor_passes_beside_a_worker_and_leaves_it_undisturbed(fabric, serve, servers):
    serve("shop.py")
    done = fabric("doctor", "--json")
    assert statuses(done) == dict.fromkeys(
        ("broker", "rights", "store", "blobs", "key", "clock", "mesh"), "ok"
    )
    assert done.json[-1]["detail"].endswith("Live nodes: 1.")
    assert statuses(fabric("doctor", "shop.py", "--json"))["rights"] == "ok"
    assert [each["processor"] for each in fabric("queues", "--json").json] == ["sell"]


def test_doctor_names_each_fault_with_its_remedy(fabric, servers, s3, monkeypatch):
    fabric(*ORDER, "--app", "shop.py")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FABRIC_BROKER__URL", f"nats://ann:hunter#2@127.0.0.1:{held.getsockname()[1]}")
        monkeypatch.setenv("FABRIC_BLOBS__URL", s3.url_of(secret="hunter2"))
        monkeypatch.setenv("FABRIC_KEY", new_key())
        done = fabric("doctor", "--json", "--debug", status=1)
    failed = {each["check"]: each["remedy"] for each in done.json if each["status"] == "failed"}
    assert list(failed) == ["broker", "blobs", "key"] and all(failed.values())
    assert statuses(done)["store"] == statuses(done)["clock"] == "ok"
    assert "hunter" not in done.stdout + done.stderr


def test_doctor_does_not_vouch_for_a_shared_namespace_that_it_cannot_join(fabric, servers, monkeypatch):
    monkeypatch.delenv("FABRIC_KEY")
    monkeypatch.delenv("FABRIC_STORE__URL")
    found = statuses(fabric("doctor", "--json"))
    assert (found.pop("mesh"), set(found.values())) == ("skipped", {"ok"})


def test_an_entrypoints_bad_key_is_refused_by_doctor_and_before_any_work_is_taken(fabric, monkeypatch):
    monkeypatch.setenv("FABRIC_KEY", key := new_key())
    monkeypatch.setenv("FABRIC_ENTRYPOINT__KEY", key)
    monkeypatch.setenv("FABRIC_ENTRYPOINT__HTTP", "127.0.0.1:0")
    assert "is a key of the mesh" in fabric("serve", "shop.py", status=1).stderr
    assert not Path(".fabric").exists()
    assert statuses(fabric("doctor", "--json", status=1))["fronts"] == "failed"


def test_doctors_that_run_at_once_all_pass(servers, start):
    doctors = [start("doctor") for _ in range(4)]
    assert [each.wait() for each in doctors] == [0] * 4, [each.stdout.read() for each in doctors]


def test_the_ledger_can_be_seen_and_a_processor_paused_while_the_broker_is_down(fabric, servers, monkeypatch):
    fabric(*ORDER, "--app", "shop.py", "--id", "x")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FABRIC_BROKER__URL", f"nats://127.0.0.1:{held.getsockname()[1]}")
        assert "from the store alone" in fabric("queues", "pause", "sell").stderr
        assert fabric("status", "x", "--json").json["state"] == "completed"
        fabric("queues", "prune", "sell", status=1)


def test_a_command_with_no_store_yet_stays_off_the_broker_where_a_first_node_may_start(fabric, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        monkeypatch.setenv("FABRIC_BROKER__URL", f"nats://127.0.0.1:{broker.getsockname()[1]}")
        done = fabric("nodes", "--json")
        assert done.json == [] and "set `store.url`" in done.stderr
        broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            broker.accept()


async def test_doctor_notices_a_clock_that_is_off(servers, monkeypatch):
    real = time.time
    monkeypatch.setattr(doctor.time, "time", lambda: real() + 30)
    [clock] = [each async for each in doctor.examine(load_settings()) if each.check == "clock"]
    assert clock.status == "failed" and "s ahead of the store's" in clock.detail


@pytest.mark.parametrize("where", ["desktop", "servers"])
def test_a_paused_queue_accepts_work_and_runs_it_when_resumed(fabric, serve, request, where):
    if where == "servers":
        request.getfixturevalue("servers")
    worker = serve("shop.py")
    assert "Did you mean 'sell'?" in fabric("queues", "pause", "sel", status=1).stderr
    fabric("queues", "pause", "sell")
    assert any("is paused" in line for line in worker.stderr)
    serve("shop.py")
    fabric(*ORDER, "--id", "x", "--detach")
    [queue] = fabric("queues", "--json").json
    assert (queue["depth"], queue["consumers"], queue["paused"]) == (1, 0, True) and queue["oldest_age_s"] > 0
    assert fabric("entities", "--reason", "paused", "--json").json[0]["attempt"] == 0

    fabric("queues", "resume", "sell")
    assert fabric(*ORDER, "--id", "x").json["itemName"] == "a"
    assert fabric("queues").stdout.splitlines()[1].split()[3:9] == ["0", "-", "0", "0", "0", "2"]


async def test_redriving_all_leaves_out_children_and_what_an_approver_rejected(fabric):
    async with api.connect(Shop().app, office()[0]) as node:
        parent, draft = await node.submit_many([Whole(parts=["fail"]), work.Draft()])
        await draft.pending_result()
        await draft.reject()
        await asyncio.gather(parent.result(), return_exceptions=True)
        [child] = await children(parent)
    redriven = fabric("dead", "redrive", "--all", "--json")
    assert [each["redrive_of"] for each in redriven.lines] == [parent.id]
    assert "1 dead letter with a parent" in redriven.stderr and "that an approver rejected" in redriven.stderr
    for asked, handle in (([child.id], child), (["--all", "--reason", "approval-denied"], draft)):
        assert fabric("dead", "redrive", *asked, "--json").json["redrive_of"] == handle.id


async def test_a_repeated_decision_says_so_and_evidence_cuts_a_long_body(fabric):
    async def write(memo: work.Memo) -> Answer:
        return Answer(texts=[memo.text])

    async with api.connect(app_of(write)) as node:
        for handle in await node.submit_many([work.Memo(text="x" * 50_000)] * 2, ids=["approve", "reject"]):
            await handle.pending_result()
    for verb, done in (("approve", "approved"), ("reject", "rejected")):
        assert f"is {done}, by first." in fabric(verb, verb, "--by", "first").stdout
        assert f"was already {done}, by first." in fabric(verb, verb, "--by", "second").stdout
    shown = fabric("evidence", "approve").stdout
    assert len(shown) < 10_000 and "--json" in shown
    assert len(fabric("evidence", "approve", "--json").json["bodies"]["request"]["text"]) == 50_000


@on_both_brokers
def test_prune_removes_a_retired_version_and_keeps_the_live_one(fabric, serve, servers):
    fabric(*ORDER, "--app", "shop.py")
    Path("shop.proto").write_text(Path("shop.proto").read_text().replace("= 2;", "= 2; bool gift = 3;"))
    serve("shop.py")
    assert not any(each["pruned"] for each in fabric("queues", "prune", "--json").json)
    planned = fabric("queues", "prune", "sell", "--dry-run", "--json").json
    [kept] = [each["name"] for each in planned if each["reason"] == "it has a consumer"]
    assert len(planned) == len(fabric("queues", "--json").json) == 2
    assert "removed" in fabric("queues", "prune", "sell").stdout
    assert [(each["name"], each["broker_depth"]) for each in fabric("queues", "--json").json] == [(kept, 0)]


def test_prune_keeps_a_queue_with_unfinished_work(fabric):
    fabric(*ORDER, "--app", "shop.py")
    fabric(*ORDER, "--detach")
    assert "no ending" in fabric("queues", "prune", "sell", "--force").stdout


def test_entities_filters_and_says_when_it_stops_short(fabric):
    requests = b'{"itemName": "a"} {"itemName": "broken"} {"itemName": "c"}'
    ids = [
        each["id"]
        for each in fabric(
            "submit", "Order", "-", "--app", "shop.py", "--json", input=requests, status=1
        ).lines
    ]

    def listed(*options):
        return [each["id"] for each in fabric("entities", "--json", *options).json]

    assert listed("--type", "Order", "--since", "1h", "--processor", "sell") == ids[::-1]
    assert listed("--state", "failed") == [ids[1]]
    assert listed("--since", "2999-01-01") == listed("--type", "Receipt") == []
    short = fabric("entities", "--limit", "2")
    assert len(short.stdout.splitlines()) == 3 and "--limit 0" in short.stderr
    fabric("entities", "--state", "faild", status=2)


def test_a_new_key_works_and_reseal_says_when_the_old_one_may_go(fabric, monkeypatch):
    fabric(*ORDER, "--app", "shop.py", "--id", "x")
    monkeypatch.setenv("FABRIC_KEY", fabric("key", "new").stdout.strip())
    rotating = {"env": {**os.environ, "FABRIC_OLD_KEYS": Path(".fabric/key").read_text().strip()}}
    assert fabric("key", "reseal", "--json", "--dry-run", **rotating).json["resealed"] >= 2
    assert "may be emptied" in fabric("key", "reseal", **rotating).stdout
    assert fabric("status", "x", "--json").json["result"]["itemName"] == "a"
