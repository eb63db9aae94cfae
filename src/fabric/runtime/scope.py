"""The children of one attempt. Their ids follow from what is asked, so a later attempt finds them again."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import Message

from fabric.base.errors import Conflict, FabricError, InvalidEntity, PolicyDenied
from fabric.contracts import pb
from fabric.contracts.names import entity_id_for
from fabric.contracts.schema import Schema, schema_of
from fabric.runtime import bounds, questions, retries
from fabric.runtime.completion import Results, Rule, lost, rule_for
from fabric.runtime.entity import PERSON, Entity
from fabric.runtime.gathering import Gathering
from fabric.runtime.stored import require
from fabric.runtime.submitter import Draft, Lineage, earliest
from fabric.runtime.suspension import Suspension
from fabric.runtime.wishes import Wishes

if TYPE_CHECKING:
    from fabric.runtime.attempt import Attempt


class _Child(NamedTuple):
    id: str
    schema: Schema
    value: bytes


class Scope:
    _row: Entity

    def __init__(self, attempt: Attempt) -> None:
        self.suspension = Suspension(attempt, self._abandon)
        self._attempt = attempt
        self._mesh = attempt.mesh
        self._siblings: Counter[str] = Counter()
        self._keyed: dict[str, str] = {}
        self._children: dict[str, Entity | None] = {}
        """Those of earlier attempts have their rows here, as they were when this one began."""
        self._counted: set[str] = set()
        """Those too that are on their way into the ledger."""
        self._unawaited: set[str] = set()
        """Those whose calls the handler has cancelled."""
        self._abandoned: set[str] = set()
        self._is_noted = bool(attempt.claim.has_children)
        self._final: list[FabricError] = []
        self._making = asyncio.Lock()

    def final_error_in(self, error: BaseException) -> FabricError | None:
        """The error of this scope, if the handler raised one that no retry can mend."""
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(self.final_error_in, error.exceptions)), None)
        return next((each for each in self._final if each is error), None)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """What is refused in here is a mistake in the call, which another attempt would make again."""
        try:
            yield
        except FabricError as refusal:
            self._final.append(refusal)
            raise

    async def run(
        self,
        messages: Sequence[Message],
        rule: Rule,
        wishes: Wishes,
        keys: Sequence[str | None],
        *,
        is_call: bool,
    ) -> Results:
        with self.checking():
            children = [self._child(each, wishes.to, key) for each, key in zip(messages, keys, strict=True)]
        gathering, suspension = Gathering(self._attempt, rule, is_call=is_call), self.suspension
        async with suspension.calling(gathering):
            try:
                await self._submit(children, rule, wishes, gathering)
                if wishes.to == PERSON and not gathering.is_decided:
                    await questions.announce(self._mesh, self._attempt.claim.tree)
                suspension.start_waiting(gathering)
                await gathering.decided()
                await gathering.cut_short()
            except (InvalidEntity, PolicyDenied, Conflict) as refusal:
                self._final.append(refusal)
                raise
            except asyncio.CancelledError:
                self._unawaited.update(each.id for each in children)
                raise
            finally:
                gathering.close()
            await suspension.stop_waiting(gathering)
            return await self._results(children, rule, gathering)

    async def ask(self, question: pb.Text, wishes: Wishes, key: str | None) -> str:
        """A question that its handler stops waiting for is withdrawn, so that nobody answers it in vain."""
        rule, wishes = rule_for("strict", None, 1), wishes._replace(to=PERSON)
        try:
            [answer] = await self.run([question], rule, wishes, [key], is_call=True)
        except asyncio.CancelledError:
            if not self._attempt.is_over:
                await self._abandon(only_questions=True)
            raise
        finally:
            if not self._attempt.is_over:
                await questions.announce(self._mesh, self._attempt.claim.tree)
        return str(answer.text)

    async def close(self) -> None:
        """For an attempt whose handler has ended. If that was to be parked, it now is."""
        await self.suspension.close()
        if parking := self.suspension.parking:
            mesh, claim = self._mesh, self._attempt.claim
            await mesh.persist(
                lambda: asyncio.gather(
                    *(mesh.ledger.note_awaited(claim, each) for each in sorted(parking.awaited))
                )
            )
            await mesh.persist(mesh.ledger.park, claim, parking.patience)

    async def _abandon(self, *, only_questions: bool = False) -> None:
        """Cancel the children of calls that were cancelled. One may hold the slot that their parent needs."""
        mesh, owner = self._mesh, self._attempt.claim.key.owner

        async def abandon(child: Entity) -> None:
            if only_questions and not child.is_question:
                return
            if child.reason == retries.ABANDONED or await mesh.waker.cancel(child, retries.abandoned(child)):
                self._abandoned.add(child.id)

        async def abandon_all() -> None:
            async for page in mesh.ledger.among(owner, sorted(self._unawaited)):
                await asyncio.gather(*map(abandon, page))

        await mesh.persist(abandon_all)
        if not only_questions:
            self._unawaited.clear()

    async def _results(self, children: list[_Child], rule: Rule, gathering: Gathering) -> Results:
        if rule.is_lost(len(failures := gathering.failures())):
            error = lost(rule, next(iter(failures.values())), len(failures))
            if _is_final(error):
                self._final.append(error)
            raise error
        self._final += filter(_is_final, failures.values())
        indexes = gathering.winners()
        results = [await self._result(gathering, index, children[index].schema) for index in indexes]
        return Results(results, indexes, dict(sorted(failures.items())))

    def _child(self, message: Message, to: str, key: str | None) -> _Child:
        schema = schema_of(message)
        value = schema.serialize(message)
        content = f"{schema.type_name} {to} {schema.content_digest(value)}"
        if key is None:
            self._siblings[content] += 1
            name = f"{content} {self._siblings[content]}"
        elif self._keyed.setdefault(name := f"key {key}", content) != content:
            raise Conflict(
                f"This attempt has already used the key {key!r} for another request.",
                remedy="Give each child a key of its own.",
            )
        # Children in the ledger depend on this: never change it.
        owner, parent_id = self._attempt.claim.key
        return _Child(entity_id_for(f"child of {owner} {parent_id} {name}"), schema, value)

    def _successor(self, child: _Child) -> _Child:
        """An abandoned child has no answer, so another takes its place. Never change how its id derives."""
        while child.id in self._abandoned:
            child = child._replace(id=entity_id_for(f"child in place of {child.id}"))
        return child

    async def _submit(self, children: list[_Child], rule: Rule, wishes: Wishes, gathering: Gathering) -> None:
        """All that can be refused is refused before any child is recorded."""
        async with self._making:
            await self._open()
            children[:] = map(self._successor, children)
            self._unawaited.difference_update(each.id for each in children)
            new = {index: each for index, each in enumerate(children) if each.id not in self._children}
            for index, child in enumerate(children):
                if index not in new:
                    _check_same_type(child, earlier := self._children[child.id])
                    gathering.follow(index, child.id, earlier)
            if not new or gathering.is_decided:
                return
            drafts = await self._drafts(new, rule, wishes, gathering)
            if gathering.is_decided:
                return
            if not self._is_noted:
                await self._note_children()
            ids = [each.submission.id for each in drafts.values()]
            self._counted.update(ids)
        await self._record(drafts, gathering)
        self._children.update(dict.fromkeys(ids))

    async def _note_children(self) -> None:
        attempt, mesh = self._attempt, self._mesh
        attempt.claim = attempt.claim._replace(has_children=1)
        if not await mesh.persist(mesh.ledger.note_children, attempt.claim):
            raise attempt.unwind()
        self._is_noted = True

    async def _open(self) -> None:
        if hasattr(self, "_row"):
            return
        mesh, claim = self._mesh, self._attempt.claim

        async def load() -> Entity:
            row = await require(mesh, claim.key)
            if claim.has_children:
                async for page in mesh.ledger.children(row):
                    self._children.update({each.id: each for each in page})
                    self._abandoned.update(each.id for each in page if each.reason == retries.ABANDONED)
                self._counted.update(self._children)
            return row

        self._row = await mesh.persist(load)

    async def _drafts(
        self, new: dict[int, _Child], rule: Rule, wishes: Wishes, gathering: Gathering
    ) -> dict[int, Draft]:
        attempt, mesh, row = self._attempt, self._mesh, self._row
        depth = attempt.header.scope_depth
        room = bounds.room_below(mesh.scopes, attempt.inlet.schemas, row, depth)
        if room.levels < 1:
            raise bounds.too_deep(await mesh.persist(mesh.ledger.ancestors, row), room, depth)
        if (
            count := len(self._counted) + sum(it.id not in self._counted for it in new.values())
        ) > room.children:
            raise bounds.too_many(row, count, room)
        lineage = Lineage(
            attempt.claim, depth + 1, room.levels_for_children, rule.on_the_wire, attempt.header.caller_proof
        )
        inherited_ns = None if row.deadline is None else round(Fraction(row.deadline) * 10**6) * 1000
        wishes = wishes._replace(
            deadline_ns=earliest(wishes.deadline_ns, inherited_ns),
            priority=(row.priority or None) if wishes.priority is None else wishes.priority,
        )
        drafts: dict[int, Draft] = {}
        for index, child in new.items():
            try:
                draft = await mesh.persist(
                    partial(attempt.submitter.draft, child.value, child.schema, child.id, wishes, lineage)
                )
            except InvalidEntity as refusal:
                gathering.refuse(index, refusal)
                continue
            if draft.refusal:
                gathering.refuse(index, draft.refusal)
            else:
                drafts[index] = draft
            if index % 256 == 255:
                await asyncio.sleep(0)
        if lines := {each.placing.line for each in drafts.values() if each.placing and each.placing.line}:
            bounds.check_lines(await mesh.persist(mesh.ledger.ancestors, row), lines)
        return drafts

    async def _record(self, drafts: dict[int, Draft], gathering: Gathering) -> None:
        attempt, mesh = self._attempt, self._mesh
        await mesh.persist(lambda: attempt.submitter.deposit_all(list(drafts.values())))

        async def record(index: int, draft: Draft) -> None:
            signal = gathering.listen(draft.submission.id)
            is_new = await mesh.persist(
                lambda: attempt.submitter.record(draft, attempt.claim, deposited=True)
            )
            # An answer that was lost, and a claim that is, look alike. Only the row tells them apart.
            if not is_new and not await mesh.persist(mesh.ledger.get, draft.key):
                raise attempt.unwind()
            gathering.follow(index, draft.submission.id, early=signal if is_new else None)

        await asyncio.gather(*(record(*each) for each in drafts.items()))

    async def _result(self, gathering: Gathering, index: int, near: Schema) -> Message:
        attempt = self._attempt
        body: pb.Body = await gathering.body(index)
        owner = attempt.claim.key.owner
        message = await self._mesh.persist(attempt.outcomes.parse, body, near, owner)
        try:
            return await attempt.inlet.release_result(message)
        except PolicyDenied as refusal:
            self._final.append(refusal)
            raise


def _is_final(error: FabricError) -> bool:
    """A child that found no processor is not recorded, and the next attempt may have better luck."""
    return "child" in error.details or isinstance(error, InvalidEntity | PolicyDenied)


def _check_same_type(child: _Child, earlier: Entity | None) -> None:
    """Only a key can give two types one id. Its content may differ, since that is what a key is for."""
    if earlier and earlier.type_name != child.schema.type_name:
        raise Conflict(
            f"An earlier attempt used this key for a {earlier.type_name}, the child {earlier.id}.",
            remedy="Use each key for one type.",
        )
