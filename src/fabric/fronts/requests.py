"""Reads requests from JSON: one object, an array of them, or one after another as in JSON Lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from fabric.base.errors import InvalidEntity, Violation
from fabric.contracts.gate import Gate
from fabric.contracts.proto_json import JSON_DECODER, syntax_error
from fabric.contracts.schema import Schema
from fabric.fronts.catalog.submission import message_from

_MAX_LISTED = 20
_NOT_BLANK = re.compile(r"[^\s\ufeff]")  # Files that were joined keep their byte-order marks.


class Request(NamedTuple):
    place: str
    """Such as 'line 7', or 'line 1, item 3' inside an array."""
    data: object


def read_requests(text: str, source: str) -> list[Request]:
    try:
        requests = list(_requests_in(text))
    except (ValueError, RecursionError) as error:
        refusal = syntax_error(error)
        refusal.message = f"The JSON in {source} is not valid."
        raise refusal from None
    if not requests:
        raise InvalidEntity(f"There is no request in {source}.", remedy="Write `{}` for an empty message.")
    return requests


def admit_all(requests: Sequence[Request], schema: Schema, gate: Gate) -> list[Message]:
    """Every request as a message. If any is bad, the error lists them, and none is to be submitted."""
    messages: list[Message] = []
    listed: list[Violation] = []
    for place, data in requests:
        try:
            message = message_from(schema, data)
            gate.admit_message(message, schema)
            messages.append(message)
        except InvalidEntity as error:
            if len(requests) == 1:
                raise
            placed = [each._replace(message=f"at {place}: {each.message}") for each in error.violations]
            listed += placed[: _MAX_LISTED - len(listed)]
    if bad := len(requests) - len(messages):
        raise InvalidEntity(
            f"{bad:,} of {len(requests):,} requests cannot be a {schema.type_name}:",
            remedy="None was submitted. Correct them and send them all again.",
            violations=listed,
        )
    return messages


def _requests_in(text: str) -> Iterator[Request]:
    line, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            data, end = JSON_DECODER.raw_decode(text, start)
        except ValueError as error:
            # A line that lacks its closing brace is noticed only on the next one.
            if getattr(error, "lineno", None) != line:
                cause = syntax_error(error).violations[0].message
                raise ValueError(f"{cause}, in the request that starts at line {line}") from None
            raise
        if isinstance(data, list):
            yield from (Request(f"line {line}, item {number}", each) for number, each in enumerate(data, 1))
        else:
            yield Request(f"line {line}", data)
