"""The command line against an entrypoint."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from fabric import App, Context, FabricError
from fabric.fronts.cli import entities, remote
from tests.cli.conftest import FABRIC
from tests.fronts.commanding import cli  # noqa: F401
from tests.fronts.serving import SHOP, process, serve
from tests.fronts.shop import app, shop
from tests.fronts.test_parity import until_settled
from tests.nats.identities import Certificate
from tests.waiting import until

# ruff: noqa: F811

TEA = '{"item": "tea", "cents": 9007199254740993}'


def lines(*requests):
    Path("in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in requests))
    return "--file", "in.jsonl"


@pytest.fixture
def silent():
    """The URL of a port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


async def test_a_command_prints_the_same_here_and_there(cli):
    async with serve("http") as served:
        node, there = served.node, ("--url", served.url)
        await node.call(shop.Job(steps=2), id="done")
        with suppress(FabricError):
            await node.call(shop.Job(fail="no"), id="dead")
        await (await node.submit(shop.Refund(cents=5), id="held")).pending_result()
        await (await node.submit(shop.Order(item="tea"), id="late", delay=3600)).cancel()
        await node.handle("held").approve(by="ada")
        await node.mesh.put("k", [1])
        await node.mesh.publish("t", text="hi")
        await node.mesh.publish("t", afterMs=10**7, key="later")
        await node.mesh.grant("hooks", 60_000)
        await node.call(shop.Order(item="tea", cents=2**53 + 1), id="tea")
        await until_settled(node)
        commands = [
            *("status done", "status absent", "cancel late", "cancel done", "tree done", "evidence done"),
            *("approve held --by bo", "reject held", "answer done hi", "entities", "entities --limit 1"),
            *("dead list", "dead show dead", "dead redrive done", "processors", "action", "action schemas"),
            *("queues", "queues resume price", "queues pause prize", "mesh get k", "mesh get none"),
            *("mesh list", "mesh read", "mesh read --follow --after 0 --limit 1", "mesh scheduled"),
            *("mesh list --follow --after 0 --limit 1", "mesh grants", "mesh put k 2 --if-version 0"),
            *("mesh delete none", "mesh unschedule none", "mesh revoke none", "agents stop nobody"),
        ]
        submissions = [("Order", TEA, "--id", "tea"), ("Order", "{}"), ("Ordre", "{}")]
        for command in [*map(str.split, commands), *(("submit", *each) for each in submissions)]:
            ours, theirs = [await cli(*command, *where, status=None) for where in ((), there)]
            assert vars(ours) | {"args": command} == vars(theirs) | {"args": command}
            assert ours.returncode in (0, 1) and "--debug" not in ours.stderr, ours.stderr
        assert (await cli("mesh", "members")).stdout == (await cli("mesh", "members", *there)).stdout

        async def nodes_agree():  # Load is advertised with a delay.
            return "price" in (await cli("nodes")).stdout == (await cli("nodes", *there)).stdout

        await until(nodes_agree)


async def test_a_batch_keeps_its_order_within_the_entrypoints_limits(cli):
    orders = [{"item": "x" * (5000 if n == 70 else 20), "cents": n} for n in range(150)]
    async with serve("http", max_request_bytes=2048, rate=500) as served:
        command = "submit", "Order", *lines(*orders), "--id", "b", "--url", served.url, "--json"
        first, again = [await cli(*command, status=1) for _ in "12"]
        stored = [each.id async for each in served.node.entities()]
    assert first.lines[70]["error"] == "too-large" and "Error at line 71" in first.stderr
    done = [each for each in first.lines if "result" in each]
    assert [int(each["result"]["cents"]) for each in done] == [*range(70), *range(71, 150)]
    assert [each["id"] for each in done] == stored
    assert [each for each in again.lines if "result" in each] == [{**each, "joined": True} for each in done]


async def test_each_message_of_a_batch_counts_against_the_rate(cli, monkeypatch):
    monkeypatch.setattr(remote, "_PATIENCE_S", 0)
    async with serve("http", rate=1) as served:
        many = json.dumps({"to": "shout", "messages": ["a"] * 64})
        await cli("action", "submit-many", many, "--url", served.url)
        refusal = (await cli("nodes", "--url", served.url, "--json", status=1)).json
    assert refusal["error"] == "rate-limited" and int(refusal["details"]["retryAfter"]) > 1


async def test_a_wait_outlasts_max_wait_shows_progress_and_ends_at_its_own_timeout(cli):
    slow = App()

    @slow.processor
    async def dawdle(text: str, ctx: Context) -> str:
        for step in "12":
            await asyncio.sleep(0.1)
            await ctx.progress(f"step {step}")
        return text

    async with serve("http", apps=(app, slow), max_wait=0.02) as served:
        there = "--url", served.url
        done = await cli("submit", "Text", '"hi"', "--to", "dawdle", *there)
        assert (done.stdout, done.stderr) == ('{"text": "hi"}\n', "step 1\nstep 2\n")
        jobs = lines({"until": "never"}, {}, {"until": "never"})
        detached = await cli("submit", "Job", *jobs, "--id", "j", "--detach", *there)
        await served.node.handle("j/2").result()
        waited = await cli(
            "submit", "Job", *jobs, "--id", "j", "--timeout", "0.1", "--json", *there, status=1
        )
    assert [each["id"] for each in waited.lines] == detached.stdout.split()
    assert [each.get("error") for each in waited.lines] == ["wait-timeout", None, "wait-timeout"]


async def test_a_contract_of_ones_own_must_be_the_meshs(cli):
    async with serve("http") as served:
        command = "submit", "Order", TEA, "--url", served.url, "--proto"
        proto = SHOP.with_suffix(".proto")
        assert (await cli(*command, proto)).json["cents"] == "9007199254740993"
        Path("shop.proto").write_text(proto.read_text().replace("int64 cents = 2", "sint64 cents = 2"))
        assert "is now `sint64 cents = 2`" in (await cli(*command, "shop.proto", status=1)).stderr


async def test_an_owner_tells_two_entities_of_one_id_apart(cli, monkeypatch):
    monkeypatch.setattr(entities, "_PAGE", 1)
    async with serve("http") as served:
        for name in ("ada", "bo"):
            monkeypatch.setenv("FABRIC_TOKEN", await served.token(name, "submit"))
            await cli("submit", "Job", json.dumps({"fail": name}), "--id", "x", "--url", served.url, status=1)
        monkeypatch.setenv("FABRIC_TOKEN", await served.token("root", "admin"))
        for where in ((), ("--url", served.url)):
            assert "token:ada, token:bo" in (await cli("status", "x", *where, status=1)).stderr
            shown = await cli("dead", "show", "x", "--owner", "token:bo", "--json", *where)
            assert shown.json["request"]["fail"] == "bo"
            assert "OWNER" in (await cli("dead", "list", *where)).stdout
            assert len((await cli("entities", "--owner", "token:ada", "--json", *where)).json) == 1
        redriven = await cli("dead", "redrive", "--all", "--json", "--url", served.url)
        assert [each["owner"] for each in redriven.lines] == ["token:ada", "token:bo"]


async def test_a_question_is_shown_and_answered_in_the_tokens_name(cli, monkeypatch):
    desk = App()

    @desk.processor
    async def book(trip: str, ctx: Context) -> str:
        return f"{trip} on {await ctx.ask('Which day?')}"

    async with serve("http", apps=[desk]) as served:
        monkeypatch.setenv("FABRIC_URL", served.url)
        monkeypatch.setenv("FABRIC_TOKEN", await served.token("ada", "submit", "mesh-write"))
        await cli("submit", "Text", '"Oslo"', "--id", "trip", "--detach")
        question = await served.node.handle("trip").question(timeout=None)

        async def is_waiting():
            return (await served.node.handle("trip").status()).reason == "children"

        await until(is_waiting)
        shown = (await cli("status", "trip")).stdout
        assert f"Which day? [{question.id}]" in shown
        assert "It waits for an answer, which `fabric answer " in shown
        assert "the token says who" in (await cli("answer", "trip", "x", "--by", "bo", status=2)).stderr
        assert "the token says who" in (await cli("mesh", "publish", "t", "--as", "bo", status=2)).stderr
        for says in ("is answered", "was already answered"):
            assert says in (await cli("answer", "trip", "Monday", "--question", question.id)).stdout
        assert (await served.node.handle("trip").result()).text == "Oslo on Monday"

        grant = (await cli("mesh", "grant", "hooks", "--ttl", "1m", "--json")).json
        assert grant["command"] == f"FABRIC_MESH_TOKEN={grant['token']} fabric mesh post --url {served.url}"
        posted = await cli("mesh", "post", "--token", grant["token"], "--kind", "push", "--data", "[1]")
        [event] = await served.node.mesh.read(topic="hooks")
        assert (posted.json["id"], event["kind"], event["data"]) == (event["id"], "push", [1])


async def test_a_watch_gives_all_that_is_ready_and_a_cursor_past_what_it_left_out(cli):
    async with serve("http") as served:

        async def watch(**arguments):
            page = (await cli("action", "mesh-watch", json.dumps(arguments), "--url", served.url)).json
            return [each["sequence"] for each in page["items"]], page["cursor"]

        await asyncio.gather(*(served.node.mesh.publish("t") for _ in range(120)))
        await served.node.mesh.publish("other")
        assert await watch(topic="t", after=0) == ([*range(1, 101)], 100)
        assert await watch(topic="t", after=100) == ([*range(101, 121)], 121)
        assert (
            await watch(topic="t", timeout=0) == await watch(topic="none", after=0, timeout=0.01) == ([], 121)
        )


async def test_tls_is_checked_against_the_authority_that_is_given(cli, tmp_path):
    ours = Certificate(tmp_path, "entrypoint", authority := Certificate(tmp_path, "authority"))
    async with serve("http", tls_cert=ours.cert, tls_key=ours.key) as served:
        command = "nodes", "--url", served.url.replace("http", "https")
        assert "price" in (await cli(*command, "--ca", authority.cert)).stdout
        assert "is not believed" in (await cli(*command, status=1)).stderr
        assert "PEM" in (await cli(*command, "--ca", ours.key, status=1)).stderr
        assert "use https://" in (await cli("nodes", "--url", served.url, status=1)).stderr


async def test_a_token_goes_in_clear_only_to_loopback_and_through_no_proxy(cli, monkeypatch, silent):
    async with serve("http") as served:
        monkeypatch.setenv("FABRIC_TOKEN", await served.token("ada", "read"))
        monkeypatch.setenv("HTTP_PROXY", silent)
        monkeypatch.setenv("NO_PROXY", "")
        await cli("nodes", "--url", served.url)
        monkeypatch.setattr(remote, "is_loopback", lambda name: False)
        assert "in clear, so nothing is sent" in (await cli("nodes", "--url", served.url, status=1)).stderr
        await cli("nodes", "--url", served.url, "--allow-cleartext")
        monkeypatch.setenv("FABRIC_TOKEN", "hunter2\nX: y")
        refusal = await cli("nodes", "--url", served.url, "--allow-cleartext", status=1)
        assert "not one word" in refusal.stderr and "hunter2" not in refusal.stderr


async def test_a_wrong_url_is_named_at_once(cli, silent):
    assert "Cannot connect" in (await cli("nodes", "--url", silent, status=1)).stderr
    for url in (
        silent.removeprefix("http://"),
        silent.replace("//", "//ada:hunter2@"),
        "http://",
        "http://[:",
    ):
        refusal = (await cli("nodes", "--url", url, status=1)).stderr
        assert "URL is not valid" in refusal and "hunter2" not in refusal

    async def answer(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as stranger:
        url = f"http://127.0.0.1:{stranger.sockets[0].getsockname()[1]}"
        assert "does not answer as an entrypoint" in (await cli("nodes", "--url", url, status=1)).stderr


async def test_what_needs_the_mesh_itself_says_so(cli, silent, monkeypatch):
    here = ["run app.py", "serve", "demo", "init", "mcp", "key new", "schema fingerprint a.proto"]
    mesh = ["doctor", "provision", "migrate", "key reseal", "queues prune", "token list", "token revoke a"]
    mesh += ["token create a --scope read", "route explain A {}", "submit A {} --app app.py"]
    for command in (*here, *mesh):
        assert "cannot work through" in (await cli(*command.split(), "--url", silent, status=2)).stderr
    assert "needs --url" in (await cli("nodes", "--ca", "a.pem", status=2)).stderr
    Path(".env").write_text(f"FABRIC_URL={silent}")
    for command in mesh:
        assert "cannot work through" in (await cli(*command.split(), status=2)).stderr
    assert "has its own" in (await cli("nodes", "--namespace", "other", status=2)).stderr
    await cli("key", "new")
    await cli("token", "list", "--url", "")
    await cli("token", "list", "--state-dir", "elsewhere")
    assert [each.name for each in Path().iterdir()] == [".env"]


async def test_real_commands_outlast_a_killed_entrypoint_and_leave_nothing_behind(cli, tmp_path):
    (far := tmp_path / "far").mkdir()
    (far / "fabric.yaml").write_text("this is not read")
    token = (await cli("token", "create", "ada", "--scope", "submit,mesh-read")).stdout.strip()
    started = []

    def start(*arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": far}
        variables = os.environ | {"FABRIC_URL": f"http://{ready['http']}", "FABRIC_TOKEN": token}
        started.append(subprocess.Popen([*FABRIC, *arguments], env=variables, **options))
        return started[-1]

    async def line(stream):
        return await asyncio.to_thread(stream.readline)

    async with serve() as worker:
        try:
            async with process(tmp_path, "serve", "--http", "0") as (_, ready):
                await worker.node.mesh.publish("t", text="one")
                following = start("mesh", "read", "--follow", "--topic", "t", "--after", "0", "--json")
                waiting = start("submit", "Job", '{"steps": 1, "until": "go"}')
                assert await line(waiting.stderr) == "100% step 1\n"
                assert json.loads(await line(following.stdout))["text"] == "one"
            assert "Trying again" in await line(following.stderr)
            await worker.node.mesh.publish("t", text="two")
            async with process(tmp_path, "serve", "--http", ready["http"]):
                Path("go").touch()
                assert json.loads(await line(waiting.stdout)) == {"cents": "1", "caller": "token:ada"}
                assert json.loads(await line(following.stdout))["text"] == "two"
                following.send_signal(signal.SIGINT)
                await until(lambda: None not in (waiting.poll(), following.poll()))
            assert (waiting.returncode, following.returncode) == (0, 130)
        finally:
            for each in started:
                each.kill()
                each.communicate()
    assert [each.name for each in far.iterdir()] == ["fabric.yaml"]
