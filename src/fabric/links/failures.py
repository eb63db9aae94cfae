"""What a peer is told of an error, and what is made of the errors that it tells."""

from __future__ import annotations

from fabric.base.errors import (
    Cancelled,
    Conflict,
    DeadlineExceeded,
    FabricError,
    InvalidEntity,
    PolicyDenied,
    ProcessorFailed,
    SchemaMismatch,
    Violation,
    error_type,
)
from fabric.contracts import pb
from fabric.contracts.failures import printable, to_failure
from fabric.contracts.gate import Gate
from fabric.contracts.rules import MAX_VIOLATIONS
from fabric.contracts.schema import Schema
from fabric.runtime.entity import Ending, State

PEER_FAILED = "peer-failed"

_OPERATOR = "Its operator can see more, under the same entity id."
_STATES: dict[type[FabricError], tuple[State, str]] = {
    Cancelled: ("cancelled", "cancelled"),
    DeadlineExceeded: ("expired", "deadline"),
    **{each: ("rejected", each.code) for each in (InvalidEntity, SchemaMismatch, PolicyDenied, Conflict)},
}
_MAX_TEXT = 1000


def of_refusal(error: FabricError) -> pb.Failure:
    """A refusal at the edge is about what the peer has sent. One from further in may name what is ours."""
    is_about_request = isinstance(error, InvalidEntity | Conflict) or error.details.get("policy") == "link"
    if not is_about_request:
        return pb.Failure(code=error.code, message=f"It was refused, as {error.code}.", remedy=_OPERATOR)
    failure = to_failure(error)
    failure.ClearField("details")
    return failure


def of_ending(state: str, reason: str, error: FabricError) -> pb.Failure:
    """Its kind and its reason. Of all texts, only that of a `Permanent` is meant for callers."""
    failure = pb.Failure(code=error.code, message=f"It ended as {state}, for the reason '{reason}'.")
    if reason == "permanent":
        failure.details["said"] = error.message.partition(" raised ")[2].partition(": ")[2]
    elif reason == PEER_FAILED:
        failure.details["said"] = error.details.get("said", "")
    failure.remedy, failure.details["reason"] = _OPERATOR, error.details.get("peer_reason", reason)
    return failure


def ending_of(failure: pb.Failure, peer: str) -> Ending:
    """The peer's words are bounded, and marked as its own."""
    kind = error_type(failure.code)
    state, reason = _STATES.get(kind, ("failed", PEER_FAILED))
    said = printable(failure.details.get("said", ""), _MAX_TEXT)
    details = {"peer": peer, "peer_reason": printable(failure.details.get("reason", ""), 64), "said": said}
    error = (kind if kind in _STATES else ProcessorFailed)(
        f"The mesh '{peer}' gave no result. {said or printable(failure.message, _MAX_TEXT)}",
        remedy=printable(failure.remedy, _MAX_TEXT),
        violations=[
            Violation(*(printable(it, _MAX_TEXT) for it in (each.field, each.rule_id, each.message)))
            for each in failure.violations[:MAX_VIOLATIONS]
        ],
        details={"reason": reason} | {name: value for name, value in details.items() if value},
    )
    return Ending(state, reason, error)


def denial(cause: str, remedy: str) -> PolicyDenied:
    return PolicyDenied(cause, remedy=remedy, details={"policy": "link"})


def check_copy(gate: Gate, schema: Schema, value: bytes, what: str) -> None:
    """The other side would refuse it, and could not say why."""
    try:
        gate.admit_body(schema, value)
    except InvalidEntity as error:
        cause = f"Without the fields that may not leave its mesh, this {what} breaks its rules."
        refusal = denial(cause, "Let the contract allow those fields to be empty.")
        refusal.violations = error.violations
        raise refusal from None
