"""Measures whether what a ledger already holds slows the job, and fails if it does.

Three meshes on one NATS and one PostgreSQL server take shuffled turns at the production benchmark's job:
an empty one, one with many finished entities, and one with many queued for another processor.
"""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.ballast.finished import add_finished
from benchmarks.ballast.queued import FOR_IT, add_queued, messages_on_broker
from benchmarks.harness.mesh import Mesh
from benchmarks.harness.processes import Program
from benchmarks.harness.race import Figures, Target, judge, race, race_parser
from benchmarks.harness.running import begin, positive
from benchmarks.harness.servers import nats_and_postgres

# Room for the noise between passes, which is greater in the tail.
TOLERANCE, TAIL_TOLERANCE = 1.25, 1.5


def run(mesh: Mesh, seconds: float) -> Figures:
    asyncio.run(mesh.query("CHECKPOINT"))  # So that no pass pays for the writes of the one before.
    return mesh.run_job(seconds)


def run_empty(mesh: Mesh, seconds: float) -> Figures:
    figures = run(mesh, seconds)
    asyncio.run(mesh.query(f"DROP SCHEMA {mesh.namespace} CASCADE"))  # Or a later pass pays for its vacuum.
    return figures


def run_beside_busy(mesh: Mesh, seconds: float) -> Figures:
    """The busy worker lives only in its own passes, or its cost would be in the empty ledger's too."""
    with Program("ballast.queued", mesh.folder).workers(1):
        figures = run(mesh, seconds)
        if asyncio.run(mesh.count(f"state = 'running' AND {FOR_IT}")) != 1:
            raise SystemExit("The other processor was not busy.")
    return figures


def fill_finished(mesh: Mesh, count: int) -> None:
    mesh.run_job(1)
    asyncio.run(add_finished(mesh, count))
    rows = asyncio.run(mesh.count("state = 'completed'"))
    [(size,)] = asyncio.run(mesh.query("SELECT pg_size_pretty(pg_total_relation_size('entities'))"))
    print(f"finished: {rows:,} completed rows, in {size}")


def fill_queued(mesh: Mesh, count: int) -> None:
    with Program("ballast.queued", mesh.folder).workers(1):
        asyncio.run(add_queued(mesh, count))
    rows = asyncio.run(mesh.count(f"state = 'queued' AND {FOR_IT}"))
    print(
        f"queued: {rows:,} queued rows, and {asyncio.run(messages_on_broker(mesh)):,} messages on the broker"
    )
    if rows != count:
        raise SystemExit(f"{count:,} should be queued.")


def targets(name: str, full: Figures, empty: Figures) -> Iterator[Target]:
    ratios = {key: full[key] / empty[key] for key in full}
    yield Target(f"{name} / empty: calls/s", ratios["calls_per_s"], "at least", 1 / TOLERANCE)
    yield Target(f"{name} / empty: p50 under load", ratios["loaded_p50_ms"], "at most", TOLERANCE)
    yield Target(f"{name} / empty: p99 under load", ratios["loaded_p99_ms"], "at most", TAIL_TOLERANCE)


def main() -> int:
    parser = race_parser(__doc__)
    parser.add_argument("--finished", type=positive, default=1_000_000, help="each takes 4 kB of disk")
    parser.add_argument("--queued", type=positive, default=100_000)
    options = parser.parse_args()
    begin()
    logging.getLogger("fabric").setLevel(logging.ERROR)  # It would warn that the broker's queue is full.
    with nats_and_postgres() as servers:
        finished, queued = Mesh(*servers), Mesh(*servers, shutdown_grace=0)
        fill_finished(finished, options.finished)
        fill_queued(queued, options.queued)
        print()
        for mesh in (finished, queued):  # Left to autovacuum, the filling would be paid for in some pass.
            asyncio.run(mesh.query("VACUUM ANALYZE entities"))
        contestants = {
            "empty": lambda seconds: run_empty(Mesh(*servers), seconds),
            "finished": partial(run, finished),
            "queued": partial(run_beside_busy, queued),
        }
        medians = race(contestants, options.passes, options.seconds)
    empty = medians.pop("empty")
    return judge(each for name, full in medians.items() for each in targets(name, full, empty))


if __name__ == "__main__":
    sys.exit(main())
