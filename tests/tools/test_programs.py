"""A program as a tool, and what confines it."""

import asyncio
import json
import logging
import os
import random
import socket
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

import fabric
from fabric.store import state_folder
from tests.tools.programs import (
    NOTES,
    Note,
    ask,
    both_ways,
    calls_in_scratch,
    confined,
    failure_of,
    processes_with,
    program,
    saying,
    serving,
)
from tests.waiting import until


def long_sleep():
    """A command that no other process has."""
    return f"sleep 1000.{random.randrange(10**12)}"


def sleepers(command):
    return [each for each in processes_with(command) if each.startswith("sleep")]


async def test_a_program_reads_json_reports_progress_and_writes_json():
    script = "echo 'progress: 40% reading' >&2; echo chatter >&2; printf 'progress: done' >&2; cat"
    text = '"$(touch x)" `é`\n' * 20_000
    async with serving(echo=program(script)) as node:
        handle = await node.submit(Note(text=text, account="1"))
        assert await handle.result() == Note(text=text, account="1")
        events = [(each.text, each.fraction) async for each in handle.events()]
    assert events == [("reading", 0.4), ("done", None)]


async def test_its_status_decides_on_a_retry_and_its_output_passes_the_gate():
    tools = {
        "flaky": saying("echo attempt $TOOL_ATTEMPT", max_attempts=2),
        "hopeless": program("echo no such customer >&2; exit 65", max_attempts=3),
        "crashing": program("kill -SEGV $$"),
        "babbling": program("echo hello"),
        "empty": program("echo {}"),
    }
    tools["flaky"]["command"][2] = "[ $TOOL_ATTEMPT = 2 ] || exit 1; " + tools["flaky"]["command"][2]
    async with serving(config={"retry": {"backoff": 0.01}}, **tools) as node:
        assert await ask(node, to="flaky") == "attempt 2"
        errors = {name: await failure_of(ask(node, to=name)) for name in tools if name != "flaky"}
    reasons = [each.details["reason"] for each in errors.values()]
    assert reasons == ["permanent", "attempts-exhausted", "invalid-result", "invalid-result"]
    assert "no such customer" in errors["hopeless"].message and "SIGSEGV" in errors["crashing"].message
    assert errors["empty"].violations[0].field == "text"


@both_ways
async def test_each_call_has_a_new_folder_and_only_the_variables_that_it_was_granted(mode, monkeypatch):
    for name in ("FABRIC_BROKER__PASSWORD", "CLOUD_KEY", "WANTED"):
        monkeypatch.setenv(name, f"value-of-{name}")
    with Path("open-in-the-node").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        script = "ls; mkdir -p left/over; chmod 0 left; env; ls -l /dev/fd/"
        async with serving(mode, look=saying(script, env={"WANTED": None, "SET": "here"})) as node:
            for _ in range(2):
                seen = await ask(node)
                assert "left" not in seen.split() and calls_in_scratch() == []
    assert seen.count("value-of-") == 1 and "WANTED=value-of-WANTED" in seen and "SET=here" in seen
    assert "open-in-the-node" not in seen and "fabric.db" not in seen
    assert list(Path("scratch").glob("*/*")) == []


@both_ways
async def test_each_limit_ends_the_call_for_good_and_names_itself(mode):
    sleep = long_sleep()
    # Each of the two stays below the limit.
    hog = "{ head -c 20000000 /dev/zero; " + sleep + "; } | tail -c 20000000"
    tools = {
        "time": program(f"{sleep} & wait", timeout=0.2, max_attempts=3),
        "memory": program(f"{hog} & {hog}", memory_mb=32),
        "output": program("yes", max_output_bytes=100_000),
        "errors": program("yes >&2", max_output_bytes=100_000),
    }
    async with serving(mode, **tools) as node:
        errors = [await failure_of(ask(node, to=name)) for name in tools]
        await until(lambda: not processes_with(sleep))
    assert [each.details["limit"] for each in errors] == ["time", "memory", "output", "output"]
    assert "time limit of 0.2 s" in errors[0].message and "`memory_mb`" in errors[1].remedy


@both_ways
@pytest.mark.parametrize("ending", ["cancel", "shutdown"])
async def test_an_ending_takes_the_whole_process_group_with_it(mode, ending):
    sleep = long_sleep()
    stubborn = program(f"trap '' TERM; {sleep} & ({sleep} &); wait")
    async with serving(mode, config={"shutdown_grace": 0}, stubborn=stubborn) as node:
        handle = await node.submit(Note(text="go"))
        await until(lambda: len(sleepers(sleep)) == 2)
        if ending == "cancel":
            await handle.cancel()
            await until(lambda: not processes_with(sleep) and not calls_in_scratch())
    await until(lambda: not processes_with(sleep))


async def test_so_does_a_deadline():
    sleep = long_sleep()
    async with serving(slow=program(f"{sleep} & wait", timeout=1000)) as node:
        with pytest.raises(fabric.DeadlineExceeded):
            await node.call(Note(text="go"), deadline=0.5)
        await until(lambda: not processes_with(sleep) and not calls_in_scratch())


async def test_a_killed_node_leaves_no_process_and_the_next_clears_its_scratch_and_does_its_work():
    mode, sleep = "off" if confined.args[0] else "required", long_sleep()
    slow = program(f"{sleep} & echo progress: begun >&2; wait")
    tools = {"bubblewrap": mode, "scratch": "scratch", "programs": {"slow": slow}}
    Path("fabric.yaml").write_text(json.dumps({"tools": tools}))
    command = [sys.executable, "-m", "fabric", "run", "--role", "tools"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as replica:
        try:
            async with fabric.connect() as caller:
                handle = await caller.submit(Note(text="go"), id="job", wait=True)
                async with aclosing(handle.events()) as events:
                    await anext(events)
                await until(lambda: sleepers(sleep))
        finally:
            replica.kill()
    await until(lambda: not processes_with(sleep))
    [left] = calls_in_scratch()
    async with serving(mode, slow=program("cat")) as node:
        assert not left.exists() and await node.handle("job").result() == Note(text="go")


@confined
async def test_under_bubblewrap_it_has_only_the_files_that_it_was_granted(tmp_path):
    for name in ("private/file", "shared/file", "out/file"):
        Path(name).parent.mkdir()
        Path(name).write_text(name)
    Path("link").symlink_to("shared")
    reading = f"cd {tmp_path}; cat private/file link/file out/file 2>/dev/null"
    writing = "for it in private shared out . /tmp /dev/shm; do touch $it/new 2>/dev/null && echo $it; done"
    tool = saying(f"{reading}; echo; {writing}", read=[tmp_path / "link"], write=[tmp_path / "out"])
    async with serving("required", look=tool) as node:
        assert await ask(node) == "shared/fileout/file out /tmp /dev/shm"
    assert list(Path().glob("*/new")) == [Path("out/new")]


@confined
async def test_the_nodes_secrets_stay_hidden_inside_a_grant_and_so_does_its_process(tmp_path):
    Path(".env").write_text("OTHER=marked\n")
    Path("plain").write_text("marked")
    look = saying(f"grep -rl marked {tmp_path}; ls {tmp_path}/.fabric; cat /proc/*/comm", read=".")
    tools = {"bubblewrap": "required", "scratch": "scratch", "programs": {"look": look}}
    Path("fabric.yaml").write_text(json.dumps({"identity": "marked", "roles": "tools", "tools": tools}))
    async with fabric.connect() as node:
        seen = (await ask(node)).split()
    assert seen[0] == str(tmp_path / "plain") and set(seen[1:]) <= {"bwrap", "sh", "cat", "tr"}


@confined
async def test_under_bubblewrap_it_has_no_network_unless_granted_and_is_then_remote():
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"bash -c ': </dev/tcp/127.0.0.1/{server.getsockname()[1]}' && echo open || echo closed"
        tools = {"inside": saying(dial), "online": saying(dial, network=True)}
        tools |= {"local": program("cat"), "remote": program("cat", network=True)}
        async with serving("required", **tools) as node:
            assert [await ask(node, to=name) for name in ("inside", "online")] == ["closed", "open"]
            note = Note(text="a", account="DE89")
            assert [(await node.call(note, to=name)).account for name in ("local", "remote")] == ["DE89", ""]


@both_ways
async def test_a_script_beside_the_settings_runs_with_no_grant(mode):
    Path("project").mkdir()
    Path("project/echo.sh").write_text("cat")
    tool = program("") | {"command": ["sh", "./echo.sh"]}
    tools = {"bubblewrap": mode, "scratch": "scratch", "programs": {"echo": tool}}
    Path("project/fabric.yaml").write_text(json.dumps({"roles": "tools", "tools": tools}))
    async with fabric.connect(config="project/fabric.yaml") as node:
        assert await ask(node, "hello") == "hello"


async def test_bubblewrap_that_is_missing_or_cannot_work_is_never_passed_over_in_silence(monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    tool = program("") | {"command": ["/bin/cat"]}
    with pytest.raises(fabric.ConfigError, match="there is no `bwrap`"):
        async with serving("required", echo=tool):
            pass
    async with serving("auto", echo=tool) as node:
        assert await ask(node, "hello") == "hello"
    [warning] = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert "all of this user's files" in warning

    Path("bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    Path("bwrap").chmod(0o755)
    with pytest.raises(fabric.ConfigError, match=r"cannot confine .*No permissions.*'off'"):
        async with serving("auto", echo=tool):
            pass


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"command": ["no-such-program"]}, "not found or is not executable"),
        ({"command": "cat -n"}, "tools.programs.bad.command"),
        ({"read": ["nowhere"]}, "cannot be found"),
        ({"read": ["/"]}, "no tool can have"),
        ({"write": [".fabric"]}, "the node's own secrets"),
        ({"env": ["FABRIC_KEY"]}, "no FABRIC_ variable"),
        ({"memory": 5}, "memory_mb"),
        ({"input": {"type": "notes.v1.Nope", "file": NOTES}}, "does not define"),
    ],
)
async def test_a_bad_setting_stops_the_node_and_says_why(terms, said):
    with pytest.raises(fabric.ConfigError, match=said):
        async with serving(bad=program("cat") | terms):
            await asyncio.sleep(0)


async def test_the_key_with_which_a_service_is_called_cannot_be_granted():
    Path("client.pem").touch()
    outside = {"addresses": "127.0.0.1:*", "tls": True, "cert": "client.pem", "cert_key": "client.pem"}
    reader = program("cat") | {"read": ["client.pem"]}
    with pytest.raises(fabric.ConfigError, match="the node's own secrets"):
        async with serving(config={"outside_nodes": {"shop": outside}}, bad=reader):
            pass


@confined
async def test_the_key_that_an_app_gives_a_service_stays_hidden_inside_a_grant():
    Path("tls").mkdir()
    Path("tls/client.pem").write_text("public")
    Path("tls/client.key").write_text("private")
    app = fabric.App()
    app.grpc(
        "quote", "unix:/nowhere", "shop.v1.Prices/Quote", cert="tls/client.pem", cert_key="tls/client.key"
    )
    reader = saying(f"cat {Path.cwd()}/tls/*", read=["tls"])
    async with serving("required", apps=[app], reader=reader) as node:
        assert await ask(node) == "public"


@pytest.mark.parametrize("name", ["key", "entrypoint-key", "link-key"])
async def test_no_key_of_the_state_folder_can_be_granted(name):
    key = Path(".fabric", name)
    state_folder.prepare(key.parent)
    state_folder.create_key(key)
    with pytest.raises(fabric.ConfigError, match="the node's own secrets"):
        async with serving(bad=program("cat") | {"read": [str(key)]}):
            pass
