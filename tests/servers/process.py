"""A real server as a child process, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest


def unavailable(reason):
    """Skip, or fail where every server has to be there."""
    if os.environ.get("TEST_REQUIRE_SERVERS"):
        pytest.fail(f"TEST_REQUIRE_SERVERS is set, and {reason}", pytrace=False)
    pytest.skip(reason)


def program(name, *folders, of=""):
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", *map(str, folders)])
    return shutil.which(name, path=path) or unavailable(f"{name}{of and f', of {of},'} is not installed")


def free_port():
    """One below the range from which connections take theirs, so it stays free while its server restarts."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 10_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


class Server:
    """`stop` and `start` again keep its port and its data."""

    stop_signal = signal.SIGTERM

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self._process = None

    def command(self):
        raise NotImplementedError

    def popen_options(self):
        return {}

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            command = [str(each) for each in self.command()]
            self._process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=self.folder, **self.popen_options()
            )
        give_up_at = time.monotonic() + 60
        while not self.is_ready():
            if self._process.poll() is not None or time.monotonic() > give_up_at:
                self.stop()
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)

    def stop(self):
        if process := self._process:
            self._process = None
            process.send_signal(self.stop_signal)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
