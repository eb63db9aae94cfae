"""The six verbs, as ProtoMolt's deployed node publisher uses them."""

import asyncio
import itertools
import json
import re
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import fabric
from fabric.contracts import pb
from fabric.directory.consumer import Consumer
from fabric.fronts.catalog.directory_client import DirectoryClient
from tests.fronts.serving import serve
from tests.servers.mesh import everywhere
from tests.waiting import until

SCHEMA = {"typeName": "acme.v1.Page", "descriptorFingerprint": "ab" * 32}
REGISTERED, UPDATED, UNCHANGED = (f"APPLY_OUTCOME_{each}" for each in ("REGISTERED", "UPDATED", "UNCHANGED"))


class VerbFailed(Exception):
    pass


class Publisher:
    """Plain JSON-RPC. Each cycle opens a session and never closes it, and each call has the id 2."""

    def __init__(self, http, urls, token, epoch=1_700_000_000, counters=()):
        self.http, self.urls, self.epoch, self.counters = (
            http,
            itertools.cycle(urls),
            epoch,
            Counter(counters),
        )
        self.headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}
        self.session, self.session_ids, self.skipped = {}, set(), []

    async def post(self, **message):
        headers = self.headers | self.session
        return await self.http.post(
            f"{next(self.urls)}/mcp", json={"jsonrpc": "2.0", **message}, headers=headers
        )

    async def open(self):
        self.session, client = {}, {"name": "publisher", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        reply = await self.post(id=1, method="initialize", params=hello)
        names = {name.decode(): value.decode() for name, value in reply.headers.raw}
        self.session_ids.add(id := names.get("Mcp-Session-Id") or names["mcp-session-id"])
        self.session = {"Mcp-Session-Id": id, "MCP-Protocol-Version": "2025-06-18"}
        assert (await self.post(method="notifications/initialized")).status_code == 202

    async def call(self, name, /, **arguments):
        text = (
            await self.post(id=2, method="tools/call", params={"name": name, "arguments": arguments})
        ).text
        result = json.loads([text, *re.findall(r"^data:(.*)", text, re.MULTILINE)][-1])["result"]
        assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
        if result.get("isError"):
            raise VerbFailed(json.loads(result["content"][0]["text"]))
        return result["structuredContent"]

    def records(self):
        self.counters.update(("node", "heartbeat", "processor", "capacity"))
        now, epoch, seq = datetime.now(UTC), str(self.epoch), {k: str(v) for k, v in self.counters.items()}
        at, end = (each.strftime("%Y-%m-%dT%H:%M:%S.%fZ") for each in (now, now + timedelta(seconds=90)))
        node, ours = {"nodeId": "nano1", "clusterId": "default", "ttl": "90s"}, {"nodeId": "nano1"}
        endpoint = {"endpointId": "grpc", "address": "nano1.example:9090", "tlsMode": "TLS_MODE_DISABLED"}
        ours["processorId"] = "nano1-embedder"
        lease = {"advertisedAt": at, "leaseExpiresAt": end, "leaseEpoch": epoch, "nodeEpoch": epoch}
        kind = {"kind": "PROCESSOR_KIND_GRPC_SERVICE", "provider": "tei", "model": "minilm"}
        beat = {"lastHeartbeatAt": at, "expiresAt": end, "heartbeatSeq": seq["heartbeat"], "nodeEpoch": epoch}
        return (
            node | {"endpoints": [endpoint], "advertisedAt": at, "epoch": epoch, "seq": seq["node"]},
            node | beat | {"state": "PRESENCE_STATE_ACTIVE"},
            ours | lease | kind | {"acceptedSchemas": [SCHEMA], "seq": seq["processor"]},
            ours | {"maxInFlight": 4, "observedAt": at, "sourceEpoch": epoch, "seq": seq["capacity"]},
        )

    async def cycle(self):
        await self.open()
        try:
            await self.call("service-inspect", name="reranker")
        except VerbFailed as failure:
            self.skipped.append(failure.args[0]["error"])
        node, presence, processor, capacity = self.records()
        self.commits = [
            await self.call("mesh-node-register", advertisement=node),
            await self.call("mesh-node-heartbeat", presence=presence),
            await self.call("mesh-processor-register", advertisement=processor),
            await self.call("mesh-capacity-update", capacity=capacity),
        ]
        self.swept, self.snapshot = await self.call("mesh-sweep"), await self.call("mesh-snapshot")
        return [each["commit"]["outcome"] for each in self.commits]

    async def refusal(self, name, **arguments):
        with pytest.raises(VerbFailed) as failure:
            await self.call(name, **arguments)
        return failure.value.args[0]


@pytest.fixture
async def http():
    async with httpx.AsyncClient(timeout=45) as client:
        yield client


async def fabric_nodes():
    command = [sys.executable, "-m", "fabric", "nodes", "--json"]
    running = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return (await running.communicate())[0].decode()


@everywhere
async def test_the_publisher_cycles_and_restarts_between_two_replicas(mesh, http):
    roles = {"roles": ["entrypoint", "directory"]}
    async with serve("http", apps=(), config=roles) as one, serve("http", apps=()) as other:
        urls, token = [one.url, other.url], await one.token("nano1", "worker-coordinate")
        first = Publisher(http, urls, token)
        assert await first.cycle() == [REGISTERED, UNCHANGED, REGISTERED, REGISTERED]
        for _ in range(2):
            assert await first.cycle() == [UPDATED] * 4
        assert len(first.session_ids) == 3
        assert first.skipped == ["unknown-verb"] * 3

        second = Publisher(http, urls, token, first.epoch + 1, first.counters)
        assert await second.cycle() == [UPDATED, UNCHANGED, REGISTERED, REGISTERED]
        snapshot = second.snapshot["snapshot"]
        [node] = [each for each in snapshot["nodes"] if each["advertisement"]["nodeId"] == "nano1"]
        assert (node["advertisement"]["epoch"], node["presence"]["ttl"]) == (str(second.epoch), "90s")
        assert [each["maxInFlight"] for each in snapshot["capacities"]] == [4]

        fenced = await first.refusal("mesh-node-register", advertisement=first.records()[0])
        assert fenced["error"] == "cluster-rejected"
        assert str(first.epoch) in fenced["message"]
        assert str(second.epoch) in fenced["message"]

        await until(lambda: other.node.directory.eligible("acme.v1.Page"))
        if mesh is None:
            assert '"nano1-embedder"' in await fabric_nodes()


async def test_the_answers_and_the_three_errors_have_their_published_shapes(http):
    async with serve("http", apps=()) as served:
        publisher = Publisher(http, [served.url], await served.token("nano1", "worker-coordinate"))
        await publisher.cycle()
        for answer in publisher.commits:
            assert answer.keys() == {"commit"}
            assert answer["commit"].keys() == {"outcome", "snapshotSeq", "snapshotFingerprint"}
            assert answer["commit"]["snapshotSeq"].isdecimal()
            assert re.fullmatch("[0-9a-f]{64}", answer["commit"]["snapshotFingerprint"])
        assert publisher.swept.keys() == {"snapshotSeq"}

        node, presence, processor, _ = publisher.records()
        gone = await publisher.call(
            "mesh-node-heartbeat", presence=presence | {"state": "PRESENCE_STATE_GONE"}
        )
        swept = await publisher.call("mesh-sweep")
        assert [each["type"].removeprefix("CLUSTER_EVENT_TYPE_") for each in swept["events"]] == [
            "PROCESSOR_EXPIRED",
            "NODE_EXPIRED",
        ]
        assert int(swept["snapshotSeq"]) == int(gone["commit"]["snapshotSeq"]) + 2

        for bad, pointer in (
            ({"colour": 1}, "colour"),
            ({"advertisedAt": "now"}, "advertisedAt"),
            ({"endpoints": [{"tls_mode": "?"}]}, "endpoints/0/tls_mode"),
            ({"endpoints": [{"tlsMode": "?"}]}, "endpoints/0/tlsMode"),
        ):
            unreadable = await publisher.refusal("mesh-node-register", advertisement=node | bad)
            assert unreadable["error"] == "invalid-input"
            assert unreadable["details"]["pointer"] == f"/advertisement/{pointer}"
        broken = await publisher.refusal(
            "mesh-processor-register", advertisement=processor | {"provider": ""}
        )
        [violation] = broken["details"]["violations"]
        assert (broken["error"], violation.keys()) == ("invalid-input", {"field", "ruleId", "message"})
        assert (violation["field"], violation["ruleId"]) == ("advertisement", "model-requires-provider")
        assert (await publisher.refusal("mesh-node-heartbeat"))["details"]["violations"][0][
            "ruleId"
        ] == "required"

        for verb, record in (("node", node | {"clusterId": "other"}), ("processor", processor)):
            rejected = await publisher.refusal(f"mesh-{verb}-register", advertisement=record)
            assert rejected["error"] == "cluster-rejected"

        denied = await Publisher(http, [served.url], await served.token("bob", "submit")).refusal(
            "mesh-sweep"
        )
        assert denied["error"] == "permission-denied"
        assert denied["details"] == {
            "action": "mesh-sweep",
            "caller": "bob",
            "requiredScope": "worker-coordinate",
        }
        stranger = Publisher(http, [served.url], "wrong")
        assert (await stranger.post(id=1, method="initialize")).status_code == 401


async def test_on_a_real_broker_an_entrypoint_says_why_nobody_keeps_the_directory(servers, http):
    async with serve("http", apps=(), config={"lease": {"renew": 0.2}}) as served:
        publisher = Publisher(http, [served.url], await served.token("nano1", "worker-coordinate"))
        refusal = await publisher.refusal("mesh-node-register", advertisement=publisher.records()[0])
        assert (refusal["error"], refusal["details"]) == ("cluster-rejected", {"cause": "unavailable"})
        assert "FABRIC_ROLES=entrypoint,directory" in refusal["remedy"]
        async with serve():
            assert (await publisher.cycle())[0] == REGISTERED


async def test_a_request_waits_for_a_first_holder_of_the_role_that_is_not_yet_listening(monkeypatch):
    may_listen, sent, run = asyncio.Event(), [], Consumer.run

    async def run_late(consumer):
        await may_listen.wait()
        await run(consumer)

    monkeypatch.setattr(Consumer, "run", run_late)
    async with fabric.connect(fabric.App()) as node:
        mesh = node._mesh
        await mesh.broker.subscribe(mesh.topics.any_directory_request(), sent.append)
        asking = asyncio.create_task(DirectoryClient(mesh, "default").ask(pb.DirectoryRequest(sweep={})))
        await until(lambda: sent)
        may_listen.set()
        assert (await asking).HasField("sweep")
