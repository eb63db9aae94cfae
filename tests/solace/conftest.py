import json
import os
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack

import pytest

from tests.broker.solace_harness import Solace


@pytest.fixture
async def harness(solace, tmp_path):
    async with AsyncExitStack() as stack:
        harness = Solace(tmp_path, stack, solace)
        await harness.start()
        yield harness


@pytest.fixture
def namespace(solace):
    """Short enough to start the name of a profile whole, so that all of it is found and removed."""
    name = f"t{uuid.uuid4().hex[:7]}"
    yield name
    solace.remove(name)


@pytest.fixture
def command():
    """Runs the real `fabric provision`, with keywords as its environment."""

    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "fabric", "provision", *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | environment,
            timeout=100,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments else None
        return done

    return run
