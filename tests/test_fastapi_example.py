"""The FastAPI example under real uvicorn, with several workers."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.servers.process import free_port
from tests.waiting import until

EXAMPLE = Path(__file__).parent.parent / "examples" / "fastapi_service"

# The example as it is, but its slow work says who does it, and lasts until the test lets it go.
HELD = """
import asyncio, os, pathlib
import fabric, service
from service import api

async def render_page(title, number):
    if title == "doomed":
        raise fabric.Permanent("the password is hunter2")
    pathlib.Path(f"{os.getpid()}.{title}.begun").touch()
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    return f"{title}, page {number}"

service.render_page = render_page
"""


@pytest.fixture
async def client(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".fabric"))
    Path("held.py").write_text(HELD)
    port = free_port()
    options = f"held:api --workers 2 --port {port} --log-level warning --timeout-worker-healthcheck 60"
    server = subprocess.Popen([sys.executable, "-m", "uvicorn", *options.split()], process_group=0)
    # No connection is kept, since one to the killed worker would fail its next request.
    limits = httpx.Limits(max_keepalive_connections=0)
    try:
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", limits=limits, timeout=60) as it:
            await until(lambda: is_ready(it), 60)
            yield it
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


async def is_ready(client):
    with suppress(httpx.ConnectError):
        return (await client.get("/ready")).status_code == 204


def order(client, key, pages=1):
    return client.post("/reports", json={"title": key, "pages": pages}, headers={"Idempotency-Key": key})


def begun():
    return [path.name.split(".")[:2] for path in Path().glob("*.begun")]


async def test_every_accepted_order_is_rendered_although_a_worker_is_killed(client):
    keys = [f"report-{number}" for number in range(12)]
    accepted = [await order(client, key) for key in keys]
    assert [(each.status_code, each.json()) for each in accepted] == [(202, {"joined": False})] * 12
    await until(lambda: len({pid for pid, _ in begun()}) == 2, 60)
    victim, interrupted = begun()[0]
    waiting = await client.get(f"/reports/{interrupted}")
    assert (waiting.status_code, waiting.json()) == (202, {"state": "running", "attempt": 1})

    os.kill(int(victim), signal.SIGKILL)
    await until(lambda: has_gone(int(victim)))
    Path("go").touch()

    for key, answer in zip(keys, accepted, strict=True):
        report = await client.get(answer.headers["Location"], params={"wait": 30})
        assert (report.status_code, report.json()) == (200, {"pages": [f"{key}, page 1"]})
    assert sum(key == interrupted for _, key in begun()) == 2
    assert (await order(client, interrupted)).json() == {"joined": True}
    assert (await client.get(f"/reports/{interrupted}")).status_code == 200
    await check_refusals(client, taken=interrupted)


def has_gone(pid):
    """A zombie counts: uvicorn reaps none while it waits for the answer to a health check."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


async def check_refusals(client, taken):
    """They share the test's server, whose start is most of its cost."""
    await order(client, "doomed")
    answers = [
        await order(client, taken, pages=2),
        await client.get("/reports/never-ordered"),
        await client.post("/reports", content="{", headers={"Idempotency-Key": "torn"}),
        await order(client, "empty", pages=0),
        failed := await client.get("/reports/doomed", params={"wait": 30}),
    ]
    assert [(each.status_code, each.json()["error"]) for each in answers] == [
        (409, "conflict"),
        (404, "unknown-entity"),
        (422, "invalid-entity"),
        (422, "invalid-entity"),
        (424, "processor-failed"),
    ]
    assert answers[3].json()["violations"][0]["field"] == "pages"
    assert "hunter2" not in failed.text
