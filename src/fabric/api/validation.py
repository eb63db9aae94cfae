"""pydantic's refusals in fabric's words."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def cause_of(fault: ErrorDetails) -> str:
    """It follows "is not valid: ", and holds no value, since a value may be a secret."""
    if fault["type"] == "model_type":  # pydantic's words name a class of ours.
        return "it must be an object with named fields"
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return cause.replace("a valid tuple", "a list, as in [a, b]").rstrip(".")
