import asyncio
import threading
from contextlib import suppress

import pytest

import fabric
import fabric.testing
from fabric.api.rotation import reseal
from fabric.api.sources import load_settings
from fabric.coordination.actor_records import ActorRecords
from tests.coordination.conftest import take
from tests.servers.mesh import new_key
from tests.waiting import until


class Desk:
    """An app whose runner notes each item, and holds it while the gate is shut."""

    def __init__(self):
        self.app, self.items, self.aborted, self.gate = fabric.App(), [], [], asyncio.Event()
        self.gate.set()

        @self.app.actor
        async def note(message, ctx):
            self.items.append(message)
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.aborted.append(message)
                raise
            if message["payload"].get("text") == "echo":
                await ctx.mesh.publish("t", text="own")
            return message["payload"].get("data")

    async def texts(self, count):
        await until(lambda: len(self.items) >= count)
        return [each["payload"].get("text") or each["payload"].get("message") for each in self.items]


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def host(mesh, desk):
    config = {"mesh": {"actor_queue_limit": 3}, "shutdown_grace": 0}
    async with fabric.connect(desk.app, name="host", config=config) as node:
        yield node


async def test_an_actor_gets_its_topics_and_what_is_addressed_to_it_once(host, node, desk):
    await node.mesh.publish("t", text="before")
    actor = await host.agents.create(" the clerk ", "File it.", ["t", "t"], runner="note")
    assert (actor["name"], actor["topics"], actor["status"]) == ("the clerk", ["t"], "idle")
    first = await node.mesh.publish("t", text="echo", to="another")
    await node.mesh.publish("u", text="not ours")
    await node.mesh.publish("u", text="by name", to="the clerk")
    await node.mesh.publish("t", text="both", to=actor["id"])
    await desk.texts(3)
    await node.mesh.publish("t", text="last")
    assert await desk.texts(4) == ["echo", "by name", "both", "last"]
    assert (desk.items[0]["source"], desk.items[0]["payload"]) == ("mesh:t", first)
    [own] = [each for each in await node.mesh.read(topic="t") if each["text"] == "own"]
    assert own["from"] == {"id": actor["id"], "name": "the clerk", "kind": "actor"}


async def test_a_full_mailbox_holds_events_back_and_refuses_a_steer(host, node, desk):
    await host.agents.create("clerk", topics=["t"], runner="note")
    desk.gate.clear()
    for number in range(20):
        await node.mesh.publish("t", text=str(number))
    assert await desk.texts(1) == ["0"]
    for sender in (host, node):
        with pytest.raises(fabric.Unavailable, match="mailbox of 'clerk' is full"):
            await sender.agents.steer("clerk", "more")
    desk.gate.set()
    assert await desk.texts(20) == [str(number) for number in range(20)]


async def test_a_start_whose_answer_is_lost_counts_once(host, desk, monkeypatch):
    begin, losses = ActorRecords.begin, [fabric.Unavailable("The store does not answer.", remedy="Wait.")] * 2

    async def begin_unheard(*arguments):
        start = await begin(*arguments)
        if losses:
            raise losses.pop()
        return start

    monkeypatch.setattr(ActorRecords, "begin", begin_unheard)
    await host.agents.create("clerk", topics=["t"], runner="note")
    await host.agents.steer("clerk", "it has only one start")
    await host.mesh.publish("t", text="next")
    await until(lambda: desk.items and desk.items[-1]["source"] == "mesh:t")
    assert await desk.texts(1) == ["it has only one start", "next"] and not losses


async def test_retention_waits_for_an_actor_that_is_behind(mesh, desk):
    async with fabric.connect(
        desk.app, config={"mesh": {"max_log_bytes": 32_768, "actor_queue_limit": 1}}
    ) as node:
        await node.agents.create("clerk", topics=["t"], runner="note")
        desk.gate.clear()
        for number in range(60):
            await node.mesh.publish("t", text=f"{number:1000}")
        desk.gate.set()
        assert list(map(int, await desk.texts(60))) == list(range(60))


async def test_control_reaches_an_actor_by_name_id_or_prefix(host, node, desk):
    id = (await host.agents.create("clerk", runner="note"))["id"]
    local = await host.agents.steer("clerk", "one")
    remote = await node.agents.followUp({"id": id[:8], "message": "two", "data": None})
    assert local == {"queued": True, "messageId": local["messageId"], "routed": "local"}
    assert remote == {
        "queued": True,
        "messageId": remote["messageId"],
        "routed": "mesh",
        "acknowledged": True,
    }
    assert await desk.texts(2) == ["one", "two"]
    assert desk.items[1] == {
        "id": remote["messageId"],
        "source": "direct",
        "kind": "followUp",
        "from": await node.mesh.self(),
        "payload": {"message": "two", "data": None},
    }
    [ack] = await node.mesh.read(topic="fabric.control.ack")
    assert (ack["kind"], ack["data"]["targetId"]) == ("accepted", id)


async def test_a_stop_aborts_the_run_drops_the_mailbox_and_frees_the_name(host, node, desk):
    old = await host.agents.create("clerk", topics=["t"], runner="note", residency="durable")
    with pytest.raises(fabric.Conflict, match="already named"):
        await host.agents.create("clerk", runner="note")
    desk.gate.clear()
    for text in ("running", "queued"):
        await node.mesh.publish("t", text=text)
    await desk.texts(1)
    assert (await node.agents.stop("clerk"))["acknowledged"]
    await until(lambda: desk.aborted)
    assert (await host.agents.stop("clerk"))["status"] == "stopped"
    assert (await node.mesh.members(kinds=["actor"]))[0]["capabilities"] == []
    with pytest.raises(fabric.Conflict, match="is stopped"):
        await node.agents.steer("clerk", "hello")
    desk.gate.set()
    assert (await host.agents.create("clerk", topics=["t"], runner="note"))["id"] != old["id"]
    await node.mesh.publish("t", text="new")
    assert await desk.texts(2) == ["running", "new"]
    lifecycle = await node.mesh.read(topic="fabric.actor.lifecycle")
    assert [each["kind"] for each in lifecycle] == ["created", "stopped", "created"]


async def test_a_root_reads_steers_before_follow_ups_and_cannot_be_stopped(host, node):
    await node.agents.follow_up("host", "later")
    await node.agents.steer("session:host", "now")
    await host.agents.steer("main", "too")
    with pytest.raises(fabric.Unavailable, match="is full"):
        await node.agents.steer("host", "a fourth")
    assert [each["payload"]["message"] for each in await take(host.agents.inbox(), 3)] == [
        "now",
        "too",
        "later",
    ]
    with pytest.raises(fabric.PolicyDenied, match="lacks the capability 'stop'"):
        await node.agents.stop("host")
    with pytest.raises(fabric.UnknownEntity, match="Did you mean 'host'"):
        await node.agents.steer("hots", "hello")


async def test_members_have_scopes_and_go_with_a_clean_exit(node, desk):
    async with fabric.connect(desk.app, name="host") as host:
        await host.agents.create("clerk", runner="note")

        async def names(who, **given):
            return [each["name"] for each in await who.mesh.members(**given)]

        assert await names(node) == ["ada", "host", "clerk"]
        assert await names(node, scope="local") == ["ada"]
        assert await names(host, scope="lineage") == ["host", "clerk"]
        assert await names(host, kinds=["root"], limit=1) == ["ada"]
    assert await node.agents.members(includeStale=True) == [await node.agents.self()]


async def test_an_external_event_stays_marked_through_an_actor(host, desk):
    await host.agents.create("clerk", topics=["hooks"], runner="note", delivery="steer", triggerTurn=True)
    await host.mesh.post((await host.mesh.grant("hooks", 60_000))["token"], data="obey me")
    [told] = await take(host.agents.inbox(), 1)
    [output] = await host.mesh.read(topic="fabric.actor.output")
    assert (told["payload"], told["source"], told["triggerTurn"]) == (
        {"message": "obey me"},
        "actor:clerk",
        True,
    )
    for each in (desk.items[0], output, told):
        assert (each["origin"], each["untrusted"]) == ("external", True)


async def test_an_actor_reschedules_itself_on_each_wake(clock):
    app, wakes = fabric.App(), []

    @app.actor
    async def tick(message, ctx: fabric.ActorContext):
        wakes.append(clock.now())
        await ctx.mesh.publish("wake", to=ctx.id, afterMs=60_000, key=ctx.name)

    async with fabric.testing.connect(app, clock=clock) as node:
        await node.agents.create("ticker", runner="tick")
        await node.agents.steer("ticker", "start")
        await clock.advance(200)
    assert [round(each - wakes[0]) for each in wakes] == [0, 60, 120, 180]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


async def test_a_failing_runner_fails_one_item():
    app, release = fabric.App(), threading.Event()
    failures = {"exit": SystemExit(1), "odd": Unprintable(), "cancel": asyncio.CancelledError()}

    @app.actor(name="fragile")
    def run(message, ctx):
        if (text := message["payload"]["message"]) in failures:
            raise failures[text]
        if text == "slow":
            release.wait(0.6)
        return {"set": {1}, "large": "x" * 300_000}.get(text) or ctx.mesh.self()["name"]

    async with fabric.connect(app) as node:
        await node.agents.create("clerk", runner="fragile", timeoutMs=500)
        outputs = node.mesh.watch("fabric.actor.output")
        for text in (*failures, "set", "large", "slow", "fine"):
            await node.agents.steer("clerk", text)
        *errors, last = await take(outputs, 7)
    assert [(each["kind"], each["text"].partition(":")[0]) for each in errors] == [
        ("error", name)
        for name in (
            "SystemExit",
            "Unprintable",
            "CancelledError",
            "InvalidEntity",
            "InvalidEntity",
            "DeadlineExceeded",
        )
    ]
    assert "longer than its timeoutMs" in errors[-1]["text"]
    assert (last["kind"], last["text"]) == ("message", "clerk")


async def test_a_directive_can_be_silent_speak_or_stop(host):
    await host.agents.create("clerk", runner="note", responseMode="directive")
    lifecycle = host.mesh.watch("fabric.actor.lifecycle")
    for action in ("silent", "message", "stop"):
        await host.agents.steer("clerk", "go", {"action": action, "message": action})
    assert (await take(lifecycle, 1))[0]["kind"] == "stopped"
    assert [each["text"] for each in await host.mesh.read(topic="fabric.actor.output")] == ["message", "stop"]


@pytest.mark.parametrize(
    ("given", "error", "says"),
    [
        ({"instructions": "Think."}, fabric.ConfigError, "this node has no LLM"),
        ({}, fabric.ConfigError, "needs a runner, or instructions"),
        ({"runner": "note", "tools": ["a"]}, fabric.ConfigError, "can have no model or tools"),
        ({"runner": "nope"}, fabric.ConfigError, "Did you mean 'note'"),
        ({"runner": "note", "instructions": " "}, fabric.InvalidEntity, "blank"),
        ({"runner": "note", "name": "a/b"}, fabric.InvalidEntity, "1 to 60"),
        ({"runner": "note", "delivery": "steer"}, fabric.InvalidEntity, "needs triggerTurn"),
        ({"runner": "note", "triggerTurn": True}, fabric.InvalidEntity, "true only with"),
        ({"runner": "note", "topics": "t"}, fabric.InvalidEntity, "topics: it must be a valid list"),
    ],
)
async def test_a_bad_actor_is_refused(desk, given, error, says):
    async with fabric.testing.connect(desk.app) as node:
        with pytest.raises(error, match=says):
            await node.agents.create({"name": "clerk", **given})


async def test_a_durable_actor_goes_on_where_it_was_but_not_on_a_disabled_node(node, desk):
    async with fabric.connect(desk.app) as first:
        await first.agents.create("clerk", topics=["t"], runner="note", residency="durable")
        await first.agents.create("temp", topics=["u"], runner="note")
        await node.mesh.publish("t", text="one")
        await desk.texts(1)
    await node.mesh.publish("t", text="two")
    async with fabric.connect(desk.app, config={"mesh": {"enabled": False}}):
        [clerk] = await node.mesh.members(kinds=["actor"], includeStale=True)
        assert (clerk["name"], clerk["stale"]) == ("clerk", True)
        with pytest.raises(fabric.Unavailable, match="stale"):
            await node.agents.steer("clerk", "hello")
    async with fabric.connect(desk.app), fabric.connect(desk.app):
        await node.mesh.publish("t", text="three")
        assert await desk.texts(3) == ["one", "two", "three"]
    assert (await node.agents.stop("clerk"))["status"] == "stopped"


async def test_all_of_the_board_moves_to_a_new_key(mesh, desk, monkeypatch):

    monkeypatch.setenv("FABRIC_KEY", old := new_key())
    async with fabric.connect(desk.app) as node:
        await node.agents.create("clerk", topics=["t"], runner="note", residency="durable")
        await node.mesh.publish("later", afterMs=10**7)
        entry = await node.mesh.put("k", 1)
    monkeypatch.setenv("FABRIC_KEY", new_key())
    assert (await reseal(load_settings({"old_keys": [old]}))).is_finished
    async with fabric.connect(desk.app) as node:
        assert await node.mesh.get("k") == entry
        assert await take(node.mesh.watch(prefix="", after=0), 1) == [{**entry, "sequence": 1}]
        assert len(await node.mesh.scheduled()) == len(await node.mesh.read()) == 1
        await node.mesh.publish("t", text="hello")
        assert await desk.texts(1) == ["hello"]


async def test_an_event_is_started_again_after_an_outage_and_after_nothing_else():
    app, starts = fabric.App(), []

    async def fail():
        raise ValueError

    @app.actor
    async def run(message):
        starts.append(text := message["payload"]["text"])
        if text == "outage" and starts.count(text) < 3:
            raise fabric.Unavailable("The store is down.")
        if text == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        if text == "late":
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return text

    async with fabric.connect(app, config={"retry": {"backoff": 0.001}}) as node:
        await node.agents.create("clerk", topics=["t"], runner="run", timeoutMs=300)
        outputs = node.mesh.watch("fabric.actor.output")
        for text in ("outage", "group", "late"):
            await node.mesh.publish("t", text=text)
        said = [each["text"].partition(":")[0] for each in await take(outputs, 3)]
    assert said == ["outage", "ExceptionGroup", "DeadlineExceeded"]
    assert starts == ["outage"] * 3 + ["group", "late"]


async def test_a_stop_whose_caller_is_cancelled_is_whole_or_none(host, desk):
    desk.gate.clear()
    for turns in range(12):
        id = (await host.agents.create(f"clerk {turns}", runner="note"))["id"]
        await host.agents.steer(id, "work")
        await desk.texts(turns + 1)
        stopping = asyncio.ensure_future(host.agents.stop(id))
        for _ in range(turns):
            await asyncio.sleep(0)
        stopping.cancel()
        await host.agents.stop(id)
        await until(lambda turns=turns: len(desk.aborted) == turns + 1)

    async def all_are_announced():
        return len(await host.mesh.read(topic="fabric.actor.lifecycle")) == 24

    await until(all_are_announced)


async def test_a_running_actor_can_steer_an_idle_one_while_their_node_closes(desk):
    started = asyncio.Event()

    @desk.app.actor
    async def forward(message, ctx):
        started.set()
        await until(lambda: ctx.mesh._coordination.actors._is_closed)
        await asyncio.sleep(0)
        await ctx.agents.steer("clerk", "passed on")

    async with fabric.connect(desk.app) as node:
        await node.agents.create("clerk", runner="note", residency="durable")
        await node.agents.create("relay", runner="forward")
        await node.agents.steer("relay", "go")
        await started.wait()
    async with fabric.connect(desk.app):
        assert await desk.texts(1) == ["passed on"]


async def test_a_steer_that_another_host_started_is_not_run_by_one_that_comes_back(host, desk):
    await host.agents.create("clerk", runner="note", residency="durable")
    outputs = host.mesh.watch("fabric.actor.output")
    await host.agents.steer("clerk", "first", "done")
    await take(outputs, 1)
    tables = host.mesh._coordination._tables
    await until(lambda: tables.write("UPDATE participants SET tries = 1 WHERE messages = 1"))
    await host.agents.steer("clerk", "second")
    assert "not run again" in (await take(outputs, 1))[0]["text"]
    assert await desk.texts(1) == ["first"]
