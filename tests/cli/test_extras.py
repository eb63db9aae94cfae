"""What a newcomer who lacks an extra is told."""

import signal
import subprocess
import sys

import pytest


def without(libraries, *arguments):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({libraries!r}))"
    return [sys.executable, "-c", f"{hiding}; from fabric.fronts.cli import main; main()", *arguments]


@pytest.mark.parametrize(
    ("extra", "library"), [("http", "uvicorn"), ("grpc", "grpc_health"), ("mqtt", "amqtt")]
)
def test_a_front_names_its_extra_before_a_node_starts(tmp_path, extra, library):
    command = without([library], "--state-dir", "state", "serve", f"--{extra}", "127.0.0.1:0")
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and f"pip install '.[{extra}]'" in done.stderr
    assert not (tmp_path / "state").exists()


def test_doctor_names_the_extra_of_a_front(monkeypatch):
    monkeypatch.setenv("FABRIC_ENTRYPOINT__HTTP", "127.0.0.1:0")
    done = subprocess.run(
        without(["uvicorn"], "--json", "doctor"), capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 1 and "pip install '.[http]'" in done.stdout


@pytest.mark.parametrize(("verb", "is_warned"), [("serve", True), ("console", False)])
def test_only_an_entrypoint_is_warned_that_it_lacks_mcp_and_a2a(verb, is_warned):
    command = without(["mcp", "a2a"], "--json", verb, "--http", "127.0.0.1:0")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        announced = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        log = process.communicate(timeout=100)[1]
    assert announced, log
    assert ["/mcp is not served" in log, "/a2a is not served" in log] == [is_warned] * 2
