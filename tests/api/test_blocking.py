import subprocess
import sys
import threading

import pytest

import fabric
from tests.runtime.contract import Done, Job, app_of


def stepping(job: Job, ctx: fabric.Context) -> Done:
    ctx.progress("one")
    ctx.progress("two")
    return Done(text=job.text)


def test_the_blocking_node_has_the_async_ones_calls():
    with fabric.connect_sync(app_of(stepping), name="script") as node:
        assert node.call(Job(text="a")) == Done(text="a")
        handle = node.submit(Job(text="b"), id="b")
        assert [event.text for event in handle.events()] == ["one", "two"]
        assert next(node.handle("b").events(after=1)).text == "two"
        assert (handle.result().text, handle.status().state, handle.cancel()) == ("b", "completed", False)
        assert [status.node for status in node.entities()] == ["script", "script"]
        assert [each.processor_name for each in node.directory.eligible(Job)] == ["stepping"]
        with pytest.raises(fabric.InvalidEntity):
            node.call(Job())
    with pytest.raises(fabric.Unavailable, match="closed"):
        handle.status()


def test_a_list_goes_on_after_a_blocking_handle():
    with fabric.connect_sync(app_of(stepping)) as node:
        first, second = node.submit_many([Job(text="a"), Job(text="b")])
        assert [status.id for status in node.entities(after=first)] == [second.id]
        with pytest.raises(fabric.ConfigError, match=r"after= is a str.*node\.handle"):
            next(node.entities(after=first.id))


async def test_it_works_inside_a_running_loop_as_in_a_notebook():
    with fabric.connect_sync(app_of(stepping)) as node:
        assert node.call(Job(text="a")).text == "a"


def test_many_threads_can_share_it():
    results = []
    with fabric.connect_sync(app_of(stepping)) as node:
        threads = [
            threading.Thread(target=lambda: results.append(node.call(Job(text="a")))) for _ in range(16)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == [Done(text="a")] * 16


def test_an_error_at_start_up_reaches_the_caller():
    with pytest.raises(fabric.ConfigError, match="wildcard"), fabric.connect_sync(namespace="a/*"):
        pass


def test_green_threads_are_refused(monkeypatch):
    monkeypatch.setattr(threading, "get_native_id", lambda: 1)  # They all run on one of the system's.
    with pytest.raises(fabric.ConfigError, match="gevent"), fabric.connect_sync():
        pass


WEB_WORKER = """
import atexit, contextlib, os, sys

import fabric

app = fabric.App()


@app.lifespan
async def pool():
    yield
    print("closed", flush=True)


@app.processor
async def shout(text: str) -> str:
    return text.upper()


held = contextlib.ExitStack()
node = held.enter_context(fabric.connect_sync(app, state_dir=sys.argv[1]))
atexit.register(held.close)
atexit.register(print, "atexit", flush=True)
if os.fork() == 0:
    try:
        node.call("child")
    except fabric.ConfigError as error:
        print(error.message, flush=True)
    sys.exit()
os.wait()
print(node.call("parent"), flush=True)
"""


def test_a_node_that_is_kept_refuses_a_forked_child_and_closes_as_its_own_process_exits(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", WEB_WORKER, tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    in_child = ["The node was opened before this process was forked.", "atexit"]
    assert ended.stdout.splitlines() == [*in_child, "PARENT", "closed", "atexit"]


FORKING_PARENT = """
import os
import fabric

def open_in_a_child(state_dir):
    if os.fork() == 0:
        try:
            with fabric.connect_sync(state_dir=state_dir):
                print("opened", flush=True)
        except fabric.ConfigError as error:
            print(error.message, flush=True)
        os._exit(0)
    os.wait()

with fabric.connect_sync(state_dir="state"):
    open_in_a_child(os.path.abspath("state"))
    open_in_a_child("other")
open_in_a_child("state")
"""


def test_a_child_is_refused_only_the_store_that_was_open_at_its_fork(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING_PARENT]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    same_store, *others = ended.stdout.splitlines()
    assert "was open when this process was forked" in same_store
    assert others == ["opened", "opened"]


LATECOMER = """
import atexit, sys, threading
import fabric

def open_one():
    try:
        with fabric.connect_sync(state_dir="state"):
            pass
    except fabric.ConfigError as error:
        print(error.message)

if "before" in sys.argv:
    open_one()
if "atexit" in sys.argv:
    atexit.register(open_one)
else:
    threading.Thread(target=lambda: (threading.main_thread().join(), open_one())).start()
"""


@pytest.mark.parametrize("how", ["thread", "atexit", "thread before", "atexit before"])
def test_a_node_that_is_opened_after_the_main_thread_has_ended_is_refused(tmp_path, how):
    command = [sys.executable, "-c", LATECOMER, *how.split()]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "once the main thread has ended" in ended.stdout
