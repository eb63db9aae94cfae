"""Reads from the ledger. What changes it is in `ledger`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fabric.contracts import pb
from fabric.runtime.entity import Entity, EntityKey, State
from fabric.store.database import Database, Parameters, Row
from fabric.store.keys import Keyring
from fabric.store.leases import PRESENT

PAGE = 256
COLUMNS = ", ".join(Entity._fields)


class Request(NamedTuple):
    envelope: bytes
    reply_to: str
    status_to: str


class Report(NamedTuple):
    seq: int
    attempt: int
    progress: pb.Progress


class Records:
    """Whatever can grow comes a page at a time, and by an index."""

    def __init__(self, database: Database, keyring: Keyring, namespace: str, host: str) -> None:
        self._database = database
        self._keyring = keyring
        self._namespace = namespace
        self._host = host

    async def get(self, key: EntityKey) -> Entity | None:
        found = await self._select("owner = :owner AND id = :id", owner=key.owner, id=key.id)
        return found[0] if found else None

    async def request(self, entity: Entity) -> Request | None:
        """None if retention has just removed the entity. The same goes for `result`."""
        rows = await self._read(
            "SELECT request, reply_to, status_to FROM entities WHERE seq = :seq", seq=entity.seq
        )
        return Request(self._open(rows[0][0], entity.key, "request"), *rows[0][1:]) if rows else None

    async def result(self, entity: Entity) -> pb.Body | None:
        rows = await self._read("SELECT result FROM entities WHERE seq = :seq", seq=entity.seq)
        return pb.Body.FromString(self._open(rows[0][0], entity.key, "result")) if rows else None

    def failure(self, entity: Entity) -> pb.Failure | None:
        if entity.failure is None:
            return None
        return pb.Failure.FromString(self._open(entity.failure, entity.key, "failure"))

    async def reports(self, entity: Entity, after: int) -> list[Report]:
        rows = await self._read(
            f"""SELECT seq, attempt, report FROM progress WHERE entity = :entity AND seq > :after
            ORDER BY seq LIMIT {PAGE}""",
            entity=entity.seq,
            after=after,
        )
        return [
            Report(seq, attempt, pb.Progress.FromString(self._open(report, entity.key, "progress")))
            for seq, attempt, report in rows
        ]

    async def last_report(self, entity: Entity) -> int:
        """The number of its latest progress report, or 0."""
        rows = await self._read("SELECT max(seq) FROM progress WHERE entity = :entity", entity=entity.seq)
        return rows[0][0] or 0

    async def ended_among(self, owner: str, ids: Sequence[str]) -> list[str]:
        """Those of at most a page of ids that have an ending."""
        names = {f"id{number}": id for number, id in enumerate(ids)}
        rows = await self._read(
            f"""SELECT id, ended_at FROM entities WHERE namespace = :namespace AND owner = :owner
            AND id IN ({", ".join(f":{name}" for name in names)})""",
            owner=owner,
            **names,
        )
        return [id for id, ended_at in rows if ended_at is not None]

    async def scan(
        self, owner: str, after: int, states: Collection[State], processor: str | None
    ) -> tuple[list[Entity], int | None]:
        """The matches in the next stretch of rows, oldest first, and where to go on. No call reads more."""
        start = (await self._read("SELECT min(seq) FROM entities WHERE seq > :after", after=after))[0][0]
        if start is None:
            return [], None
        names = {f"state{number}": state for number, state in enumerate(states)}
        rows = await self._read(
            # The `|| ''` keeps the planner on the range of `seq`, and off the index of all the owner's ids.
            f"""SELECT {COLUMNS} FROM entities WHERE seq >= :start AND seq < :start + {4 * PAGE}
            AND namespace || '' = :namespace AND owner = :owner
            AND processor = coalesce(:processor, processor)
            AND state IN ({", ".join(f":{name}" for name in names)}) ORDER BY seq""",
            start=start,
            owner=owner,
            processor=processor,
            **names,
        )
        return [Entity(*row) for row in rows], start + 4 * PAGE - 1

    async def due(self) -> list[Entity]:
        return await self._select(f"wake_at <= fabric_now() ORDER BY wake_at LIMIT {PAGE}")

    async def next_wake_in_s(self) -> float | None:
        rows = await self._read(
            """SELECT wake_at - fabric_now() FROM entities
            WHERE namespace = :namespace AND wake_at IS NOT NULL ORDER BY wake_at LIMIT 1"""
        )
        return float(rows[0][0]) if rows else None

    async def claimed_here(self) -> list[Entity]:
        return await self._select("state = 'running' AND host = :host", host=self._host)

    async def orphaned(self) -> list[Entity]:
        """Running entities whose host is buried."""
        present = PRESENT.format(host="entities.host")
        return await self._select(f"state = 'running' AND NOT {present} LIMIT {PAGE}")

    async def unrouted_schemas(self) -> list[tuple[str, str]]:
        """The schemas of the entities that wait for any processor. It costs one seek for each."""
        found = [("", "")]
        while len(found) <= PAGE and (
            rows := await self._read(
                """SELECT type_name, fingerprint FROM entities
                WHERE namespace = :namespace AND state = 'queued' AND processor = ''
                AND (type_name, fingerprint) >= (:type_name, :after)
                ORDER BY type_name, fingerprint LIMIT 1""",
                type_name=found[-1][0],
                after=found[-1][1] + "~",
            )
        ):
            found += rows
        return found[1:]

    async def queued(self, processor: str, schema: tuple[str, str], published_before: float) -> list[Entity]:
        return await self._select(
            f"""state = 'queued' AND processor = :processor AND type_name = :type_name
            AND fingerprint = :fingerprint AND published_at <= :before ORDER BY published_at LIMIT {PAGE}""",
            processor=processor,
            type_name=schema[0],
            fingerprint=schema[1],
            before=published_before,
        )

    async def now(self) -> float:
        return float((await self._read("SELECT fabric_now()"))[0][0])

    async def _select(self, condition: str, **parameters: object) -> list[Entity]:
        sql = f"SELECT {COLUMNS} FROM entities WHERE namespace = :namespace AND {condition}"
        return [Entity(*row) for row in await self._read(sql, **parameters)]

    async def _read(self, sql: str, **parameters: object) -> list[Row]:
        named: Parameters = {"namespace": self._namespace, **parameters}
        return await self._database.read(sql, named)

    def _seal(self, plain: bytes, key: EntityKey, column: str) -> bytes:
        return self._keyring.seal(plain, f"{self._namespace} {key.owner} {key.id} {column}")

    def _open(self, sealed: bytes, key: EntityKey, column: str) -> bytes:
        return self._keyring.open(sealed, f"{self._namespace} {key.owner} {key.id} {column}")
