import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FABRIC = [sys.executable, "-m", "fabric"]


class Done(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def fabric():
    """Run the real command, and check its exit status and that it showed no traceback."""

    def run(*arguments, status=0, traceback=False, input=None, **options):
        done = subprocess.run(
            [*FABRIC, *map(str, arguments)], capture_output=True, input=input or b"", timeout=100, **options
        )
        stdout, stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, stdout + stderr
        assert ("Traceback" in stdout + stderr) == traceback, stdout + stderr
        return Done(arguments, status, stdout, stderr)

    return run


@pytest.fixture
def start():
    """Start the command in the background."""
    started = []

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*FABRIC, *map(str, arguments)], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def serve(start):
    def serve(*arguments):
        process = start("run", "--json", *arguments)
        assert process.stdout.readline(), process.stderr.read()
        return process

    return serve


@pytest.fixture
def project(tmp_path):
    shutil.copytree(Path(__file__).parent / "project", tmp_path, dirs_exist_ok=True)
    return tmp_path
