"""Turns what a handler reports into a `Progress`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from fabric.base.errors import InvalidEntity, Violation
from fabric.contracts import pb
from fabric.contracts.rules import invalid
from fabric.contracts.schema import schema_of

if TYPE_CHECKING:
    from fabric.runtime.mesh import Mesh

MAX_REPORT_BYTES = 64 * 1024

Report = str | Message | Mapping[str, Any]


async def encode_report(mesh: Mesh, report: Report, fraction: float | None) -> tuple[bytes, bool]:
    """The bytes, and whether they must be kept off the broker."""
    if fraction is not None and not (isinstance(fraction, int | float) and 0 <= fraction <= 1):
        raise _refusal("fraction", f"has the fraction {fraction!r}, which must be from 0 to 1")
    progress, is_private = pb.Progress(fraction=fraction), False
    progress.at.FromNanoseconds(mesh.clock.now_ns())
    if isinstance(report, str):
        progress.text = report.encode(errors="backslashreplace").decode()
    elif isinstance(report, Message):
        schema = schema_of(report)
        progress.message.CopyFrom(mesh.gate.admit_message(report, schema))
        is_private = schema.is_private
        await mesh.persist(mesh.catalog.save_schema, schema)
    elif isinstance(report, Mapping):
        try:
            progress.json = json.dumps(dict(report), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise _refusal("json", f"is not JSON: {error}") from None
    else:
        raise _refusal("type", f"is a {type(report).__name__}, and must be text, a message or a dict")
    if len(data := progress.SerializeToString()) > MAX_REPORT_BYTES:
        raise _refusal("max-size", f"is {len(data):,} bytes, and the limit is {MAX_REPORT_BYTES:,}")
    return data, is_private


def _refusal(rule_id: str, cause: str) -> InvalidEntity:
    return invalid("progress report", [Violation("", rule_id, cause)])
