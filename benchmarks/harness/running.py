"""What each benchmark does before it starts."""

from __future__ import annotations

import argparse
import os
import platform
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def begin() -> None:
    # `/tmp` may be in memory, where a sync costs nothing.
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")
    for name in [name for name in os.environ if name.upper().startswith(("FABRIC_", "CELERY_"))]:
        del os.environ[name]
    # SIGINT unwinds each `with`, which ends the servers and the workers. It must be the signal itself, which
    # asyncio turns into a cancellation: a bare KeyboardInterrupt has crashed asyncpg.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    print(f"Python {platform.python_version()}, {platform.platform(terse=True)}, {os.cpu_count()} cores\n")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fabric-bench-") as folder:
        yield Path(folder)
