"""Walks the messages within a message, to any depth, without recursion."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from fabric.base.errors import Violation
from fabric.contracts.descriptors import is_map, item_of, types_within

MAX_DEPTH = 100
"""Levels of nested messages. protobuf's parsers stop here too."""
TOO_DEEP = Violation("", "max-depth", f"messages nest more than {MAX_DEPTH} levels deep, which is the limit")

TIMESTAMP, DURATION, ANY = (f"google.protobuf.{name}" for name in ("Timestamp", "Duration", "Any"))

Part = tuple[str, int, Any]
"""A message's path and depth, and the message."""


@cache
def is_unbounded(type: Descriptor) -> bool:
    """Whether its messages can nest without end: by recursion, or through extensions."""
    return any(each in types_within(each) or each.extension_ranges for each in (type, *types_within(type)))


@cache
def has_times_or_any(type: Descriptor) -> bool:
    return any(
        each.full_name in (TIMESTAMP, DURATION, ANY) or each.extension_ranges
        for each in (type, *types_within(type))
    )


def walk(root: Message, path: str = "", depth: int = 0) -> Iterator[Part]:
    """Each message in `root` that may be or hold a time, an `Any` or too many levels, in field order.

    The first one past the depth limit is the last.
    """
    pending: list[Part] = [(path, depth, root)]
    while pending:
        path, depth, message = part = pending.pop()
        yield part
        if depth > MAX_DEPTH:
            return
        inner: list[Part] = []
        for field, value in message.ListFields():
            if levels := _levels(field):
                here = f"{path}.{field.name}" if path else field.name
                if field.is_repeated:
                    items = value.items() if levels == 2 else enumerate(value)
                    inner += ((f"{here}[{key!r}]", depth + levels, item) for key, item in items)
                else:
                    inner.append((here, depth + 1, value))
        pending += reversed(inner)


def is_depth_error(error: BaseException) -> bool:
    """Each of protobuf's parsers says it in its own words."""
    wordings = ("MaxDepth", "too many levels", "Message too deep")
    return isinstance(error, RecursionError) or any(words in str(error) for words in wordings)


@cache
def _levels(field: Any) -> int:
    """How far below its message a field's values lie, or 0 if they need no visit."""
    held = item_of(field).message_type
    if held is None or not (has_times_or_any(held) or is_unbounded(held)):
        return 0
    return 2 if is_map(field) else 1  # A map's entry is a message of its own on the wire.
