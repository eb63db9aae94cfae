"""A handler's questions, and whatever else in a tree waits for a person.

A question is a child of the type `fabric.Text` that has no processor, and its answer is its result. So it is
suspended for, found again, timed out and cancelled as any child is.
"""

from __future__ import annotations

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from fabric.base.errors import Conflict, InvalidEntity
from fabric.contracts import pb
from fabric.contracts.names import entity_id_for
from fabric.contracts.schema import schema_of
from fabric.contracts.text import as_message
from fabric.runtime.entity import Entity, EntityKey
from fabric.runtime.stored import require, stored_request

if TYPE_CHECKING:
    from fabric.runtime.mesh import Mesh
    from fabric.runtime.outcomes import Outcomes


@dataclass(frozen=True, slots=True)
class Question:
    """One call of `ctx.ask`."""

    id: str
    text: str
    entity_id: str
    """The entity whose handler asks."""
    asked_at: datetime

    def to_dict(self) -> dict[str, Any]:
        asked_at = self.asked_at.isoformat()
        return {"id": self.id, "text": self.text, "entity_id": self.entity_id, "asked_at": asked_at}


def text_message(text: object, what: str) -> pb.Text:
    if not isinstance(text, str):
        raise InvalidEntity(f"Expected {what}, and got a {type(text).__name__}.", remedy="Pass text.")
    message: pb.Text = as_message(text)
    return message


async def awaited(mesh: Mesh, entity: Entity) -> Entity | None:
    """What at or below the entity is to be decided next: its oldest open question, or else an approval."""
    if entity.ended_at is not None:
        return None
    if entity.reason in ("input", "approval"):
        return entity
    for each in await mesh.ledger.held_in(entity.tree) if entity.has_children else ():
        if await _is_within(mesh, each, entity):
            return each
    return None


async def read(mesh: Mesh, question: Entity) -> Question:
    text = pb.Text.FromString((await stored_request(mesh, question)).value).text
    return Question(
        question.id, text, question.parent or "", datetime.fromtimestamp(question.created_at, UTC)
    )


async def open_question(
    mesh: Mesh, outcomes: Outcomes, key: EntityKey, timeout_s: float | None
) -> Question | None:
    """None if the entity ends, or the time runs out, before there is one."""

    async def of(entity: Entity) -> Question | None:
        found = await awaited(mesh, entity)
        return await read(mesh, found) if found and found.is_question else None

    if timeout_s is not None and timeout_s <= 0:
        return await of(await require(mesh, key))
    news, time_is_up = asyncio.Event(), asyncio.Event()
    with ExitStack() as stack:
        for event in () if timeout_s is None else (time_is_up, news):
            stack.callback(mesh.clock.call_later(timeout_s or 0, event.set).cancel)
        async with outcomes.watching(key, news) as looks:
            async for entity in looks:
                if (question := await of(entity)) or time_is_up.is_set():
                    return question
    return None


async def answer(
    mesh: Mesh, outcomes: Outcomes, key: EntityKey, text: str, by: str, question_id: str | None
) -> bool:
    """False if the question already has this very answer."""
    schema = schema_of(message := text_message(text, "an answer"))
    mesh.gate.admit_body(schema, value := schema.serialize(message))
    question = await _addressed(mesh, await require(mesh, key), question_id)
    if question.ended_at is None:
        if mesh.claim_checks.goes_inline(schema, value):
            body = pb.Body(type_name=schema.type_name, fingerprint=schema.fingerprint, value=value)
        else:
            body = await mesh.claim_checks.deposit_result(question.tree, schema, value)
        if await mesh.ledger.answer(question, by, body):
            mesh.courier.result(question.reply_to, question.id, body)
            return True
        question = await require(mesh, question.key)
    if question.state == "completed":
        if await answer_to(outcomes, question) == message.text:
            return False
        cause = f"was already answered by {question.decided_by}"
    else:
        cause = "has passed its deadline" if question.ended_at is None else f"has ended as {question.state}"
    raise Conflict(
        f"The question {question.id} {cause}.", remedy="An ending never changes.", entity_id=key.id
    )


async def answer_to(outcomes: Outcomes, question: Entity) -> str:
    message: Any = await outcomes.parse(await outcomes.body_of(question), None, question.owner)
    return str(message.text)


async def announce(mesh: Mesh, tree: EntityKey) -> None:
    """Wake those who follow a tree, since what it awaits of a person has changed."""
    if root := await mesh.persist(mesh.ledger.get, tree):
        mesh.courier.attention(root)


async def _addressed(mesh: Mesh, entity: Entity, question_id: str | None) -> Entity:
    if question_id is None:
        found = entity if entity.is_question else await awaited(mesh, entity)
    else:
        found = await mesh.ledger.get(EntityKey(entity.owner, entity_id_for(question_id)))
    if found and found.is_question and await _is_within(mesh, found, entity):
        return found
    lack = "no open question" if question_id is None else f"no question {entity_id_for(question_id)}"
    raise Conflict(
        f"Entity {entity.id} is {entity.state}, and has {lack}.",
        remedy="`fabric entities --reason input` lists the open ones.",
        entity_id=entity.id,
        details={"state": entity.state},
    )


async def _is_within(mesh: Mesh, entity: Entity, top: Entity) -> bool:
    if top.root is None:
        return entity.tree == top.key
    return any(each.id == top.id for each in await mesh.ledger.ancestors(entity))
