import asyncio
import json
import os

import pytest

import fabric
from tests.runtime.contract import Job
from tests.waiting import until

PRODUCTION = {"FABRIC_PROFILE": "production", "FABRIC_ALLOW_CLEARTEXT": "broker,store,blobs"}


async def run_some(node, texts):
    async with fabric.connect() as caller:
        handles = [await caller.submit(Job(text=f"{text} secret-payload")) for text in texts]
        await asyncio.gather(*(each.result() for each in handles), return_exceptions=True)
        statuses = [await each.status() for each in handles]
    node.process.terminate()
    await until(lambda: node.process.poll() == 0)
    return statuses


async def test_in_production_each_line_is_json_names_its_attempt_and_holds_no_payload_or_secret(
    watch, servers
):
    node = await watch(FABRIC_LOG__LEVEL="DEBUG", **PRODUCTION).ready()
    statuses = await run_some(node, ["flaky", "bad", "chatty", "careless"])
    lines = [json.loads(each) for each in node.log.splitlines()]
    for status, words in zip(
        statuses[:3], ("raised ValueError at", "fabric dead show", "with the key ***"), strict=True
    ):
        [line] = [each for each in lines if words in each["message"]]
        assert (line["entity_id"], line["trace_id"], line["attempt"]) == (status.id, status.trace_id, 1)
        assert (line["namespace"], line["node"]) == (servers.namespace, "node")
    assert line["logger"] == "shop" and line["exception"].startswith("KeyError\n  at ")
    assert "entity_id" not in lines[-1]
    escaped = {each["message"][:21] for each in lines if each.get("exception", "").startswith("ValueError")}
    assert {"Exception in callback", "An exception ended a "} <= escaped
    assert not any(each in node.log for each in ("secret-payload", "hunter2", os.environ["FABRIC_KEY"]))


async def test_on_the_desktop_a_line_is_text(watch):
    node = await watch().ready()
    [status] = await run_some(node, ["flaky"])
    [line] = [each for each in node.log.splitlines() if "raised ValueError" in each]
    assert (
        line.endswith(f"[entity {status.id} attempt 1 trace {status.trace_id}]")
        and "secret-payload" not in node.log
    )


@pytest.mark.usefixtures("servers")
async def test_a_refusal_to_start_is_a_json_line_too(watch):
    node = watch(FABRIC_PROFILE="production")
    await until(lambda: node.process.poll() == 1)
    line = json.loads(node.log)
    assert line["level"] == "critical" and "allow_cleartext" in line["message"]
