"""What the runtime tells metrics and traces. As they are here, they do nothing, at the cost of a call."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from fabric.base.current import Current, current
from fabric.contracts import pb

_NO_SPAN = nullcontext()


class Meter:
    """Each change is reported by the one node whose statement made it, so sums over a mesh are right."""

    def claimed(self, processor: str, waited_s: float) -> None: ...

    def ran(self, processor: str, took_s: float) -> None: ...

    def retried(self, processor: str) -> None: ...

    def took_over(self, processor: str) -> None: ...

    def ended(self, processor: str, state: str, reason: str) -> None: ...

    def refused(self, where: str, reason: str) -> None:
        """The gate refused something at 'submit', 'delivery' or 'result'."""


class Tracer:
    def submitting(self, verb: str, type_name: str, entity_id: str) -> AbstractContextManager[object]:
        return _NO_SPAN

    def stamp(self, header: pb.EntityHeader) -> None:
        """Put a new entity into the trace of the code that submits it."""
        if attempt := current.get():
            header.trace_id = attempt.trace_id

    def processing(self, attempt: Current, header: pb.EntityHeader) -> AbstractContextManager[object]:
        return _NO_SPAN

    def failed(self, cause: str) -> None:
        """Mark the attempt under way. `cause` is a type's name or a code, and never a user's text."""
