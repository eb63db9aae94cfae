"""Plain text as a contract, for a handler that has no `.proto`."""

from __future__ import annotations

from typing import Any

from fabric.contracts import pb

TEXT = pb.Text.DESCRIPTOR.full_name


def as_message(value: Any) -> Any:
    """A lone surrogate has no UTF-8 form, so it is written as its escape."""
    return pb.Text(text=value.encode(errors="backslashreplace").decode()) if isinstance(value, str) else value


def in_kind(sent: type, result: Any) -> Any:
    """Whoever sent a `str` gets one, if the result is text."""
    return result.text if issubclass(sent, str) and result.DESCRIPTOR.full_name == TEXT else result
