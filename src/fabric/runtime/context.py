"""What a handler knows about the entity that it runs."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from fabric.base.errors import Cancelled, InvalidEntity, Violation
from fabric.contracts import pb
from fabric.contracts.rules import invalid
from fabric.contracts.schema import schema_of

if TYPE_CHECKING:
    from fabric.runtime.entity import Claim
    from fabric.runtime.mesh import Mesh

MAX_REPORT_BYTES = 64 * 1024

Report = str | Message | Mapping[str, Any]


class _Facts:
    def __init__(self, mesh: Mesh, claim: Claim, state: Any) -> None:
        self._mesh = mesh
        self._claim = claim
        self._loop = asyncio.get_running_loop()
        self._reporting = asyncio.Lock()
        self.state = state
        """What the app's lifespan yielded."""
        self.cancelled = False
        """True once nobody wants this attempt's result: the entity has ended, or runs elsewhere."""

    @property
    def entity_id(self) -> str:
        return self._claim.key.id

    @property
    def attempt(self) -> int:
        """1 for the first start. It only grows, so it can fence writes to other systems."""
        return self._claim.attempt

    @property
    def trace_id(self) -> str:
        return self._claim.trace_id

    @property
    def deadline(self) -> datetime | None:
        deadline = self._claim.deadline
        return None if deadline is None else datetime.fromtimestamp(deadline, UTC)

    async def _report(self, report: Report, fraction: float | None) -> None:
        mesh, claim = self._mesh, self._claim
        progress = (await _progress(mesh, report, fraction)).SerializeToString()
        if len(progress) > MAX_REPORT_BYTES:
            raise _refusal("max-size", f"is {len(progress):,} bytes, and the limit is {MAX_REPORT_BYTES:,}")
        async with self._reporting:  # Each takes the number after the last.
            number = await mesh.persist(lambda: mesh.ledger.report(claim, progress))
        if number is None:
            self.cancelled = True
            raise Cancelled(
                f"Attempt {claim.attempt} no longer holds entity {claim.key.id}.",
                remedy="Let this error end the handler.",
                entity_id=claim.key.id,
            )
        mesh.courier.progress(claim, number, progress)


class Context(_Facts):
    """The second parameter of a handler."""

    async def progress(self, report: Report = "", *, fraction: float | None = None) -> None:
        """Store text, a message or a JSON object for `Handle.events`, with the share done, from 0 to 1.

        Raises `Cancelled` if this attempt is no longer wanted.
        """
        await self._report(report, fraction)


class BlockingContext(_Facts):
    """What a plain `def` handler gets in place of a `Context`."""

    def progress(self, report: Report = "", *, fraction: float | None = None) -> None:
        """The same as `Context.progress`, and returns once the report is stored."""
        asyncio.run_coroutine_threadsafe(self._report(report, fraction), self._loop).result()


async def _progress(mesh: Mesh, report: Report, fraction: float | None) -> pb.Progress:
    if fraction is not None and not (isinstance(fraction, int | float) and 0 <= fraction <= 1):
        raise _refusal("fraction", f"has the fraction {fraction!r}, which must be from 0 to 1")
    progress = pb.Progress(fraction=fraction)
    progress.at.FromNanoseconds(mesh.clock.now_ns())
    if isinstance(report, str):
        progress.text = report.encode(errors="backslashreplace").decode()
    elif isinstance(report, Message):
        schema = schema_of(report)
        progress.message.CopyFrom(mesh.gate.admit_message(report, schema))
        await mesh.persist(lambda: mesh.catalog.save_schema(schema))
    elif isinstance(report, Mapping):
        try:
            progress.json = json.dumps(dict(report), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise _refusal("json", f"is not JSON: {error}") from None
    else:
        raise _refusal("type", f"is a {type(report).__name__}, and must be text, a message or a dict")
    return progress


def _refusal(rule_id: str, cause: str) -> InvalidEntity:
    return invalid("progress report", [Violation("", rule_id, cause)])
