"""Every refusal, as a type with a stable code, a cause and a remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple


class Violation(NamedTuple):
    """One broken rule. `field` is a dotted path, and empty for a rule on the whole message."""

    field: str
    rule_id: str
    message: str

    def __str__(self) -> str:
        return f"{self.field or '(message)'}: {self.message} [{self.rule_id}]"


class FabricError(Exception):
    """The base of all errors that fabric raises.

    `message` says what happened and why, and `remedy` what to do. `details` holds the same facts for
    programs. An error that is an entity's ending is stored with it and raised as itself on every node.
    """

    code: ClassVar[str] = "error"

    def __init__(
        self,
        message: str,
        *,
        remedy: str = "",
        entity_id: str | None = None,
        violations: Iterable[Violation] = (),
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.violations = list(violations)
        # Only `str` puts the violations right after it. Anywhere else it must be a whole sentence.
        self.message = f"{message[:-1]}." if self.violations and message.endswith(":") else message
        self.remedy = remedy
        self.entity_id = entity_id
        self.details = details or {}

    def __str__(self) -> str:
        if not self.violations:
            return f"{self.message} {self.remedy}".rstrip()
        broken = "".join(f"\n  {violation}" for violation in self.violations)
        return f"{self.message.removesuffix('.')}:{broken}\n{self.remedy}".rstrip()

    def to_dict(self) -> dict[str, Any]:
        """The error as JSON-ready data, without the parts that are empty."""
        parts = {
            "error": self.code,
            "message": self.message,
            "remedy": self.remedy,
            "entity_id": self.entity_id,
            "violations": [violation._asdict() for violation in self.violations],
            "details": self.details,
        }
        return {key: value for key, value in parts.items() if value}


class ConfigError(FabricError):
    """A setting, a contract, a handler or the state folder is wrong, and retrying will not help."""

    code = "config-error"


class InvalidEntity(FabricError):
    """A message breaks a rule or a limit. `violations` lists each field, rule id and text."""

    code = "invalid-entity"


class SchemaMismatch(FabricError):
    """The type name is known, but with another fingerprint."""

    code = "schema-mismatch"


class NoProcessor(FabricError):
    """No processor accepts the type."""

    code = "no-processor"


class AmbiguousRoute(FabricError):
    """Several unlike processors accept the type, and the caller named none."""

    code = "ambiguous-route"


class Conflict(FabricError):
    """The request contradicts what is already recorded."""

    code = "conflict"


class UnknownEntity(FabricError):
    """The id was never submitted, or its retention has passed."""

    code = "unknown-entity"


class DeadlineExceeded(FabricError):
    """The entity's deadline passed before it had a result."""

    code = "deadline-exceeded"


class WaitTimeout(FabricError, TimeoutError):
    """The caller's own wait ended. The entity goes on."""

    code = "wait-timeout"


class Cancelled(FabricError):
    """The entity was cancelled."""

    code = "cancelled"


class ProcessorFailed(FabricError):
    """The handler failed for good. `details` gives the `reason` and the `exception` type."""

    code = "processor-failed"


class PolicyDenied(FabricError):
    """A policy or a missing right forbids the request."""

    code = "policy-denied"


class Unavailable(FabricError):
    """The store or the broker cannot be used now. The same request may succeed later."""

    code = "unavailable"


class Permanent(Exception):
    """Raise this in a handler to fail the entity now, with no retry."""


def error_type(code: str) -> type[FabricError]:
    """The class for a code. A code from a later version gives the base class."""
    return next((child for child in FabricError.__subclasses__() if child.code == code), FabricError)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    folded = wrong.casefold()
    # In a dotted name the last part says the most, so the rest only decides between equals.
    endings = difflib.get_close_matches(_last(folded), set(map(_last, by_folded)), n=1)
    near = [name for name in by_folded if _last(name) in endings]
    near = difflib.get_close_matches(folded, near or by_folded, n=1, cutoff=0 if near else 0.6)
    return f"Did you mean '{by_folded[near[0]]}'?" if near else ""


def _last(name: str) -> str:
    return name.rpartition(".")[2]
