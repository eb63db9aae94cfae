"""An entity as the ledger holds it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from fabric.base.current import Current
from fabric.base.errors import FabricError
from fabric.contracts import pb

State = Literal["queued", "waiting", "running", "completed", "failed", "cancelled", "expired", "rejected"]

TERMINAL: dict[State, pb.TerminalState] = {
    "completed": pb.TERMINAL_STATE_COMPLETED,
    "failed": pb.TERMINAL_STATE_FAILED,
    "cancelled": pb.TERMINAL_STATE_CANCELLED,
    "expired": pb.TERMINAL_STATE_EXPIRED,
    "rejected": pb.TERMINAL_STATE_REJECTED,
}
DEAD_LETTER: tuple[State, ...] = ("failed", "rejected")

MESH = "mesh"
"""The owner of all that the mesh's own nodes submit."""


class EntityKey(NamedTuple):
    owner: str
    id: str


class Submission(NamedTuple):
    """What a new row is made from."""

    owner: str
    id: str
    type_name: str
    fingerprint: str
    digest: str
    target: str
    processor: str
    trace_id: str
    reply_to: str
    status_to: str
    deadline: float | None
    redrive_of: str | None = None


class Entity(NamedTuple):
    """A row, without its request and its result. The fields are the columns."""

    seq: int
    owner: str
    id: str
    type_name: str
    fingerprint: str
    digest: str
    target: str
    processor: str
    trace_id: str
    reply_to: str
    state: State
    reason: str
    attempt: int
    failures: int
    max_attempts: int
    alone: int
    node: str
    redrive_of: str | None
    redriven_as: str | None
    created_at: float
    deadline: float | None
    wake_at: float | None
    ended_at: float | None
    failure: bytes | None

    @property
    def key(self) -> EntityKey:
        return EntityKey(self.owner, self.id)

    @property
    def latest_attempt(self) -> Current:
        return Current(self.id, self.trace_id, self.attempt, self.processor)


class Claim(NamedTuple):
    """The right to run an entity, for as long as `attempt` is the row's."""

    key: EntityKey
    seq: int
    attempt: int
    failures: int
    deaths: int
    created_at: float
    deadline: float | None
    trace_id: str
    reply_to: str
    status_to: str
    processor: str
    waited_s: float


class Ending(NamedTuple):
    """An ending without a result."""

    state: State
    reason: str
    error: FabricError
