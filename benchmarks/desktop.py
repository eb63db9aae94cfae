"""Measures fabric on the desktop beside its peers, in one run, and fails if it misses a target.

Each pass is a fresh process on an empty folder, and the contestants take turns in a shuffled order.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import random
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".venv-peers"
TIME_IMPORT = "import time; start = time.perf_counter(); import fabric; print(time.perf_counter() - start)"


def peers_python() -> Path:
    if not PEERS.exists():
        venv.create(PEERS, with_pip=True)
    python = PEERS / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", HERE / "peers.txt"], check=True)
    return python


def run(*command: object) -> Any:
    # Beside the checkout, since a temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=PEERS) as folder:
        return json.loads(subprocess.check_output([str(each) for each in command], cwd=folder))


def race(passes: int, seconds: float) -> dict[str, dict[str, float]]:
    peers = peers_python()
    pythons = {"fabric": sys.executable, "huey": peers, "autogen": peers}
    results: dict[str, list[dict[str, float]]] = {name: [] for name in pythons}
    for number in range(passes):
        for name in random.Random(number).sample(list(pythons), len(pythons)):
            results[name].append(run(pythons[name], HERE / f"on_{name}.py", seconds))

    medians = {
        name: {key: median(each[key] for each in runs) for key in runs[0]} for name, runs in results.items()
    }
    print(f"{'':10}{'calls/s':>9}{'range':>16}{'p50 ms':>9}{'p99 ms':>9}")
    for name, (rate, p50, p99) in ((name, each.values()) for name, each in medians.items()):
        rates = [each["calls_per_s"] for each in results[name]]
        print(f"{name:10}{rate:9,.0f}{f'{min(rates):,.0f}-{max(rates):,.0f}':>16}{p50:9.2f}{p99:9.2f}")
    return medians


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="under load, in each pass")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.platform(terse=True)}, {os.cpu_count()} cores\n")

    ours, huey, autogen = race(options.passes, options.seconds).values()
    import_s = median(run(sys.executable, "-c", TIME_IMPORT) for _ in range(9))
    memory = run(sys.executable, HERE / "footprint.py")
    loaded_mib = memory["loaded_mib"]
    print("\nMiB after each 10,000 calls:", " ".join(f"{each:.1f}" for each in loaded_mib), end="\n\n")

    targets = [
        ("calls/s, as a multiple of Huey's", ours["calls_per_s"] / huey["calls_per_s"], "at least", 2.5),
        (
            "calls/s, as a multiple of autogen's",
            ours["calls_per_s"] / autogen["calls_per_s"],
            "at least",
            0.5,
        ),
        ("single call, as a multiple of Huey's", ours["p50_ms"] / huey["p50_ms"], "at most", 1),
        ("import fabric, s", import_s, "at most", 0.3),
        ("idle memory, MiB", memory["idle_mib"], "at most", 80),
        ("growth from call 20,000 to 100,000, MiB", loaded_mib[-1] - loaded_mib[1], "at most", 2),
    ]
    missed = 0
    for name, value, side, bound in targets:
        met = value >= bound if side == "at least" else value <= bound
        missed += not met
        print(f"{name:42}{value:7.2f}   {side} {bound:<5g}{'met' if met else 'MISSED'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
