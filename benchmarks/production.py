"""Measures fabric on NATS and PostgreSQL beside its peers, in one run, and fails if it misses a target.

Each pass has 1 caller and 2 worker processes on new servers, and the contestants take shuffled turns.
"""

from __future__ import annotations

import sys
from functools import partial

from benchmarks.harness.cpu import PARTS, with_cpu
from benchmarks.harness.mesh import Mesh
from benchmarks.harness.peers import peers_python
from benchmarks.harness.processes import Program
from benchmarks.harness.race import Figures, Target, judge, race, race_parser
from benchmarks.harness.running import begin, scratch
from benchmarks.harness.servers import RedisServer, installed, nats_and_postgres
from tests.servers.nats import NatsServer


def run_fabric(seconds: float) -> Figures:
    with nats_and_postgres() as servers:
        return Mesh(*servers).run_job(seconds)


def run_peer(module: str, kind: type[NatsServer | RedisServer], python: str, seconds: float) -> Figures:
    with installed(), scratch() as folder, kind(folder) as server:
        program = Program(f"contestants.{module}", folder, python, {"BENCH_URL": server.url})
        with program.workers(2):
            return program.call(seconds)


def print_cpu(medians: dict[str, Figures]) -> None:
    print(f"{'CPU, us a call':14}", *(f"{each:>11}" for each in (*PARTS, "In all")))
    for name, figures in medians.items():
        parts_us = [figures[each] for each in PARTS]
        print(f"{name:14}", *(f"{each:11.0f}" for each in (*parts_us, sum(parts_us))))
    print()


def main() -> int:
    options = race_parser(__doc__).parse_args()
    begin()
    peers = peers_python()
    contestants = {
        "fabric": run_fabric,
        "FastStream": partial(run_peer, "on_faststream", NatsServer, peers),
        "Dramatiq": partial(run_peer, "on_dramatiq", RedisServer, peers),
        "Celery": partial(run_peer, "on_celery", RedisServer, peers),
    }
    sampled = {name: partial(with_cpu, run) for name, run in contestants.items()}
    medians = race(sampled, options.passes, options.seconds)
    print_cpu(medians)
    ours, faststream, dramatiq, _ = medians.values()
    rate, single_ms = ours["calls_per_s"], ours["p50_ms"]
    return judge(
        [
            Target("calls/s, as a multiple of FastStream's", rate / faststream["calls_per_s"], "at least", 1),
            Target("calls/s, as a multiple of Dramatiq's", rate / dramatiq["calls_per_s"], "at least", 1.5),
            Target("single call, as a multiple of Dramatiq's", single_ms / dramatiq["p50_ms"], "at most", 1),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
