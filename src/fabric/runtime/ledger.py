"""Every change of an entity's state. Each is one conditional statement, so any two may race.

    from              to         by          only if
    (no row)          queued     record      the id is new
    (no row)          an ending  record      the id is new, and the gate refused the envelope
    queued            running    claim       the delivery is the row's, it is in time, and the host is present
    queued            rejected   reject
    running           completed  complete    the attempt is still the row's, and it is in time
    running           failed     fail        the same
    running           waiting    retry       the same
    running           queued     hand_back   the attempt is still the row's
    running           queued     take_over   the same, and its host is buried
    running           failed     take_over   the same, and that was its last chance
    waiting           queued     wake        its time has come
    any of the three  expired    expire      its deadline has passed
    any of the three  cancelled  cancel

No statement leaves an ending, and only `claim` changes `attempt`, by adding one.
"""

from __future__ import annotations

from collections.abc import Awaitable

from fabric.base.errors import FabricError
from fabric.contracts import pb
from fabric.contracts.failures import to_failure
from fabric.runtime.entity import Claim, Ending, Entity, EntityKey, Submission
from fabric.runtime.observers import Meter
from fabric.runtime.records import PAGE, Records
from fabric.store.database import LOCKED, Groupable, Row
from fabric.store.leases import PRESENT

MAX_REPORTS = 10_000
"""Progress reports kept for one entity. Beyond that, the oldest go."""

_IN_TIME = "(deadline IS NULL OR deadline > fabric_now())"
# A statement about one row says `state || ''` or `wake_at + 0`, which keeps the planner on the row's key.
_IS_QUEUED = "state || '' = 'queued'"
_SAME_ATTEMPT = "state || '' = 'running' AND attempt = :attempt"
_ORPHANED = f"{_SAME_ATTEMPT} AND NOT {PRESENT.format(host='entities.host')}"
_QUEUE = "state = 'queued', reason = '', published_at = fabric_now(), wake_at = deadline"
_END = "state = :state, reason = :reason, failure = :failure, ended_at = fabric_now(), wake_at = NULL"

_INSERT = f"""INSERT INTO entities
    (namespace, request, created_at, published_at, {", ".join(Submission._fields)}, {{columns}})
    VALUES (:namespace, :request, fabric_now(), fabric_now(), :{", :".join(Submission._fields)}, {{values}})
    ON CONFLICT DO NOTHING"""
_RECORD = Groupable(_INSERT.format(columns="state, wake_at", values="'queued', :deadline"))
_RECORD_ENDED = _INSERT.format(
    columns="state, reason, failure, ended_at", values=":state, :reason, :failure, fabric_now()"
)
_CLAIM = Groupable(f"""UPDATE entities
    SET state = 'running', attempt = attempt + 1, max_attempts = :max_attempts, host = :host, node = :node
    WHERE namespace = :namespace AND owner = :owner AND id = :id AND {_IS_QUEUED}
    AND processor = :processor AND type_name = :type_name AND fingerprint = :fingerprint AND digest = :digest
    AND {_IN_TIME} AND {PRESENT.format(host=":host")}
    RETURNING {", ".join(Claim._fields[1:-1])},
        fabric_now() - CASE WHEN attempt = 1 THEN created_at ELSE published_at END""")
_COMPLETE = Groupable(f"""UPDATE entities
    SET state = 'completed', result = :result, failure = NULL, ended_at = fabric_now(), wake_at = NULL
    WHERE seq = :seq AND {_SAME_ATTEMPT} AND {_IN_TIME}""")


class Ledger(Records):
    """Each transition tells whether it took place."""

    meter = Meter()

    async def record(self, submission: Submission, envelope: bytes, refused: Ending | None = None) -> bool:
        key = EntityKey(submission.owner, submission.id)
        parameters = submission._asdict()
        parameters.update(namespace=self._namespace, request=self._seal(envelope, key, "request"))
        if refused:
            parameters.update(self._ending(key, refused))
        is_new = bool(await self._database.write(_RECORD_ENDED if refused else _RECORD, parameters))
        if is_new and refused:
            self.meter.ended(submission.processor, refused.state, refused.reason)
        return is_new

    async def claim(
        self,
        key: EntityKey,
        digest: str,
        schema: tuple[str, str],
        processor: str,
        node: str,
        max_attempts: int,
    ) -> Claim | None:
        rows = await self._database.write(
            _CLAIM,
            {
                "namespace": self._namespace,
                "owner": key.owner,
                "id": key.id,
                "processor": processor,
                "type_name": schema[0],
                "fingerprint": schema[1],
                "digest": digest,
                "max_attempts": max_attempts,
                "host": self._host,
                "node": node,
            },
        )
        if not rows:
            return None
        claim = Claim(key, *rows[0])
        self.meter.claimed(processor, claim.waited_s)
        return claim

    async def complete(self, claim: Claim, result: pb.Body) -> bool:
        sealed = self._seal(result.SerializeToString(), claim.key, "result")
        if done := bool(await self._write(_COMPLETE, claim, result=sealed)):
            self.meter.ended(claim.processor, "completed", "")
        return done

    async def fail(self, claim: Claim, ending: Ending) -> bool:
        changes = f"{_END}, failures = failures + 1"
        return await self._update(claim, changes, f"{_SAME_ATTEMPT} AND {_IN_TIME}", ending)

    async def retry(self, claim: Claim, error: FabricError, delay_s: float) -> bool:
        changes = """state = :state, reason = :reason, failure = :failure, failures = failures + 1, alone = 0,
            wake_at = CASE WHEN deadline < fabric_now() + :delay THEN deadline
                ELSE fabric_now() + :delay END"""
        pause = Ending("waiting", "retry", error)
        return await self._update(claim, changes, f"{_SAME_ATTEMPT} AND {_IN_TIME}", pause, delay=delay_s)

    async def hand_back(self, entity: Entity) -> bool:
        """Give up a claim. That is no failure."""
        return await self._update(entity, f"{_QUEUE}, alone = 0", _SAME_ATTEMPT)

    async def take_over(self, entity: Entity, ending: Ending | None = None) -> bool:
        """Free a dead host's claim. The death counts as a failure only if the entity ran alone."""
        charge = "deaths = deaths + 1, failures = failures + alone, alone = 0"
        if done := await self._update(entity, f"{_END if ending else _QUEUE}, {charge}", _ORPHANED, ending):
            self.meter.took_over(entity.processor)
        return done

    async def wake(self, entity: Entity) -> bool:
        return await self._update(
            entity, _QUEUE, f"state = 'waiting' AND wake_at + 0 <= fabric_now() AND {_IN_TIME}"
        )

    async def reject(self, entity: Entity, ending: Ending) -> bool:
        unmoved = f"{_IS_QUEUED} AND processor = :processor"
        return await self._update(entity, _END, unmoved, ending, processor=entity.processor)

    async def expire(self, entity: Entity, ending: Ending) -> bool:
        return await self._update(entity, _END, "ended_at IS NULL AND deadline <= fabric_now()", ending)

    async def cancel(self, entity: Entity, ending: Ending) -> bool:
        return await self._update(entity, _END, "ended_at IS NULL", ending)

    # What follows changes no state.

    async def route(self, entity: Entity, processor: str) -> bool:
        changes = "processor = :processor, published_at = fabric_now()"
        return await self._update(entity, changes, f"{_IS_QUEUED} AND processor = ''", processor=processor)

    async def note_republished(self, entity: Entity, before: float) -> bool:
        """Of the workers that find one message lost, only the first may publish it again."""
        stale = f"{_IS_QUEUED} AND published_at <= :before"
        return await self._update(entity, "published_at = fabric_now()", stale, before=before)

    async def note_alone(self, claim: Claim) -> bool:
        return await self._update(claim, "alone = 1", _SAME_ATTEMPT)

    async def note_redriven(self, entity: Entity, new_id: str) -> bool:
        return await self._update(entity, "redriven_as = :new_id", "ended_at + 0 IS NOT NULL", new_id=new_id)

    async def report(self, claim: Claim, progress: bytes) -> int | None:
        """The report's number, which runs on from one attempt to the next. None if the claim is lost."""
        rows = await self._write(
            f"""INSERT INTO progress
            SELECT seq, (SELECT coalesce(max(seq), 0) + 1 FROM progress WHERE entity = :seq), attempt, :report
            FROM entities WHERE seq = :seq AND {_SAME_ATTEMPT} {LOCKED} RETURNING seq""",
            claim,
            report=self._seal(progress, claim.key, "progress"),
        )
        number: int | None = rows[0][0] if rows else None
        if number and number > MAX_REPORTS and number % 100 == 0:
            trim = "DELETE FROM progress WHERE entity = :seq AND seq <= :last"
            await self._write(trim, claim, last=number - MAX_REPORTS)
        return number

    async def forget(self, retention_s: float) -> int:
        """Remove up to a page of entities that ended longer ago than that, and count them."""
        old = f"""SELECT seq FROM entities
            WHERE namespace = :namespace AND ended_at <= fabric_now() - :retention
            ORDER BY ended_at LIMIT {PAGE}"""
        if not await self._read(old, retention=retention_s):
            return 0
        parameters = {"namespace": self._namespace, "retention": retention_s}
        return len(await self._database.write(f"DELETE FROM entities WHERE seq IN ({old})", parameters))

    async def _update(
        self, row: Entity | Claim, changes: str, condition: str, ending: Ending | None = None, **more: object
    ) -> bool:
        sql = Groupable(f"UPDATE entities SET {changes} WHERE seq = :seq AND {condition}")
        done = bool(await self._write(sql, row, **(self._ending(row.key, ending) if ending else {}), **more))
        if done and ending:
            if ending.state == "waiting":
                self.meter.retried(row.processor)
            else:
                self.meter.ended(row.processor, ending.state, ending.reason)
        return done

    def _write(self, sql: str | Groupable, row: Entity | Claim, **more: object) -> Awaitable[list[Row]]:
        owner, id = row.key
        more.update(namespace=self._namespace, owner=owner, id=id, seq=row.seq, attempt=row.attempt)
        return self._database.write(sql, more)

    def _ending(self, key: EntityKey, ending: Ending) -> dict[str, object]:
        failure = self._seal(to_failure(ending.error).SerializeToString(), key, "failure")
        return {"state": ending.state, "reason": ending.reason, "failure": failure}
