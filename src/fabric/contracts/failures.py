"""Errors as messages, so that they cross the wire and the store as themselves."""

from __future__ import annotations

from fabric.base.errors import FabricError, Violation, error_type
from fabric.contracts import pb

_MAX_CHARACTERS = 4000


def to_failure(error: FabricError) -> pb.Failure:
    return pb.Failure(
        code=error.code,
        message=printable(error.message),
        remedy=printable(error.remedy),
        violations=[
            pb.Failure.Violation(field=printable(field), rule_id=printable(rule_id), message=printable(text))
            for field, rule_id, text in error.violations
        ],
        details={printable(key): printable(str(value)) for key, value in error.details.items()},
    )


def from_failure(failure: pb.Failure, entity_id: str | None = None) -> FabricError:
    return error_type(failure.code)(
        failure.message,
        remedy=failure.remedy,
        entity_id=entity_id,
        violations=[Violation(each.field, each.rule_id, each.message) for each in failure.violations],
        details=dict(failure.details),
    )


def printable(text: str, limit: int = _MAX_CHARACTERS) -> str:
    """Any text made safe to store and to show: bounded, valid UTF-8, and with control codes escaped."""
    shown = "".join(
        each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text[:limit]
    )
    return shown if len(text) <= limit else f"{shown}... ({len(text):,} characters in all)"
