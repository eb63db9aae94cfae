"""Every change of an entity's state. Each is one conditional statement, so any two may race.

    from              to         by          only if
    (no row)          queued     record      the id is new; a child's parent is still that attempt's
    (no row)          waiting    record      the same, and it has a delay or a routing key, or is a question
    (no row)          an ending  record      the id is new, and the gate refused the envelope
    queued            running    claim       the delivery is the row's, it is in time, and the host is present
    queued            waiting    hold        a limit or an approval is in its way
    queued            rejected   reject
    running           completed  complete    the attempt is still the row's, and it is in time
    running           waiting    withhold    the same; its result awaits approval
    running           failed     fail        the same; or rejected, by a policy
    running           waiting    retry       the same
    running           waiting    defer       the same; it cannot start yet, which is no failure
    running           waiting    park        the same; it awaits its children
    running           queued     hand_back   the attempt is still the row's
    running           queued     take_over   the same, and its host is buried
    running           failed     take_over   the same, and that was its last chance
    waiting           queued     wake        its time has come
    waiting           queued     release     it still waits for the same limit or children
    waiting           queued     give_turn   it is the first in its line, and no other has the turn
    waiting           queued     approve     it awaits approval, has no result, and is in time
    waiting           completed  approve     the same, with a result
    waiting           completed  answer      it is a question, and is in time
    waiting           rejected   deny        it awaits approval, and is in time
    any of the three  expired    expire      its deadline has passed
    any of the three  cancelled  cancel

No statement leaves an ending, and only `claim` changes `attempt`, by adding one.

An ending that matters to other rows (its children, its parked parent, the next in its line) leaves a wake
time behind. So whichever node looks next finishes the job, even if the one that began it has died.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from fabric.base.errors import FabricError
from fabric.contracts import pb
from fabric.contracts.failures import to_failure
from fabric.runtime.entity import PERSON, Claim, Ending, Entity, EntityKey, Patience, Placing, Submission
from fabric.runtime.observers import Meter
from fabric.runtime.records import COLUMNS, Records
from fabric.store.database import LOCKED, ONE_PLAN, Groupable, Row, Taken
from fabric.store.leases import PRESENT

MAX_REPORTS = 10_000
"""Progress reports kept for one entity. Beyond that, the oldest go."""

_IN_TIME = "(deadline IS NULL OR deadline > fabric_now())"
# A statement about one row says `state || ''` or `wake_at + 0`, which keeps the planner on the row's key.
_IS_QUEUED = "state || '' = 'queued'"
_SAME_ATTEMPT = "state || '' = 'running' AND attempt = :attempt"
_MAY_FINISH = f"{_SAME_ATTEMPT} AND {_IN_TIME}"
_SAME_WAIT = "state = 'waiting' AND reason || '' = :awaited_reason AND attempt = :attempt"
_ORPHANED = f"{_SAME_ATTEMPT} AND NOT {PRESENT.format(host='entities.host')}"
_QUEUE = "state = 'queued', reason = '', published_at = fabric_now(), wake_at = deadline"
_LEAVE = """ended_at = fabric_now(), has_turn = 0, awaits = NULL,
    wake_at = CASE WHEN line IS NOT NULL OR has_children = 1 OR awaited > 0 THEN fabric_now() END"""
_END = f"state = :state, reason = :reason, failure = :failure, {_LEAVE}"
_AFTER_DELAY = "CASE WHEN deadline < fabric_now() + :delay THEN deadline ELSE fabric_now() + :delay END"
_DECIDED = "decided_by = :by, decided_at = fabric_now()"

_frequent = partial(Groupable, stands_alone=True)

_COLUMNS = f"namespace, request, created_at, published_at, {', '.join(Submission._fields)}"
_VALUES = f":namespace, :request, fabric_now(), fabric_now(), :{', :'.join(Submission._fields)}"
_RECORD = _frequent(f"""INSERT {ONE_PLAN} INTO entities ({_COLUMNS}, state, wake_at)
    VALUES ({_VALUES}, 'queued', :deadline) ON CONFLICT DO NOTHING""")
_RECORD_ENDED = f"""INSERT INTO entities ({_COLUMNS}, state, reason, failure, ended_at)
    VALUES ({_VALUES}, :state, :reason, :failure, fabric_now()) ON CONFLICT DO NOTHING"""
_PLACED_COLUMNS = f"{_COLUMNS}, line, priority, root, parent, depth_left, state, reason, wake_at"
_PLACED_VALUES = f"""{_VALUES}, :line, :priority, :root, :parent, :depth_left, :state, :reason,
    coalesce(fabric_now() + :wake_in, :deadline)"""
_RECORD_PLACED = _frequent(
    f"INSERT INTO entities ({_PLACED_COLUMNS}) VALUES ({_PLACED_VALUES}) ON CONFLICT DO NOTHING"
)
_RECORD_CHILD = _frequent(f"""INSERT INTO entities ({_PLACED_COLUMNS}) SELECT {_PLACED_VALUES}
    WHERE EXISTS (SELECT 1 FROM entities WHERE seq = :seq AND {_SAME_ATTEMPT} {LOCKED})
    ON CONFLICT DO NOTHING""")
_CLAIM = _frequent(f"""UPDATE {ONE_PLAN} entities
    SET state = 'running', attempt = attempt + 1, max_attempts = :max_attempts, host = :host, node = :node,
        awaits = NULL
    WHERE namespace = :namespace AND owner = :owner AND id = :id AND {_IS_QUEUED}
    AND processor = :processor AND type_name = :type_name AND fingerprint = :fingerprint AND digest = :digest
    AND {_IN_TIME} AND {PRESENT.format(host=":host")}
    RETURNING {", ".join(Claim._fields[1:-1])},
        fabric_now() - CASE WHEN attempt = 1 THEN created_at ELSE published_at END""")
_COMPLETED = f"UPDATE {ONE_PLAN} entities SET state = 'completed', result = :result, failure = NULL"
_COMPLETE_LONE = _frequent(
    f"{_COMPLETED}, ended_at = fabric_now(), wake_at = NULL WHERE seq = :seq AND {_MAY_FINISH}"
)
_COMPLETE = _frequent(
    f"{_COMPLETED}, reason = '', {_LEAVE} WHERE seq = :seq AND {_MAY_FINISH} RETURNING wake_at"
)
# An attempt that thaws after a later one was parked must not take that one's wake away.
_AWAIT = Groupable("""UPDATE entities SET awaited = :attempt
    WHERE namespace = :namespace AND owner = :owner AND id = :id AND awaited < :attempt""")
# Two of these can each see a line with no turn given. The unique index on turns stops the second.
_GIVE_TURN = f"""UPDATE entities SET {_QUEUE}, has_turn = 1
    WHERE seq = (SELECT seq FROM entities WHERE namespace = :namespace AND line = :line AND reason = 'turn'
        ORDER BY coalesce(behind, seq), published_at, seq LIMIT 1)
    AND reason || '' = 'turn'
    AND NOT EXISTS (SELECT 1 FROM entities WHERE namespace = :namespace AND line = :line AND has_turn = 1)
    RETURNING {COLUMNS}"""


class Ledger(Records):
    """Each transition tells whether it took place."""

    meter = Meter()
    on_due: Callable[[], None] = staticmethod(lambda: None)
    """Called after a change that may have left a wake time of now."""
    on_held: Callable[[EntityKey], None] = staticmethod(lambda _: None)
    """Called with the key of an entity that has come to await approval."""

    async def record(self, submission: Submission, envelope: bytes, refused: Ending | None = None) -> bool:
        parameters = self._new_row(submission, envelope)
        if refused:
            parameters.update(self._ending(EntityKey(submission.owner, submission.id), refused))
        is_new = bool(await self._database.write(_RECORD_ENDED if refused else _RECORD, parameters))
        if is_new and refused:
            self.meter.ended(submission.processor, refused.state, refused.reason)
        return is_new

    async def place(
        self, submission: Submission, envelope: bytes, placing: Placing, parent: Claim | None = None
    ) -> bool:
        """`record`, for a row that has a `Placing`."""
        reason = "delay" if placing.delay_s else "turn" if placing.line else ""
        wake_in = placing.delay_s if reason else None
        reason = "input" if submission.target == PERSON else reason
        parameters = self._new_row(submission, envelope) | placing._asdict()
        parameters.update(state="waiting" if reason else "queued", reason=reason, wake_in=wake_in)
        if parent:
            parameters.update(seq=parent.seq, attempt=parent.attempt)
        return bool(await self._database.write(_RECORD_CHILD if parent else _RECORD_PLACED, parameters))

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

    async def hold(self, entity: Entity, reason: str, awaits: str | None = None) -> bool:
        changes = "state = 'waiting', reason = :reason, awaits = :awaits"
        # A holder that read the row before an approval must not hold it a second time.
        unmoved = f"{_IS_QUEUED} AND attempt = :attempt AND coalesce(decided_at, 0) = :decided_at"
        decided_at = entity.decided_at or 0.0
        done = await self._update(
            entity, changes, unmoved, reason=reason, awaits=awaits, decided_at=decided_at
        )
        if done and reason == "approval":
            self.on_held(entity.key)
        return done

    async def complete(self, claim: Claim, result: pb.Body) -> bool:
        sealed = self._seal(result.SerializeToString(), claim.key, "result")
        is_lone = not (claim.root or claim.line or claim.has_children)
        if rows := await self._write(_COMPLETE_LONE if is_lone else _COMPLETE, claim, result=sealed):
            self.meter.ended(claim.processor, "completed", "")
            if not is_lone and rows[0][0] is not None:
                self.on_due()
        return bool(rows)

    async def withhold(self, claim: Claim, result: pb.Body) -> bool:
        changes = """state = 'waiting', reason = 'approval', result = :result, failure = NULL, alone = 0,
            decided_by = NULL, decided_at = NULL"""
        sealed = self._seal(result.SerializeToString(), claim.key, "result")
        if done := await self._update(claim, changes, _MAY_FINISH, result=sealed):
            self.on_held(claim.key)
        return done

    async def fail(self, claim: Claim, ending: Ending) -> bool:
        return await self._update(claim, f"{_END}, failures = failures + 1", _MAY_FINISH, ending)

    async def retry(self, claim: Claim, error: FabricError, delay_s: float) -> bool:
        changes = f"""state = :state, reason = :reason, failure = :failure, failures = failures + 1,
            alone = 0, patience = 0, wake_at = {_AFTER_DELAY}"""
        return await self._update(
            claim, changes, _MAY_FINISH, Ending("waiting", "retry", error), delay=delay_s
        )

    async def defer(self, claim: Claim, reason: str, delay_s: float) -> bool:
        changes = f"state = 'waiting', reason = :reason, alone = 0, wake_at = {_AFTER_DELAY}"
        return await self._update(claim, changes, _MAY_FINISH, reason=reason, delay=delay_s)

    async def park(self, claim: Claim, patience: Patience) -> bool:
        """Until enough of the children given to `note_awaited` have ended, which may be so already."""
        changes = """state = 'waiting', reason = 'children', alone = 0, wake_at = fabric_now(),
            patience = :endings, wins_to_go = :completions, losses_to_go = :failures"""
        if done := await self._update(claim, changes, _MAY_FINISH, **patience._asdict()):
            self.on_due()
        return done

    async def hand_back(self, entity: Entity) -> bool:
        """Give up a claim. That is no failure."""
        return await self._update(entity, f"{_QUEUE}, alone = 0, patience = 0", _SAME_ATTEMPT)

    async def take_over(self, entity: Entity, ending: Ending | None = None) -> bool:
        """Free a dead host's claim. The death counts as a failure only if the entity ran alone."""
        charge = """deaths = deaths + CASE WHEN reason = 'children' THEN 0 ELSE 1 END,
            failures = failures + alone, alone = 0, patience = 0"""
        if done := await self._update(entity, f"{_END if ending else _QUEUE}, {charge}", _ORPHANED, ending):
            self.meter.took_over(entity.processor)
        return done

    async def wake(self, entity: Entity) -> bool:
        due = f"{_SAME_WAIT} AND wake_at + 0 <= fabric_now() AND {_IN_TIME}"
        return await self._update(entity, _QUEUE, due, awaited_reason=entity.reason)

    async def release(self, entity: Entity) -> bool:
        return await self._update(entity, _QUEUE, _SAME_WAIT, awaited_reason=entity.reason)

    async def give_turn(self, line: str) -> Entity | None:
        """The entity that got the turn, if one did."""
        try:
            rows = await self._database.write(_GIVE_TURN, {"namespace": self._namespace, "line": line})
        except Taken:
            return None
        return Entity(*rows[0]) if rows else None

    async def approve(self, entity: Entity, by: str, *, has_result: bool) -> bool:
        changes = f"state = 'completed', reason = '', {_LEAVE}" if has_result else _QUEUE
        held = f"{_SAME_WAIT} AND {_IN_TIME}"
        done = await self._update(entity, f"{changes}, {_DECIDED}", held, awaited_reason="approval", by=by)
        if done and has_result:
            self.meter.ended(entity.processor, "completed", "")
            self.on_due()
        return done

    async def answer(self, question: Entity, by: str, answer: pb.Body) -> bool:
        changes = f"state = 'completed', reason = '', result = :result, {_LEAVE}, {_DECIDED}"
        sealed = self._seal(answer.SerializeToString(), question.key, "result")
        held = f"{_SAME_WAIT} AND {_IN_TIME}"
        if done := await self._update(question, changes, held, awaited_reason="input", by=by, result=sealed):
            self.on_due()
        return done

    async def deny(self, entity: Entity, by: str, ending: Ending) -> bool:
        held = f"{_SAME_WAIT} AND {_IN_TIME}"
        return await self._update(
            entity, f"{_END}, {_DECIDED}", held, ending, awaited_reason="approval", by=by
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

    async def join_line(self, entity: Entity) -> bool:
        """For an entity with a routing key whose delay is over."""
        changes = "reason = 'turn', behind = (SELECT max(seq) FROM entities), published_at = wake_at"
        return await self._update(entity, changes, _SAME_WAIT, awaited_reason="delay")

    async def rest(self, entity: Entity) -> bool:
        """It has been looked at, and needs no other look before its deadline."""
        if entity.ended_at is not None:
            return await self._update(entity, "wake_at = NULL", "ended_at + 0 IS NOT NULL")
        return await self._update(entity, "wake_at = deadline", _SAME_WAIT, awaited_reason=entity.reason)

    async def note_republished(self, entity: Entity, before: float) -> bool:
        """Of the workers that find one message lost, only the first may publish it again."""
        stale = f"{_IS_QUEUED} AND published_at <= :before"
        return await self._update(entity, "published_at = fabric_now()", stale, before=before)

    async def note_alone(self, claim: Claim) -> bool:
        return await self._update(claim, "alone = 1", _SAME_ATTEMPT)

    async def note_children(self, claim: Claim) -> bool:
        """This comes before its first child, so that no ending can overlook one."""
        return await self._update(claim, "has_children = 1", _SAME_ATTEMPT)

    async def note_suspended(self, claim: Claim, *, is_suspended: bool) -> bool:
        reason = "children" if is_suspended else ""
        return await self._update(claim, "reason = :reason, alone = 0", _SAME_ATTEMPT, reason=reason)

    async def note_away(self, claim: Claim, awaits: str) -> bool:
        """It has crossed a link, and `awaits` is why it waits on the other side, if it does."""
        facts = {"reason": "peer" if awaits else "", "awaits": awaits or None}
        return await self._update(claim, "reason = :reason, awaits = :awaits", _SAME_ATTEMPT, None, **facts)

    async def note_awaited(self, parent: Claim, child_id: str) -> None:
        await self._write(_AWAIT, parent._replace(key=EntityKey(parent.key.owner, child_id)))

    async def note_redriven(self, entity: Entity, new_id: str) -> bool:
        return await self._update(entity, "redriven_as = :new_id", "ended_at + 0 IS NOT NULL", new_id=new_id)

    async def note(self, key: EntityKey, name: str, facts: Mapping[str, object]) -> None:
        """Add to an entity's evidence, or to what a front keeps. The first note of a name stands."""
        await self._database.write(
            f"""INSERT INTO notes SELECT seq, :name, fabric_now(), :note FROM entities
            WHERE namespace = :namespace AND owner = :owner AND id = :id {LOCKED} ON CONFLICT DO NOTHING""",
            {
                "namespace": self._namespace,
                **key._asdict(),
                "name": name,
                "note": self._seal(json.dumps(facts).encode(), key, "note"),
            },
        )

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
                self.on_due()
        return done

    def _write(self, sql: str | Groupable, row: Entity | Claim, **more: object) -> Awaitable[list[Row]]:
        owner, id = row.key
        more.update(namespace=self._namespace, owner=owner, id=id, seq=row.seq, attempt=row.attempt)
        return self._database.write(sql, more)

    def _new_row(self, submission: Submission, envelope: bytes) -> dict[str, object]:
        parameters = submission._asdict()
        key = EntityKey(submission.owner, submission.id)
        parameters.update(namespace=self._namespace, request=self._seal(envelope, key, "request"))
        if submission.memo is not None:
            parameters["memo"] = self._seal(submission.memo, key, "memo")
        return parameters

    def _ending(self, key: EntityKey, ending: Ending) -> dict[str, object]:
        failure = self._seal(to_failure(ending.error).SerializeToString(), key, "failure")
        return {"state": ending.state, "reason": ending.reason, "failure": failure}
