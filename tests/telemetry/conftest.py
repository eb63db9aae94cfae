import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.telemetry.scraper import Scraper
from tests.waiting import until

APP = Path(__file__).with_name("watched.py")


class Watched(Scraper):
    """`fabric run` with a monitor."""

    def __init__(self, folder, arguments, environment):
        super().__init__()
        self._log = folder / f"{self.port}.log"
        command = [sys.executable, "-m", "fabric", "run", *arguments, "--monitor", str(self.port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)

    @property
    def log(self):
        return self._log.read_text()

    async def ready(self):
        await until(lambda: self.get("/readyz")[0] == 200 or self.process.poll() is not None, timeout=60)
        assert self.process.poll() is None, self.log
        return self


@pytest.fixture
def watch(tmp_path):
    started = []

    def watch(*arguments, **environment):
        apps = [] if "directory" in arguments else [APP]
        started.append(
            Watched(tmp_path, [*apps, *arguments], {"FABRIC_RETRY__BACKOFF": "0.05", **environment})
        )
        return started[-1]

    yield watch
    for each in started:
        each.process.kill()
        each.process.wait()
