"""Counts what discovery costs in fleets of several sizes, and fails if a count grows faster than it should.

The nodes are real views, advertisers, routers, leases and a consumer, on a simulated clock and the in-memory
broker. Nothing is timed. `growth` is the exponent: 0 is flat, 1 is linear and 2 is the square.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import sys
import time

from benchmarks.fleets.fleet import PROCESSORS, REPLICAS
from benchmarks.fleets.story import exponent, measure, too_steep
from benchmarks.harness.memory import peak_mib
from benchmarks.harness.running import begin, positive


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=positive, nargs="+", default=[100, 300, 1000], metavar="N")
    sizes = sorted(set(parser.parse_args().nodes))
    if len(sizes) < 2 or any(size % REPLICAS for size in sizes):
        parser.error(f"--nodes takes two sizes or more, each a multiple of {REPLICAS}")
    begin()
    runs, empty_mib = {}, peak_mib()
    for size in sizes:  # They rise, so each sets a new peak.
        runs[size] = asyncio.run(measure(size))
        runs[size]["all phases", "KiB resident, for all nodes"] = round((peak_mib() - empty_mib) * 1024)
        gc.collect()
    steep, last_phase = too_steep(runs), ""
    print(f"{f'Nodes, with {PROCESSORS} processors each':<42}", *(f"{it:>13,}" for it in sizes), " growth")
    for each in runs[sizes[-1]]:
        phase, name = each
        if phase != last_phase:
            print(f"\n{(last_phase := phase).capitalize()}")
        counts = (f"{runs[size][each]:>13,}" for size in sizes)
        print(f"  {name:<40}", *counts, f"{exponent(each, runs):>7.2f}", "TOO STEEP" * (each in steep))
    print(f"\nAll nodes together took {time.process_time():.0f} s of CPU.")
    return 1 if steep else 0


if __name__ == "__main__":
    sys.exit(main())
