"""Runs entities on 3 replicas, on NATS and PostgreSQL, through kills, freezes and restarts of both servers.

It fails if an entity is lost or has two endings, or if too few faults caught work in flight. The seed fixes
the order of the faults, their victims and their lengths. The scheduling of processes is left to the machine.
"""

from __future__ import annotations

import argparse
import asyncio
import logging
import math
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack

from benchmarks.harness.mesh import Mesh
from benchmarks.harness.nodes import join
from benchmarks.harness.race import Target, judge
from benchmarks.harness.running import begin, positive
from benchmarks.harness.servers import nats_and_postgres
from benchmarks.soaking.audit import Accounts
from benchmarks.soaking.caller import Caller, Seen, id_of, outcome
from benchmarks.soaking.faults import Faults, Replicas
from benchmarks.soaking.replica import Attempt, journal

REPLICAS = 3
SHARE_THAT_MUST_HIT = 0.6
LEASE = {"renew": 1, "ttl": 3}
"""A fifth of the default, so that freezes are short and some restarts outlast it."""


async def endure(mesh: Mesh, faults: Faults, options: argparse.Namespace) -> tuple[Caller, Counter[str]]:
    """Each fault comes with its share of the entities, and does not wait for the last one's to be mended."""
    plan, hits, start = faults.plan(options.rounds), Counter[str](), time.monotonic()
    async with join(name="caller", folder=mesh.folder) as node, asyncio.TaskGroup() as tasks:
        caller = Caller(node, tasks, options.seed)
        for turn, kind in enumerate(plan):
            share = range(options.entities * turn // len(plan), options.entities * (turn + 1) // len(plan))
            caller.release(share)
            await caller.reach(share[len(share) // 2])
            ended, at_s = len(caller.seen), time.monotonic() - start
            claims = await faults.kinds[kind]()
            hits[kind] += claims > 0
            print(f"{at_s:6.1f} s  {kind:20}{ended:7,} ended,{claims:3} claims caught", flush=True)
    print(f"{time.monotonic() - start:6.1f} s  {'the end':20}{len(caller.seen):7,} ended\n")
    return caller, hits


async def gather_accounts(mesh: Mesh, caller: Caller, entities: int) -> Accounts:
    async with join(name="auditor", folder=mesh.folder) as node:
        afterwards = {number: await outcome(node.handle(id_of(number)), 0) for number in range(entities)}
    ledger: dict[int, Seen] = {}
    for id, state, attempt, name in await mesh.query("SELECT id, state, attempt, node FROM entities"):
        number = uuid.UUID(id).int
        ledger[number] = Attempt(number, attempt, name) if state == "completed" else state
    started, returned = journal(mesh.folder, "started"), journal(mesh.folder, "returned")
    return Accounts(entities, caller.seen, afterwards, ledger, started, returned)


def soak(mesh: Mesh, options: argparse.Namespace) -> int:
    with ExitStack() as stack:
        replicas = Replicas(mesh, stack)
        for _ in range(REPLICAS):
            replicas.add()
        caller, hits = asyncio.run(endure(mesh, Faults(mesh, replicas, options.seed), options))
        exited = sum(each.poll() is not None for each in replicas.live.values())
    # With the replicas gone, nothing can change an ending any more.
    accounts = asyncio.run(gather_accounts(mesh, caller, options.entities))

    counts = {**accounts.counts(), "submissions repeated after Unavailable": caller.resubmissions}
    for name, count in counts.items():
        print(f"{name:56}{count:7,}")
    print()
    violations, enough = accounts.violations(), math.ceil(SHARE_THAT_MUST_HIT * options.rounds)
    status = judge(
        [
            *(Target(f"entities {name}", len(each), "at most", 0) for name, each in violations.items()),
            Target("replicas that exited unasked", exited, "at most", 0),
            *(
                Target(f"{kind} with work in flight", n, "at least", enough)
                for kind, n in sorted(hits.items())
            ),
        ]
    )
    for name, numbers in violations.items():
        for number in numbers[:5]:
            print(f"\nEntity {number}, {name}: {accounts.of(number)}")
    if status:
        print(f"\nThe log ends:\n{replicas.program.log.read_text()[-8000:]}")
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=positive, default=20_000)
    parser.add_argument("--rounds", type=positive, default=5, help="how many of each fault")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.entities < 400 * options.rounds:
        parser.error("each round needs at least 400 entities")
    begin()
    with nats_and_postgres() as servers:
        mesh = Mesh(*servers, lease=LEASE)
        logging.basicConfig(filename=mesh.folder / "workers.log", format="caller: %(message)s")
        return soak(mesh, options)


if __name__ == "__main__":
    sys.exit(main())
